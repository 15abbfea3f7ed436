"""Many pieces of work at once, any of which may block for ever without delaying the rest."""

from __future__ import annotations

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from jobreaper.kernel import children, libc
from jobreaper.light_typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_STACK_BYTES = 512 * 1024
_SLACK = 1.0


def each(
    items: Sequence[Item],
    work: Callable[[Item], Result],
    *,
    quiet: float,
    in_all: float,
    progress: Callable[[], int] = lambda: 0,
) -> dict[Item, Result]:
    """A thread for each item, in one child. Results are of plain types; a late one is missing.

    It gives up after `quiet` seconds with neither a result nor a change in `progress`, or `in_all`
    from the start. The threads take turns, so long pieces of work all finish late, and together.
    """
    deadline = time.monotonic() + in_all

    def produce() -> Iterator[list[tuple[int, Result]] | None]:
        finished: queue.SimpleQueue[tuple[int, Result]] = queue.SimpleQueue()

        def attempt(position: int) -> None:
            finished.put((position, work(items[position])))

        def launch() -> None:
            with suppress(RuntimeError):  # no more threads: the rest go unanswered
                for position in range(len(items)):
                    threading.Thread(target=attempt, args=[position], daemon=True).start()

        threading.stack_size(_STACK_BYTES)
        threading.Thread(target=launch, daemon=True).start()
        left = len(items)
        while left:
            before = progress()
            try:
                yield [finished.get(timeout=quiet)]
                left -= 1
            except queue.Empty:
                # Not "done": a child that says so is waited for, and this one may never exit.
                yield None if progress() == before else []

    results: dict[Item, Result] = {}
    with suppress(OSError):
        for answers in children.stream(quiet + _SLACK, produce) if items else ():
            if answers is None or time.monotonic() > deadline:
                break
            results.update((items[position], result) for position, result in answers)
    return results


def read_as(uid: int, gid: int) -> None:
    """From now on this thread alone has that user's rights to files, and none of root's."""
    if os.geteuid() == 0:
        libc.call("setfsgid", gid)
        libc.call("setfsuid", uid)
