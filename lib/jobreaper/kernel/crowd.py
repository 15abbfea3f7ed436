"""Many pieces of work at once, any of which may block for ever without delaying the rest."""

from __future__ import annotations

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from jobreaper.kernel import children, control

Item = TypeVar("Item")
Result = TypeVar("Result")

_STACK_BYTES = 512 * 1024
_SLACK = 1.0


def each(
    items: Sequence[Item], work: Callable[[Item], Result], *, quiet: float, in_all: float
) -> dict[Item, Result]:
    """A thread for each item, in one child. Results are of plain types; a late one is missing.

    It gives up after `quiet` seconds with no result, or `in_all` from the start.
    """
    deadline = time.monotonic() + in_all

    def produce() -> Iterator[tuple[int, Result] | None]:
        finished: queue.SimpleQueue[tuple[int, Result]] = queue.SimpleQueue()

        def attempt(position: int) -> None:
            finished.put((position, work(items[position])))

        threading.stack_size(_STACK_BYTES)
        with suppress(RuntimeError):  # no more threads: the rest go unanswered
            for position in range(len(items)):
                threading.Thread(target=attempt, args=[position], daemon=True).start()
        try:
            for _ in items:
                yield finished.get(timeout=quiet)
        except queue.Empty:
            yield None  # a child that says "done" is waited for, and this one may never exit

    results = {}
    with suppress(OSError):
        for answer in children.stream(quiet + _SLACK, produce) if items else ():
            if answer is None or time.monotonic() > deadline:
                break
            results[items[answer[0]]] = answer[1]
    return results


def read_as(uid: int, gid: int) -> None:
    """From now on this thread alone has that user's rights to files, and none of root's."""
    if os.geteuid() == 0:
        control.call("setfsgid", gid)
        control.call("setfsuid", uid)
