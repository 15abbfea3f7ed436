"""Whether a job is live on this node. Only a clear sign makes it over: unknown is not empty."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.kernel import children, proc
from jobreaper.model import Job, TrackedJob
from jobreaper.schedulers import base
from jobreaper.schedulers.base import LIVE, OVER, UNKNOWN, Listed
from jobreaper.state import job_files

_PATIENCE = 2.0  # the scheduler's files may be on NFS
_QUESTION_PATIENCE = 3.0


class Listings:
    """The schedulers' lists of the jobs that run. Each is asked for once at most."""

    def __init__(self, doubts: list[str]) -> None:
        self._doubts = doubts
        self._listings: dict[str, dict[str, Listed] | None] = {}
        self._untold_errors: dict[str, str] = {}
        self._seconds_asked = 0.0  # about single jobs

    def of(self, scheduler: str) -> dict[str, Listed] | None:
        """None if the scheduler could not be asked, which adds one doubt."""
        listing = self.quietly_of(scheduler)
        if error := self._untold_errors.pop(scheduler, ""):
            self._doubts.append(f"the scheduler could not be asked which jobs run: {error}")
        return listing

    def quietly_of(self, scheduler: str) -> dict[str, Listed] | None:
        if scheduler not in self._listings:
            self._listings[scheduler] = None
            try:
                running_jobs = base.REGISTERED[scheduler].running_jobs()
                self._listings[scheduler] = running_jobs.listing(_QUESTION_PATIENCE)
            except (Failure, OSError) as error:
                self._untold_errors[scheduler] = str(error)
        return self._listings[scheduler]

    def of_job(self, name: base.Name) -> tuple[str, Listed | None]:
        """The state of a job that its scheduler's list may lack, and its entry if it runs."""
        history, began = base.REGISTERED[name.scheduler].history(), proc.uptime()
        if not history or self._seconds_asked > _QUESTION_PATIENCE:
            return UNKNOWN, None
        try:
            past = history.look_up(name.label, name.id, name.task)
        except (Failure, OSError) as error:
            self._doubts.append(f"the scheduler could not be asked about {name.label}: {error}")
            return UNKNOWN, None
        finally:
            self._seconds_asked += proc.uptime() - began
        if not past or past.running is None:
            return UNKNOWN, None
        return (LIVE, Listed(past.job.label, past.places)) if past.running else (OVER, None)

    def confirm_end(self, job: Job) -> bool:
        """Whether no attempt of the job runs on any node."""
        if not base.REGISTERED[job.scheduler].lists_every_job:
            return False
        listing = self.of(job.scheduler)
        return listing is not None and mark_of(job) not in listing

    def have_shown(self, job: Job) -> bool:
        """This asks no scheduler."""
        return mark_of(job) in (self._listings.get(job.scheduler) or ())


def mark_of(job: Job) -> str:
    return base.REGISTERED[job.scheduler].mark_of(job)


def lost(tracked: TrackedJob) -> TrackedJob:
    """If nobody saw when the job ended, some of its evidence may be a later job's by now."""
    if tracked.job.tracking.until or not (scheduler := base.find(tracked.job.scheduler)):
        return tracked
    return scheduler.running_jobs().lost(tracked)


def of_tracked(tracked_jobs: Sequence[TrackedJob]) -> dict[str, str]:
    """By key, from this node's processes and the scheduler's own files here. Nobody is asked."""
    boot_id = proc.boot_id()
    states = {tracked.job.key: _by_processes(tracked, boot_id) for tracked in tracked_jobs}
    doubtful = [tracked for tracked in tracked_jobs if states[tracked.job.key] == UNKNOWN]
    by_label = defaultdict(list)
    for tracked in tracked_jobs:
        by_label[tracked.job.label].append(tracked)

    def read() -> Iterator[tuple[str, str]]:
        return ((t.job.key, _by_files(t, by_label[t.job.label])) for t in doubtful)

    with suppress(OSError):
        for key, state in children.stream(_PATIENCE, read) if doubtful else ():
            states[key] = state
    return states


def _by_files(tracked: TrackedJob, with_same_label: Sequence[TrackedJob]) -> str:
    if tracked.state != job_files.WAITING and _is_superseded(tracked, with_same_label):
        return OVER
    with suppress(OSError):
        return base.REGISTERED[tracked.job.scheduler].running_jobs().state_of(tracked)
    return UNKNOWN


def _is_superseded(tracked: TrackedJob, tracked_jobs: Sequence[TrackedJob]) -> bool:
    job = tracked.job
    return any(
        (other.job.label, other.job.scheduler, other.job.part)
        == (job.label, job.scheduler, job.part)
        and other.job.start > job.start
        and other.job.boot_id == job.boot_id
        for other in tracked_jobs
    )


def _by_processes(tracked: TrackedJob, boot_id: str) -> str:
    job = tracked.job
    if job.boot_id != boot_id or tracked.state in (job_files.ENDED, job_files.ENDING):
        return OVER
    supervisor = job.tracking.supervisors[:1] if tracked.state != job_files.WAITING else ()
    if any(proc.current(each) or proc.is_hidden(each.pid) for each in supervisor):
        return LIVE
    return UNKNOWN if job.scheduler in base.REGISTERED else OVER
