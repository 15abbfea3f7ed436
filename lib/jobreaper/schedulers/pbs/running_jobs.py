"""Which jobs the MOM's files show on this node, for `ps` and `sweep`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobreaper.kernel import proc, scan
from jobreaper.model import Job, Process, ProcessId, TrackedJob
from jobreaper.schedulers import pbs
from jobreaper.schedulers.base import LIVE, OVER, STARTING, Name
from jobreaper.schedulers.pbs import moms

# A job's files may be missing for as long as its prologues run, which `$prologalarm` bounds.
_LONGEST_START = 600 * proc.TICKS_PER_SECOND


def state_of(tracked: TrackedJob) -> str:
    """The MOM removes the files of a job that it has done with, or was told to drop."""
    if moms.has_files(pbs.details_of(tracked).mom_priv, tracked.job.label):
        return LIVE
    is_young = proc.now_ticks() < tracked.job.start + _LONGEST_START
    return STARTING if is_young and not _has_begun(tracked) else OVER


def lost(tracked: TrackedJob) -> TrackedJob:
    """Its id may be running again by now; its cookie is its own."""
    job = tracked.job
    own = tuple(each for each in job.tracking.marks if each != pbs.job_mark(job.label))
    return tracked._replace(
        job=job.tracked_by(until=job.tracking.until or proc.now_ticks(), marks=own, hints=())
    )


def untracked(processes: Sequence[Process]) -> Iterator[Job]:
    """The MOM keeps no supervisor by which to know a job; its processes' marks must do."""
    return iter(())


def _has_begun(tracked: TrackedJob) -> bool:
    """Whether the prologues are over, so that the job's files must have been there."""
    if identity := pbs.details_of(tracked).leader:
        leader = proc.current(ProcessId(*identity))
        return not leader or leader.name != "pbs_mom"
    tracking = tracked.job.tracking
    return bool(tracking.tag) and any(
        each.cgroup == tracking.cgroup if each.is_brief else each.tag == tracking.tag
        for each in scan.once()
    )


def has_files_of(name: Name, homes: Sequence[str]) -> bool:
    """Raises OSError if the MOM's files are there, but are not understood."""
    for home in homes:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            return moms.has_files(f"{home}/mom_priv", name.label)
    return False
