"""A job's start: decide whether it is ours, track it, and tell the wrapper its terms."""

from __future__ import annotations

import os
import pwd

from jobreaper import beginning, config
from jobreaper.kernel import proc
from jobreaper.light_typing import Any
from jobreaper.model import SCRATCH_VARIABLE, Job
from jobreaper.policy import OBSERVE, Policy
from jobreaper.schedulers import hook_files
from jobreaper.schedulers.sge import forwarding, site
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.spool import layout


def begin(folder: JobFolder, shepherd: int) -> dict[str, Any] | None:
    """None leaves the job to the shepherd alone. `shepherd` is the process that will become it."""
    noted = site.queue(folder.config.get("queue", ""))
    calls_us = hook_files.is_our_command(folder.setting("terminate_method"))
    only_watched = bool(noted and noted.observe)
    if not calls_us and not only_watched:
        return None
    policy, fault = config.load_for_hook()
    try:
        with beginning.enclosing(_job(folder, shepherd), shepherd, policy) as job:
            return _track(folder, job, policy, fault, calls_us, only_watched)
    except Exception as error:
        beginning.note_fault(None, policy, "hook_failed", f"start of job {folder.id}: {error!r}")
        raise


def _job(folder: JobFolder, shepherd: int) -> Job:
    supervisors = (proc.identify(os.getppid()), proc.identify(shepherd))
    uid = pwd.getpwnam(folder.config["job_owner"]).pw_uid  # the wrapper's deadline covers this
    job = folder.job(uid, supervisors[0].start, folder.shared_attempt(beginning.new_attempt()))
    return job._replace(supervisors=supervisors)


def _track(
    folder: JobFolder, job: Job, policy: Policy, fault: str, calls_us: bool, only_watched: bool
) -> dict[str, Any]:
    watch = beginning.watch_for(job, policy)
    observe = only_watched or watch.mode == OBSERVE
    # Left on, the group kill would give what is left at a normal end KILL, and no warning.
    takes_group_kill = not observe and folder.config.get("enable_addgrp_kill") == "1"
    changes = {"enable_addgrp_kill": "0"} if takes_group_kill else {}
    if observe and calls_us:
        changes["terminate_method"] = site.former_method(job.queue)
        folder.config.update(changes)
    watch = watch._replace(
        mode=OBSERVE if observe else watch.mode,
        notes={
            "folder": folder.path,
            "took_group_kill": takes_group_kill,
            "messages_from": os.path.getsize(folder.messages)
            if os.path.exists(folder.messages)
            else 0,
        },
    )
    waiting = filter(
        None, [proc.read(job.supervisors[1].pid)]
    )  # it has our name until it is released
    tree = [process._replace(name="sge_shepherd") for process in waiting]
    watch = beginning.start(
        watch, policy, forwarding.plan(folder, wrapped=True, stages=not observe), tree
    )
    if fault:
        beginning.note_fault(watch, policy, "policy_broken", fault)
    try:
        if "scratch" in watch.notes:
            folder.add_variable(SCRATCH_VARIABLE, watch.notes["scratch"])
        if changes:
            folder.change_config(changes)
    except OSError as error:
        takes_group_kill = False
        beginning.note_fault(
            watch, policy, "hook_failed", f"the job's config is as it was: {error}"
        )
    return {
        "key": job.key,
        "uid": job.uid,
        "record": f"{watch.spool}/{layout.record_name(job)}",
        "deadline": beginning.deadline(watch),
        "observe": observe,
        "mirror": takes_group_kill,
    }
