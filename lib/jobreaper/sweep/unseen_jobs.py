"""Adopt a finished job that no hook on this node saw, although its queue is wired and enforced.

Only variables tie its processes, and they count only where nothing else tracked the job. So the
lack of a record must really mean that, and whatever puts it in doubt leaves the job to `reap`.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from jobreaper import config
from jobreaper.config.policy import ENFORCE, Policy
from jobreaper.kernel import network, proc
from jobreaper.lifecycle import job_end, job_start
from jobreaper.lifecycle.cleanup import Cleanup
from jobreaper.model import MARK, STUCK, Job
from jobreaper.ps.table import ROGUE, ProcessTable
from jobreaper.report import job_report
from jobreaper.schedulers import base
from jobreaper.spool import reading, retention, waiting
from jobreaper.state import job_files
from jobreaper.sweep import Sweep, old_files
from jobreaper.wiring import hook_files

_UNSEEN = "no hook saw it, so `sweep` went by its variables"


def candidates(table: ProcessTable) -> list[Job]:
    tracked = {each.job.key for each in table.tracked_jobs}
    by_mark = (e for e in table.entries if e.verdict == ROGUE and e.evidence[:1] == (MARK,))
    return list({e.job.key: e.job for e in by_mark if e.job and e.job.key not in tracked}.values())


def adopt(sweep: Sweep, past: base.PastJob) -> None:
    """The scheduler has confirmed that it is over. Raises Failure or OSError on a doubt."""
    if not _should_have_been_seen(past, sweep.policy):
        return
    node = proc.node_name()
    job = past.job._replace(
        boot_id=proc.boot_id(),
        start=proc.ticks_at(past.started - 1),
        attempt=job_start.new_attempt(),
        node=node,
        first_node=network.is_among(node, past.job.nodes[:1]),
    ).tracked_by(trust_marks=True, until=int(sweep.table.taken * proc.TICKS_PER_SECOND))
    tracked = job_start.tracked_job_for(job, sweep.policy)
    if tracked.mode != ENFORCE:
        return
    cleanup = Cleanup([tracked], sweep.policy, dry_run=sweep.dry_run)
    if not any(each.is_the_jobs for each in cleanup.verdicts):
        return
    if sweep.dry_run:
        sweep.tell(job, "no hook saw it; would reap what it has left", undone=True)
        return
    cleanup.add_start(tracked, at=job.start)
    cleanup.writers[job.key].add("unchecked", reason=_UNSEEN)
    job_end.finish(cleanup, sweep.policy, base.Ending(base.UNSEEN))
    fates = cleanup.counts(job)
    sweep.tell(job, f"no hook saw it; {job_report.outcome(fates)}", undone=bool(fates[STUCK]))


def _should_have_been_seen(past: base.PastJob, policy: Policy) -> bool:
    job, started = past.job, past.started
    is_recent = time.time() - started < min(proc.uptime(), policy.expire_after)
    if not (is_recent and network.is_among(proc.node_name(), job.nodes)):
        return False
    if job_files.of_job(job.scheduler, job.id, job.task) or _policy_changed() >= started:
        return False
    if reading.was_tracked(policy.spool, job, started) or not _is_whole(policy.spool, started):
        return False
    unreadable: list[str] = []
    reading.of_job([policy.spool], job.label, unreadable.append)
    if unreadable:
        return False
    hooks = base.REGISTERED[job.scheduler].installer().hooks_in_force()
    return any(map(hook_files.is_our_command, hooks))


def _policy_changed() -> float:
    """Before then the job may have been observed, or have had its record in another spool."""
    times = [0.0]
    for path in (config.FOLDER, f"{config.FOLDER}/conf.d", *config.policy_files(None)):
        with suppress(FileNotFoundError):
            status = os.stat(path)
            times += status.st_mtime, status.st_ctime
    return max(times)


def _is_whole(spool: str, since: float) -> bool:
    """Whether it has refused nothing since then, and has neither been wiped nor expired so far."""
    # Expiry passes over the record of a job that is still tracked, so that one shows nothing.
    stays = old_files.records_of(job_files.find())
    older = (each.name for each in retention.files_in(spool) if each.written < since)
    has_older = any(retention.may_expire(spool, name, stays) for name in older)
    return has_older and not waiting.was_used_since(since)
