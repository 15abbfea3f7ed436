"""Which of Torque's jobs are on this node, for `ps` and `sweep`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.kernel import proc, scan
from jobreaper.model import Job, Process, ProcessId, TrackedJob
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import LIVE, OVER, STARTING, Listed, Name
from jobreaper.schedulers.torque import adapter, mom
from jobreaper.schedulers.torque.adapter import TORQUE

# A job's files may be missing for as long as its prologues run, which `$prologalarm` bounds.
_LONGEST_START = 600 * proc.TICKS_PER_SECOND


def state_of(tracked: TrackedJob) -> str:
    """The MOM removes the files of a job that it has done with, or was told to drop."""
    if mom.has_files(adapter.details_of(tracked).mom_priv, tracked.job.label):
        return LIVE
    is_young = proc.now_ticks() < tracked.job.start + _LONGEST_START
    return STARTING if is_young and not _has_begun(tracked) else OVER


def lost(tracked: TrackedJob) -> TrackedJob:
    """Its id may be running again by now; its cookie is its own."""
    job = tracked.job
    own = tuple(each for each in job.tracking.marks if each != TORQUE.mark_of(job))
    return tracked._replace(
        job=job.tracked_by(until=job.tracking.until or proc.now_ticks(), marks=own, hints=())
    )


def holds_attempt(tracked: TrackedJob, job: Job) -> bool:
    """A sister that could not be told of a job's end keeps its files, with that run's cookie."""
    cookie = mom.job_file(adapter.details_of(tracked).mom_priv, tracked.job.label).cookie
    return bool(cookie) and adapter.cookie_mark(cookie) in job.tracking.marks


def untracked(processes: Sequence[Process]) -> Iterator[Job]:
    """Torque keeps no supervisor by which to know a job; its processes' marks must do."""
    return iter(())


def listing(patience: float) -> dict[str, Listed]:
    """By `mark_of`. One question; not by `qstat`, whose silence may mean no job or no answer."""
    text = commands.run(commands.beside("pbsnodes", "pbsnodes"), "-x", patience=patience)
    if "<Node>" not in text or not text.rstrip().endswith("</Data>"):
        raise Failure("pbsnodes gave no list of nodes")
    jobs: dict[str, Listed] = {}
    for node in text.split("<Node>")[1:]:
        name = re.search("<name>([^<]*)<", node)
        slots = re.search("<jobs>([^<]*)<", node)
        if name and slots:
            for label in set(re.findall(r"/([^,\s]+)", slots[1])):
                key = adapter.job_mark(label)
                jobs[key] = Listed(label, (*jobs.get(key, Listed("", ())).nodes, name[1]))
    return jobs


def _has_begun(tracked: TrackedJob) -> bool:
    """Whether the prologues are over, so that the job's files must have been there."""
    if identity := adapter.details_of(tracked).leader:
        leader = proc.current(ProcessId(*identity))
        return not leader or leader.name != "pbs_mom"
    return any(
        each.tag == tracked.job.tracking.tag for each in scan.once() if tracked.job.tracking.tag
    )


def has_files_of(name: Name) -> bool:
    """Raises OSError if the MOM's files are there, but are not understood."""
    for home in mom.homes():
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            return mom.has_files(f"{home}/mom_priv", name.label)
    return False
