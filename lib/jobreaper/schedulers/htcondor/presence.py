"""Which of HTCondor's jobs are on this node, for `ps` and `sweep`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jobreaper import marks
from jobreaper.kernel import proc
from jobreaper.model import Job, Process, mark
from jobreaper.policy import Policy
from jobreaper.schedulers.htcondor import records, site, starters
from jobreaper.schedulers.standing import OVER, Listed
from jobreaper.spool.live import Watch

LISTS_EVERY_JOB = False  # only this node's


def standing(watch: Watch) -> str:
    """For a job whose starter has gone. No other starter takes a running job over."""
    return OVER


def lost(watch: Watch) -> Watch:
    """Its starter's pid, and so its folder's name, may be a later job's by now."""
    job = watch.job
    return watch._replace(job=job._replace(until=job.until or proc.now_ticks(), marks=()))


def mend(watch: Watch) -> str:
    """We never stop a starter."""
    return ""


def unwatched(processes: Sequence[Process]) -> Iterator[Job]:
    """May block."""
    return (run.job for run in starters.unwatched())


def start_records(policy: Policy, *, dry_run: bool) -> list[Watch]:
    return records.start(policy, dry_run=dry_run)


def mark_of(job: Job) -> str:
    return mark("GlobalJobId", job.name or job.label)


def listing(patience: float) -> dict[str, Listed]:
    """By `mark_of`: those with a starter here. No schedd knows another's jobs."""
    return {
        mark_of(job): Listed(job.label, job.nodes)
        for job in records.jobs_here()
        if starters.runs(job)
    }


def is_here(name: marks.Name) -> bool:
    """A starter of it would have been found."""
    return False


def modes() -> list[str]:
    notes = site.read()
    return [notes.mode] if notes else []


def mode_of(queue: str) -> str | None:
    return next(iter(modes()), None)
