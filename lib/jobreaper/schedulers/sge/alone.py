"""The stages run by `terminate_method` itself, with the owner's rights, as there is no wrapper."""

from __future__ import annotations

import os

from jobreaper import config, lifecycle, log
from jobreaper.causes.facts import guarded
from jobreaper.kernel import proc
from jobreaper.model import Job, Process
from jobreaper.policy import OBSERVE
from jobreaper.schedulers.sge import coroner, forwarding, site, stock
from jobreaper.schedulers.sge.folder import JobFolder


def terminate(path: str, job_pid: int, *, recorded: bool) -> int:
    """With `recorded`, a wrapper has observed the job and only its end is left to us."""
    folder = JobFolder(path)
    job = _job(folder, job_pid)
    if not recorded:
        policy, fault = config.load_for_hook()
        policy = policy._replace(log=log.SYSLOG)
        watch = lifecycle.watch_for(job, policy)
        observe = watch.mode == OBSERVE
        if fault:
            log.write(policy.log, "error", "policy_broken", job, error=fault)

        def is_not_the_jobs(process: Process) -> bool:
            # We, our shell and our helpers carry the job's marks too.
            return process.pgid == os.getpgrp() or folder.is_starter(process)

        plan = forwarding.plan(folder, wrapped=False, stages=not observe)
        facts = guarded(lambda: coroner.examine(folder, 0, ""))
        main = folder.number_in("job_pid")
        lifecycle.terminate_unwatched(
            watch, policy, plan, main=main, skip=is_not_the_jobs, facts=facts
        )
        if not observe:
            survivor = proc.basics(job_pid)
            return 1 if survivor and survivor.alive else 0
    stock.terminate(folder, job, site.former_method(job.queue), job_pid)
    return 0


def _job(folder: JobFolder, job_pid: int) -> Job:
    top = proc.basics(folder.number_in("job_pid")) or proc.basics(job_pid)
    shepherd = proc.basics(folder.number_in("pid"))  # `hidepid` may keep it from us
    me = proc.read(os.getpid())
    if not me or not (eldest := shepherd or top):
        raise ProcessLookupError("the job is gone")
    job = folder.job(os.getuid(), eldest.start, lifecycle.new_attempt())
    return job._replace(
        anchor=shepherd and shepherd.id,
        supervisors=(shepherd.id,) if shepherd else (),
        outer_tag=me.tag,
        trust_marks=not job.group and not job.cgroup,
    )
