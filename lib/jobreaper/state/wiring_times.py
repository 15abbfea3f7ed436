"""Since when each queue has been wired as it is now.

That is as a rule the time of `install`'s notes. But an `install` or `uninstall` that leaves a queue
as it was keeps that queue's earlier time here, beside the time of the notes that it has written.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from jobreaper import files, state
from jobreaper.config.policy import EVERY_QUEUE, Wiring
from jobreaper.errors import Failure
from jobreaper.state import install_notes
from jobreaper.state.formats import Kind

_FOLDER = f"{state.RUN_FOLDER}/wiring-times"
_KIND = Kind(1, {"notes": float, "queues": {str: float}}, "remove it")


def of_queue(scheduler: str, queue: str | None) -> float:
    """For a queue that is not known, the latest change of any. Raises OSError with no notes."""
    times = _read(scheduler)
    return max(times.values()) if queue is None else times.get(queue, times[EVERY_QUEUE])


@contextmanager
def kept(scheduler: str, wiring: Callable[[], Wiring]) -> Iterator[None]:
    """Around a change of the wiring. If this fails, all queues count as newly wired."""
    before: Wiring = {}
    times: dict[str, float] = {}
    with suppress(Failure, OSError):
        before, times = wiring(), _read(scheduler)
    yield
    with suppress(Failure, OSError):
        written, after = os.path.getmtime(install_notes.path(scheduler)), wiring()
        queues = {
            queue: times.get(queue, times[EVERY_QUEUE])
            if _mode(queue, before) == _mode(queue, after)
            else written
            for queue in ({*times, *before, *after} if times else ())
        }
        files.make_folders(_FOLDER)
        text = _KIND.text({"notes": written, "queues": queues})
        files.replace(f"{_FOLDER}/{scheduler}", text.encode(), 0o644)


def _mode(queue: str, wiring: Wiring) -> str | None:
    return wiring.get(queue, wiring.get(EVERY_QUEUE))


def _read(scheduler: str) -> dict[str, float]:
    """By queue. The entry for every queue stands for those not named."""
    written = os.path.getmtime(install_notes.path(scheduler))
    with suppress(Failure):
        stored = _KIND.read(f"{_FOLDER}/{scheduler}", dict)
        if stored and stored["notes"] == written:
            return {EVERY_QUEUE: written, **stored["queues"]}
    return {EVERY_QUEUE: written}
