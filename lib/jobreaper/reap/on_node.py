"""`reap` on one node. A person has asked for it, so it holds in observe mode too."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from functools import partial

from jobreaper import config
from jobreaper.cluster import Message
from jobreaper.config.policy import ENFORCE, Policy
from jobreaper.errors import Failure
from jobreaper.kernel import memory, proc
from jobreaper.lifecycle import job_start, on_request, owner_report
from jobreaper.lifecycle.cleanup import Cleanup, count
from jobreaper.lifecycle.on_request import tracked_here
from jobreaper.model import (
    OBSERVED,
    SPARED,
    Fate,
    Job,
    Process,
    ProcessId,
    TrackedJob,
    Verdict,
    eldest_first,
)
from jobreaper.reaping.search import own_callers
from jobreaper.schedulers import base
from jobreaper.spool import append, entries, reading
from jobreaper.state import job_files


def answer(request: Message) -> Message:
    return run(request, config.load(request.get("policy")))


def run(request: Message, policy: Policy) -> Message:
    age = max(0.0, time.time() - request["started"])
    began = proc.ticks_at(request["started"] - 1)
    requested = _checked_job(request, policy, age)
    job = requested.job
    scheduler = base.find(job.scheduler)
    revise = scheduler.reviser(job, request["facts"]) if scheduler else None
    job = job.tracked_by(trust_marks=not reading.was_tracked(policy.spool, job, request["started"]))
    requested = requested._replace(job=job)
    keys = [job.key, *(tracked.job.key for tracked in tracked_here(job))]
    with job_files.claim(keys, job_start.deadline(requested)) as claimed:
        here = tracked_here(job)
        if not request["force"] and any(each.job.key not in claimed for each in here):
            raise Failure(f"job {job.label} is still being ended here; nothing was done")
        until = job.tracking.until
        known = [copy(each, until, requested.spool) for each in here if each.job.key in claimed]
        callers = own_callers(with_group=True)
        look = partial(Cleanup, policy=policy, callers=callers, revise=revise, by_person=True)
        if request["pids"]:
            listed = look([requested, *known], dry_run=True)
            named = _named(request["pids"], listed.verdicts, listed.search.untied(began))
            requested = requested._replace(job=job.tracked_by(named=named))
        cleanup = look([requested, *known], dry_run=request["dry_run"])
        if request["force"]:
            cleanup.own = _started_by_scheduler(cleanup.verdicts, scheduler)
        if request["dry_run"]:
            fates = foreseen_fates(cleanup)
        else:
            on_request.finish(cleanup, without_report(policy), age, log_finds=True)
            refresh_copies(cleanup, policy)
            fates = [fate for each in cleanup.fates.values() for fate in each]
    return _reply(cleanup, fates, began)


def _started_by_scheduler(verdicts: list[Verdict], scheduler: base.Scheduler | None) -> list[int]:
    """The pids of a running job's script and tasks."""
    processes = sorted((each.process for each in verdicts), key=eldest_first)
    if not scheduler:  # the anchor of `run` adopts orphans too, but its command came first
        anchors = {each.job.tracking.anchor.pid for each in verdicts if each.job.tracking.anchor}
        return [each.pid for each in processes if each.ppid in anchors][:1]
    names = (*scheduler.supervisors, *scheduler.daemons)
    parents = filter(None, map(proc.basics, {each.ppid for each in processes}))
    starters = {each.pid for each in parents if each.name in names}
    return [each.pid for each in processes if each.ppid in starters]


def foreseen_fates(cleanup: Cleanup) -> list[Fate]:
    verdicts = reversed(cleanup.verdicts)
    return [Fate(each, SPARED if each.objection else OBSERVED) for each in verdicts]


def without_report(policy: Policy) -> Policy:
    return policy._replace(owner_report=False, queues=())


def refresh_copies(cleanup: Cleanup, policy: Policy) -> None:
    """Or the copy in her home would go on saying that what was reaped now still runs."""
    grown = (each for each in cleanup.tracked_jobs if cleanup.writers[each.job.key].events)
    owner_report.refresh_copies({f"{t.spool}/{append.record_name(t.job)}" for t in grown}, policy)


def check_caller(job: Job) -> None:
    if os.geteuid() not in (0, job.uid):
        raise Failure(f"job {job.label} is {job.owner}'s: only she and root may reap it")


def _checked_job(request: Message, policy: Policy, age: float) -> TrackedJob:
    """Raises Failure if the caller may not reap the job, or if it still runs here."""
    requested = on_request.requested_job(request, policy, "reap", age)
    job = requested.job
    check_caller(job)
    if not request["force"] and any(map(_runs, tracked_here(job))):
        raise Failure(f"job {job.label} still runs here; --force reaps it all the same")
    if request["ended"]:  # the scheduler could not be asked, so the id may be running again
        job = job.tracked_by(until=proc.ticks_at(request["ended"] + 1))
    job = job.tracked_by(supervisors_unknown=request["force"])
    return enforced(requested._replace(job=job), policy)


def enforced(part: TrackedJob, policy: Policy) -> TrackedJob:
    """With the mode and the stages that `reap` gives it, for its record."""
    return part._replace(
        mode=ENFORCE,
        stages=policy.stages,
        program_stages=policy.program_stages,
        launchers=policy.launchers,
    )


def _runs(tracked: TrackedJob) -> bool:
    supervisor = tracked.job.tracking.supervisors[:1]
    return tracked.state == job_files.RUNNING and any(map(proc.current, supervisor))


def copy(tracked: TrackedJob, until: int, spool: str) -> TrackedJob:
    """A hook may yet come for a job that is not closed, so `reap` uses a copy under another key."""
    job = tracked.job.tracked_by(until=tracked.job.tracking.until or until)
    if tracked.state in (job_files.RUNNING, job_files.TERMINATED, job_files.ENDING):
        tracked = tracked._replace(state=job_files.ENDED, scratch="", held_ipc=(), older_ipc=None)
        tracked = tracked._replace(awaits_policy=False)  # its files are left to its own end
        job = job._replace(part=f"reap of {job.part or 'the job'}")
    return tracked._replace(job=job, mode=ENFORCE, spool=spool, stuck=())


def _named(
    pids: Sequence[int], verdicts: list[Verdict], untied: list[Process]
) -> tuple[ProcessId, ...]:
    owned = [each.process for each in verdicts if each.process.uid == each.job.uid]
    listed = {process.pid: process.id for process in (*owned, *untied)}
    if unlisted := [pid for pid in pids if pid not in listed]:
        raise Failure(f"pid {unlisted[0]} is not one that --dry-run lists here; nothing was done")
    return tuple(listed[pid] for pid in pids)


def _reply(cleanup: Cleanup, fates: list[Fate], began: int) -> Message:
    untied = cleanup.search.untied(began)[: entries.MAX_LEFTOVERS]
    commands = memory.commands(untied)
    detached = cleanup.detached(fate.verdict.process for fate in fates)
    return {
        "fates": count(fates),
        "leftovers": [
            entries.leftover(fate, cleanup.commands, detached=fate.verdict.process.id in detached)
            for fate in fates[: entries.MAX_LEFTOVERS]
        ],
        "untied": [
            {**entries.process(each, commands), "age": proc.age(each), **entries.use(each)}
            for each in untied
        ],
    }
