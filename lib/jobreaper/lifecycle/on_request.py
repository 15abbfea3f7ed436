"""End a job here at the request of its first node. `reap` and `sweep` use the same steps."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from functools import partial
from itertools import chain

from jobreaper import config
from jobreaper.cluster import Message
from jobreaper.config.policy import ENFORCE, OBSERVE, Policy
from jobreaper.kernel import children, proc
from jobreaper.lifecycle import job_end, job_start
from jobreaper.lifecycle.cleanup import Cleanup, count
from jobreaper.model import Job, Stage, TrackedJob, program_stages_from
from jobreaper.reaping import current_mode, mode
from jobreaper.reaping.search import own_callers
from jobreaper.report import log
from jobreaper.schedulers import base
from jobreaper.spool import reading
from jobreaper.state import job_files

# ssh takes its time to bring a job's age, and clocks differ.
_AGE_SLACK = 30.0
_FILES_PATIENCE = 2.0  # the scheduler's files may be on NFS
_LOGINS = "ssh"  # the name of the part that stands for the job's logins in its record


def answer(request: Message) -> Message:
    policy, fault = config.load_for_hook()
    return end(request, policy, policy_fault=fault)


def end(
    request: Message, policy: Policy, *, log_finds: bool = False, policy_fault: str = ""
) -> Message:
    """Reaps the job's logins, and what its tasks have left. A running task has its own hook."""
    requested = requested_job(request, policy, _LOGINS, request["age"])
    job = requested.job
    if policy_fault:
        log.write(policy.log, "error", "policy_broken", job, error=policy_fault)
    requested = _with_first_nodes_policy(requested, request, policy)
    # The scheduler's own hook may be at work here, and nobody should get TERM twice.
    keys = [job.key, *(tracked.job.key for tracked in tracked_here(job))]
    with job_files.claim(keys, requested.longest_end) as claimed:
        ours = [tracked for tracked in tracked_here(job) if tracked.job.key in claimed]
        waiting = [tracked for tracked in ours if tracked.state == job_files.WAITING]
        held = _held_by_scheduler(ours, job, policy)
        cleanup = Cleanup([requested, *waiting, *held], policy, own_callers(with_group=True))
        if not request.get("only_if_tied") or any(v.is_the_jobs for v in cleanup.verdicts):
            finish(cleanup, policy, request["age"], log_finds=log_finds)
    return {"fates": count(chain(*cleanup.fates.values()))}


def _with_first_nodes_policy(requested: TrackedJob, request: Message, policy: Policy) -> TrackedJob:
    """The first node speaks for the job's queue, unless this node's own wiring observes it."""
    wiring = current_mode.of_scheduler(requested.job.scheduler)
    requested = requested._replace(
        stages=tuple(Stage(*stage[: len(Stage._fields)]) for stage in request["stages"]),
        program_stages=program_stages_from(request.get("program_stages", requested.program_stages)),
        mode=OBSERVE if request["observe"] or mode.only_observes([wiring]) else ENFORCE,
        was_installed=False,
        awaits_policy=False,
    )
    return current_mode.with_mode(requested, current_mode.mode_of(requested, policy), policy)


def requested_job(request: Message, policy: Policy, part: str, age: float) -> TrackedJob:
    """The job that a request names, which began `age` seconds ago, as a new part on this node."""
    me = proc.read(os.getpid())
    here = {
        "boot_id": proc.boot_id(),
        "node": proc.node_name(),
        "start": proc.ticks_at(time.time() - age - _AGE_SLACK),
        "until": max(
            1, proc.now_ticks() - int(request.get("ended_ago", 0) * proc.TICKS_PER_SECOND)
        ),
        "first_node": False,
        "part": part,
        "outer_tag": me.tag if me else 0,
        "outer_cgroup": "",
    }
    tracked = job_start.tracked_job_for(Job.from_json({**request["job"], **here}), policy)
    # The part joins the record that this node's own hooks keep of the same run, if they keep one.
    began = proc.ticks_at(time.time() - age)
    attempts = [
        each.job.attempt
        for each in tracked_here(tracked.job)
        if each.state != job_files.ENDED or each.job.tracking.until >= began
    ]
    if attempts:
        attempt = attempts[-1]
    else:
        recorded = reading.attempt_since(tracked.spool, tracked.job, time.time() - age - 1)
        attempt = recorded or tracked.job.attempt
    tracked = tracked._replace(job=tracked.job._replace(attempt=attempt or job_start.new_attempt()))
    former = job_files.load(tracked.job.key) if part == _LOGINS else None
    return tracked._replace(stuck=former.stuck, spared=former.spared) if former else tracked


def tracked_here(job: Job) -> list[TrackedJob]:
    return [
        tracked
        for tracked in job_files.of_job(job.scheduler, job.id, job.task)
        if tracked.job.uid == job.uid and tracked.job.boot_id == job.boot_id
    ]


def _held_by_scheduler(
    tracked_jobs: Sequence[TrackedJob], ended: Job, policy: Policy
) -> list[TrackedJob]:
    """Parts that the scheduler still holds here, as the news of the job's end was lost."""
    older = [
        each
        for each in tracked_jobs
        if each.state == job_files.RUNNING and each.job.start < ended.tracking.until
    ]
    if not older or not (scheduler := base.find(ended.scheduler)):
        return []

    def is_held(tracked: TrackedJob) -> bool:
        try:
            ask = partial(scheduler.holds_attempt, tracked, ended)
            return bool(children.within(_FILES_PATIENCE, ask))
        except OSError as error:
            fault = f"left alone, as the scheduler's file of it could not be read: {error}"
            job_start.note_fault(tracked, policy, "hook_failed", fault)
            return False

    def as_its_end_hook_would(tracked: TrackedJob) -> TrackedJob:
        job = tracked.job._replace(nodes=ended.nodes, addresses=ended.addresses).tracked_by(
            marks=tuple(dict.fromkeys((*tracked.job.tracking.marks, *ended.tracking.marks))),
            until=ended.tracking.until,
        )
        return tracked._replace(job=job)

    return [
        scheduler.running_jobs().lost(as_its_end_hook_would(tracked))
        for tracked in older
        if is_held(tracked)
    ]


def finish(cleanup: Cleanup, policy: Policy, age: float, *, log_finds: bool) -> None:
    """The first job is the `requested_job`. It gets a record only if it has a process here."""
    requested, *others = cleanup.tracked_jobs
    job = requested.job
    if any(verdict.job.key == job.key for verdict in cleanup.verdicts):
        is_first = not reading.attempt_since(requested.spool, job, time.time() - age - 1)
        began = proc.now_ticks() - int(age * proc.TICKS_PER_SECOND) * is_first
        cleanup.add_start(requested, at=max(0, began))
    else:
        cleanup.tracked_jobs = [requested._replace(state=job_files.ENDED), *others]
    job_end.finish(cleanup, policy, log_finds=log_finds)
