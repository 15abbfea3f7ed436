"""Read this node's wiring, as it is now, and ask `mode` what follows for a job."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, OBSERVE, POLICY_ALONE, Policy, Wiring
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.light_typing import TYPE_CHECKING
from jobreaper.model import Job, TrackedJob
from jobreaper.reaping import mode
from jobreaper.schedulers import base
from jobreaper.state import install_notes

if TYPE_CHECKING:
    from jobreaper.reaping.rules import Subject

_START_SLACK = 3 * proc.TICKS_PER_SECOND  # schedulers tell a job's start in whole seconds


def mode_of(tracked: TrackedJob, policy: Policy) -> str:
    """The mode of a job now. Every hook and command asks here."""
    return mode.of_job(queue_of(tracked.job), policy, _of_job(tracked), at_start=tracked.mode)


def mode_at_start(tracked: TrackedJob, policy: Policy) -> str:
    """A job whose queue is told only at its end may turn out to be in one that is enforced."""
    if _was_rewired_since_start(tracked.job):
        return OBSERVE
    if queue_of(tracked.job) is None:
        return ENFORCE if mode.enforces_any_queue(policy, _of_job(tracked)) else OBSERVE
    return mode_of(tracked._replace(mode=ENFORCE), policy)


def is_enforced_once_mended(tracked: TrackedJob, policy: Policy) -> bool:
    """Whether nothing but a broken policy, now or earlier, has the job observed."""
    unbroken = tracked._replace(mode=ENFORCE) if tracked.awaits_policy else tracked
    return mode_of(unbroken, Policy() if policy.is_broken else policy) == ENFORCE


def with_mode(tracked: TrackedJob, now: str, policy: Policy) -> TrackedJob:
    """Once it is observed it stays so, unless only a broken policy was the reason."""
    awaits = now == OBSERVE and is_enforced_once_mended(tracked, policy)
    return tracked._replace(mode=now, awaits_policy=awaits)


def mode_of_untracked(job: Job, policy: Policy) -> str:
    """One with a supervisor here, and no file of ours, was not wired when it started."""
    at_start = OBSERVE if job.tracking.supervisors or _was_rewired_since_start(job) else ENFORCE
    return mode.of_job(queue_of(job), policy, of_scheduler(job.scheduler), at_start)


def mode_for_rule(subject: Subject, tracked_jobs: Mapping[str, TrackedJob], policy: Policy) -> str:
    """A rule reaps only in a job that is known to be enforced. `tracked_jobs` are by key."""
    node_observes = mode.only_observes([of_scheduler(name) for name in base.REGISTERED])
    if node_observes or policy.mode == OBSERVE:
        return OBSERVE
    if not (job := subject.job):
        return OBSERVE if subject.in_job else ENFORCE
    tracked = tracked_jobs.get(job.key)
    return mode_of(tracked, policy) if tracked else mode_of_untracked(job, policy)


def queue_of(job: Job) -> str | None:
    """None if it is not known. It is empty under a scheduler that has no queues."""
    scheduler = base.find(job.scheduler)
    return None if scheduler and scheduler.has_queues and not job.queue else job.queue


def of_scheduler(name: str) -> Wiring:
    """What `install` has wired. Notes that cannot be read count as observing."""
    with suppress(Failure, OSError):
        return base.REGISTERED[name].wiring()
    return {EVERY_QUEUE: OBSERVE}


def _was_rewired_since_start(job: Job) -> bool:
    """For a job that is first seen late. Nobody knows how its queue was wired when it began."""

    def is_since_start(moment: float) -> bool:
        rewired = proc.ticks_at(moment)
        return 0 < job.start < rewired - _START_SLACK and rewired <= proc.now_ticks()

    with suppress(OSError):
        if is_since_start(os.path.getmtime(install_notes.path(job.scheduler))):
            from jobreaper.state import wiring_times  # few jobs have any use for it

            return is_since_start(wiring_times.of_queue(job.scheduler, queue_of(job)))
    return False


def _of_job(tracked: TrackedJob) -> Wiring:
    if not (scheduler := base.find(tracked.job.scheduler)):
        return POLICY_ALONE
    installed = of_scheduler(scheduler.name)
    return installed if tracked.was_installed else scheduler.wiring_by_hand(tracked, installed)
