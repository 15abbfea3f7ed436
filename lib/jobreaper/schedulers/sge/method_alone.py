"""The stages run by `terminate_method` itself, with the owner's rights, as there is no wrapper."""

from __future__ import annotations

import os
from contextlib import suppress

from jobreaper import config
from jobreaper.config.policy import OBSERVE
from jobreaper.kernel import proc
from jobreaper.lifecycle import job_end, job_start
from jobreaper.model import GRACE_VARIABLE, Job, TrackedJob
from jobreaper.reaping.search import own_callers
from jobreaper.report import log
from jobreaper.schedulers.sge import adapter, forwarding, logs, stock
from jobreaper.schedulers.sge.adapter import GRID_ENGINE
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.spool import retention
from jobreaper.spool.entries import guarded
from jobreaper.state import job_files
from jobreaper.wiring import hook_files


def terminate(path: str, job_pid: int, *, recorded: bool) -> int:
    """With `recorded`, a wrapper has observed the job and only its end is left to us."""
    folder = JobFolder(path)
    job = _job(folder, job_pid)
    wrapped = _as_wrapper_tracked_it(folder, job)
    if not recorded:
        policy, fault = config.load_for_hook()
        policy = policy._replace(log=log.SYSLOG)
        was_installed = wrapped.was_installed if wrapped else _is_uninstalled(folder)
        tracked = job_start.tracked_job_for(job, policy, was_installed=was_installed)
        tracked, asking = job_start.with_grace(tracked, folder.variable(GRACE_VARIABLE))
        if wrapped and wrapped.mode == OBSERVE:
            tracked = tracked._replace(mode=OBSERVE)
        observe = job_end.observes(tracked, policy)
        if fault:
            log.write(policy.log, "error", "policy_broken", job, error=fault)
        # We, our shell and our helpers carry the job's marks too.
        callers = own_callers(with_group=True)._replace(names=folder.starters)
        if wrapped:
            # Only root can hand a server to her other jobs. The wrapper or `sweep` reaps the rest.
            callers = callers._replace(also=lambda each: job_pid not in (each.pid, each.pgid))
        plan = forwarding.plan(folder, wrapped=False, stages=not observe)
        facts = [*asking, *guarded(lambda: logs.examine(folder, 0, ""))]
        main = folder.number_in("job_pid")
        job_end.terminate_untracked(tracked, policy, plan, main=main, callers=callers, facts=facts)
        retention.expire_in_home(policy)
        if not observe:
            survivor = proc.basics(job_pid)
            return 1 if survivor and survivor.alive else 0
    noted = adapter.details_of(wrapped).former_method if wrapped else ""
    stock.terminate(folder, job, noted or adapter.former_method(job.queue), job_pid)
    return 0


def _as_wrapper_tracked_it(folder: JobFolder, job: Job) -> TrackedJob | None:
    """What a wrapper noted at the job's start outlasts an `uninstall`."""
    with suppress(OSError):
        attempts = job_files.of_job(job.scheduler, job.id, job.task, skip_unreadable=True)
        for tracked in attempts[::-1]:
            is_open = tracked.details is not None and tracked.state != job_files.ENDED
            if is_open and adapter.details_of(tracked).folder == folder.path:
                return tracked
    return None


def _is_uninstalled(folder: JobFolder) -> bool:
    """Whether the method is the one that `install` wrote, though nothing is wired any more."""
    is_ours = hook_files.is_installed(folder.setting("terminate_method"))
    return is_ours and not GRID_ENGINE.wiring()


def _job(folder: JobFolder, job_pid: int) -> Job:
    top = proc.basics(folder.number_in("job_pid")) or proc.basics(job_pid)
    shepherd = proc.basics(folder.number_in("pid"))  # `hidepid` may keep it from us
    me = proc.read(os.getpid())
    if not me or not (eldest := shepherd or top):
        raise ProcessLookupError("the job is gone")
    job = folder.job(os.getuid(), eldest.start, job_start.new_attempt())
    return job.tracked_by(
        anchor=shepherd and shepherd.id,
        supervisors=(shepherd.id,) if shepherd else (),
        outer_tag=me.tag,
        trust_marks=not job.tracking.group and not job.tracking.cgroup,
    )
