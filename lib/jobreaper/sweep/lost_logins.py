"""End what is left of finished jobs that this node does not track, once the scheduler confirms.

Most are ssh logins, on a node that the job's first node never called.
"""

from __future__ import annotations

from jobreaper.cluster import other_nodes
from jobreaper.config.policy import ENFORCE
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.lifecycle import on_request
from jobreaper.model import ENDED, STUCK, Job
from jobreaper.reaping import current_mode, mode
from jobreaper.report import job_report
from jobreaper.schedulers import base
from jobreaper.sweep import Sweep, unseen_jobs

_MOST_LOOK_UPS = 100  # each may read all of the accounting, and every node sweeps
_TIME_FOR_ALL = 30.0  # each job has its own grace, and the sweep's later steps wait
_ASK_AGAIN_AFTER = 900.0


def finish(sweep: Sweep) -> None:
    now = proc.uptime()
    asked = {key: at for key, at in sweep.last.asked.items() if now - at < _ASK_AGAIN_AFTER}
    sweep.last.asked = asked
    with_logins = {
        j.key: j for j in (*sweep.with_unknown_nodes, *sweep.table.logins_of_untracked())
    }
    unseen = {job.key: job for job in unseen_jobs.candidates(sweep.table)}
    due = [
        job
        for job in {**with_logins, **unseen}.values()
        if job.key not in asked
        and mode.enforces_any_queue(sweep.policy, current_mode.of_scheduler(job.scheduler))
    ]
    for number, job in enumerate(due):
        if number >= _MOST_LOOK_UPS or proc.uptime() - now > _TIME_FOR_ALL:
            if job.key in with_logins:
                sweep.tell(job, "its logins are left for the next sweep", undone=True)
            continue
        try:
            if past := _enforced_and_over(sweep, job):
                if job.key in unseen:
                    unseen_jobs.adopt(sweep, past)
                if job.key in with_logins:
                    _end_logins(sweep, past)
        except (Failure, OSError) as error:
            if job.key in with_logins:  # variables alone may have come from anywhere
                sweep.tell(job, f"its logins are left: {error}", undone=True)
        asked[job.key] = now


def _enforced_and_over(sweep: Sweep, named: Job) -> base.PastJob | None:
    history = base.REGISTERED[named.scheduler].history()
    past = history.look_up(named.label, named.id, named.task) if history else None
    if not past or past.running is not False or past.job.uid != named.uid:
        raise Failure("the scheduler does not confirm that it was hers, and is over")
    job = past.job._replace(start=proc.ticks_at(past.started))
    if current_mode.mode_of_untracked(job, sweep.policy) != ENFORCE:
        return None  # `ps` shows what it has left, and `reap` ends that
    return past


def _end_logins(sweep: Sweep, past: base.PastJob) -> None:
    if sweep.dry_run:
        sweep.tell(past.job, "would reap its ssh logins", undone=True)
        return
    request = {
        "job": other_nodes.portable(past.job),
        "age": proc.uptime() - proc.ticks_at(past.started) / proc.TICKS_PER_SECOND,
        # The job may have been started again since the look. That attempt's logins are younger.
        "ended_ago": proc.uptime() - sweep.table.taken,
        "stages": sweep.policy.for_queue(past.job.queue).stages,
        "observe": False,
        "only_if_tied": True,
    }
    fates = on_request.end(request, sweep.policy, log_finds=True)["fates"]
    if fates[ENDED] or fates[STUCK]:
        sweep.tell(past.job, f"ssh logins: {job_report.outcome(fates)}", undone=bool(fates[STUCK]))
