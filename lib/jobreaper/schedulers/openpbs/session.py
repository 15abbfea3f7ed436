"""What the waiter runs when a job's script has left processes in its session."""

from __future__ import annotations

from jobreaper.kernel import proc
from jobreaper.model import TrackedJob
from jobreaper.schedulers.openpbs import adapter
from jobreaper.schedulers.pbs import session


def main() -> int:
    return session.warn(lambda tracked: "", _time_left)  # its start has settled its grace


def _time_left(tracked: TrackedJob) -> float | None:
    """Too little for a job that was suspended, or whose walltime was raised."""
    walltime = adapter.details_of(tracked).walltime
    used = (proc.now_ticks() - tracked.job.start) / proc.TICKS_PER_SECOND
    return None if walltime is None else walltime - used
