"""A job's start: decides whether it is ours, tracks it, and tells the wrapper what to do."""

from __future__ import annotations

import os
import pwd

from jobreaper import config
from jobreaper.config.policy import OBSERVE, Policy
from jobreaper.kernel import proc
from jobreaper.lifecycle import job_start
from jobreaper.light_typing import Any
from jobreaper.model import GRACE_VARIABLE, Job, scratch_variables
from jobreaper.schedulers.sge import adapter, forwarding
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.spool import append
from jobreaper.wiring import hook_files


def begin(
    folder: JobFolder, shepherd: int, time_ns: int = 0, is_repeat: bool = False
) -> dict[str, Any] | None:
    """None leaves the job to the shepherd alone. `shepherd` is the process that will become it."""
    noted = adapter.noted_queue(folder.config.get("queue", ""))
    calls_us = hook_files.is_our_command(folder.setting("terminate_method"))
    is_observed = bool(noted and noted.observe)
    if not calls_us and not is_observed:
        return None
    policy, fault = config.load_for_hook()
    try:
        with job_start.enclosing(_job(folder, shepherd, time_ns), shepherd, policy) as job:
            return _track(
                folder,
                job,
                policy,
                fault,
                calls_us,
                installed=noted is not None,
                is_repeat=is_repeat,
            )
    except Exception as error:
        job_start.note_fault(None, policy, "hook_failed", f"start of job {folder.id}: {error!r}")
        raise


def _job(folder: JobFolder, shepherd: int, time_ns: int) -> Job:
    supervisors = (proc.identify(os.getppid()), proc.identify(shepherd))
    uid = pwd.getpwnam(folder.config["job_owner"]).pw_uid  # the wrapper's deadline covers this
    job = folder.job(
        uid, supervisors[0].start, folder.shared_attempt(job_start.new_attempt(time_ns))
    )
    return job.tracked_by(supervisors=supervisors)


def _track(
    folder: JobFolder,
    job: Job,
    policy: Policy,
    fault: str,
    calls_us: bool,
    *,
    installed: bool,
    is_repeat: bool,
) -> dict[str, Any]:
    tracked = job_start.tracked_job_for(job, policy, was_installed=installed)
    observe = tracked.mode == OBSERVE
    # Left on, the group kill would give what is left at a normal end KILL, and no warning.
    takes_group_kill = not observe and folder.has_group_kill
    changes = {"enable_addgrp_kill": "0"} if takes_group_kill else {}
    if observe and calls_us:
        changes["terminate_method"] = adapter.former_method(job.queue)
        folder.config.update(changes)
    logged = os.path.getsize(folder.messages) if os.path.exists(folder.messages) else 0
    details = adapter.Details(
        folder.path, takes_group_kill, logged, adapter.former_method(job.queue)
    )
    tracked = tracked._replace(details=details)
    shepherd = proc.read(job.tracking.supervisors[1].pid)  # it may not have its name yet
    tree = [shepherd._replace(name="sge_shepherd")] if shepherd else []
    plan = forwarding.plan(folder, wrapped=True, stages=not observe)
    tracked = job_start.start(
        tracked, policy, plan, tree, folder.variable(GRACE_VARIABLE), is_repeat=is_repeat
    )
    job_start.note_broken_policy(tracked, policy, fault)
    try:
        variables = scratch_variables(tracked.scratch, is_tmpdir=tracked.scratch_is_tmpdir)
        for name, value in variables.items():
            folder.add_variable(name, value)
        if changes:
            folder.change_config(changes)
    except OSError as error:
        takes_group_kill = False
        job_start.note_fault(
            tracked, policy, "hook_failed", f"the job's config is as it was: {error}"
        )
    return {
        "key": job.key,
        "uid": job.uid,
        "record": f"{tracked.spool}/{append.record_name(job)}",
        "deadline": job_start.deadline(tracked),
        "observe": observe,
        "mirror": takes_group_kill,
    }
