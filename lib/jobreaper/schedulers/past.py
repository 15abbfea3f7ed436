"""What a scheduler, or a record, can tell of a job after the fact."""

from __future__ import annotations

from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Job


class Past(NamedTuple):
    job: Job
    started: float  # seconds since the epoch; 0 if not known
    places: tuple[str, ...]  # where it may have left something
    running: bool | None  # None if nobody can say
    ended: float | None = None  # only where the scheduler could not confirm the end
    doubt: str = ""
    facts: Any = None  # for the adapter's `reviser` on each node
