"""Act on the processes that break a rule. What a rule does is recorded as a job of its name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jobreaper import model
from jobreaper.config.policy import ENFORCE, OBSERVE, REAP, Policy, Rule
from jobreaper.kernel import accounts, memory, proc
from jobreaper.lifecycle import job_end, job_start
from jobreaper.lifecycle.cleanup import Cleanup
from jobreaper.light_typing import TYPE_CHECKING
from jobreaper.model import Job, Process, ProcessId, TrackedJob
from jobreaper.ps import gone_users, job_owners
from jobreaper.ps.table import ProcessTable
from jobreaper.reaping import current_mode, rules
from jobreaper.reaping.rules import Breach
from jobreaper.report import job_report, text
from jobreaper.sweep import Sweep

if TYPE_CHECKING:
    from jobreaper.globus.survey import Survey

SCHEDULER = "rule"
_QUEUE_PATIENCE = 20.0
_NEVER = 1 << 62
_USER_GONE = "no job and no login on this node"


def apply(sweep: Sweep) -> None:
    table, policy, last_sweep, dry_run = sweep.table, sweep.policy, sweep.last, sweep.dry_run
    stuck = {each for tracked in table.tracked_jobs for each in tracked.stuck}
    every = table.rule_subjects() if policy.rules else []
    subjects = [each for each in every if each.process.id not in stuck]
    commands = memory.commands(each.process for each in subjects)
    survey = _survey(table) if any(rule.jobs_gone for rule in policy.rules) else None
    for doubt in survey.doubts if survey else ():
        sweep.tell(None, doubt, undone=True)
    reported, last_sweep.reported = set(last_sweep.reported), []
    for rule in policy.rules:
        living = [each for each in subjects if proc.current(each.process.id)]
        gone = _of_gone_users(sweep) if rule.user_gone else ()
        finished = survey.finished if survey else ()
        breaches = list(rules.breaches(rule, living, commands, finished, gone))
        tracked_jobs = []
        for tracked in _tracked_jobs(breaches, table, policy):
            reaps = tracked.mode == ENFORCE
            keys = [f"{rule.name} {each.pid} {each.start}" for each in tracked.job.tracking.named]
            last_sweep.reported += [] if reaps else keys
            if dry_run or not reaps:
                count = text.counted(len(keys), "process", "processes")
                why = f", who has {_USER_GONE}" if rule.user_gone else " over its limits"
                what = f"{'would reap ' * reaps}{count} of {tracked.job.owner}{why}"
                sweep.tell(tracked.job, what, undone=True)
            if not dry_run and (reaps or not reported.issuperset(keys)):
                tracked_jobs.append(tracked)
        if tracked_jobs:
            _act(sweep, rule, tracked_jobs, survey if rule.jobs_gone else None)


def _of_gone_users(sweep: Sweep) -> set[ProcessId]:
    """Asked anew for each rule, as the stages of the one before may have taken long."""
    doubts: list[str] = []
    try:
        found = gone_users.processes(sweep.table, sweep.policy, doubts, look_again=True)
    except job_owners.NoComputeNode as reason:
        if sweep.dry_run:  # a login node may share the policy, so this is no fault
            sweep.tell(None, f"user_gone does not apply, as this is no compute node: {reason}")
        return set()
    for doubt in doubts:
        sweep.tell(None, doubt, undone=True)
    return found


def _survey(table: ProcessTable) -> Survey | None:
    if not (processes := table.possible_managers()):
        return None
    from jobreaper.globus.survey import Survey

    return Survey(processes, _QUEUE_PATIENCE)


def _tracked_jobs(
    breaches: Sequence[Breach], table: ProcessTable, policy: Policy
) -> Iterator[TrackedJob]:
    """For each user, one for the processes that the rule reaps, and one for those it reports."""
    names = accounts.names_of({breach.uid for breach in breaches})
    known = {tracked.job.key: tracked for tracked in table.tracked_jobs}
    for breach in breaches:
        by_mode = defaultdict(list)
        for subject in breach.subjects:
            reaps = breach.rule.action == REAP
            mode = current_mode.mode_for_rule(subject, known, policy) if reaps else OBSERVE
            by_mode[mode].append(subject.process)
        for mode, processes in by_mode.items():
            job = _job(breach, names[breach.uid], processes, mode)
            yield job_start.tracked_job_for(job, policy)._replace(mode=mode)


def _job(breach: Breach, owner: str, processes: Sequence[Process], mode: str) -> Job:
    name = breach.rule.name
    job = job_start.job_without_scheduler(SCHEDULER, name, breach.uid, processes[0].start)
    attempt = f"{job.attempt}-{breach.uid}{'-report' * (mode == OBSERVE)}"
    return job._replace(attempt=attempt, owner=owner, name=name).tracked_by(
        until=_NEVER,  # so that no child inherits the verdict
        named=tuple(process.id for process in processes),
        named_by=model.RULE,
    )


def _act(
    sweep: Sweep, rule: Rule, tracked_jobs: Sequence[TrackedJob], survey: Survey | None
) -> None:
    policy = sweep.policy._replace(owner_report=False)
    cleanup = Cleanup(tracked_jobs, policy)
    for tracked in tracked_jobs:
        cleanup.add_start(tracked, at=proc.now_ticks())
        if rule.user_gone:
            cleanup.writers[tracked.job.key].add("rule", reason=f"its user had {_USER_GONE}")
    busy = _spare_busy_managers(cleanup, survey) if survey else set()
    job_end.finish(cleanup, policy)
    for tracked in (each for each in tracked_jobs if each.mode == ENFORCE):
        fates = cleanup.counts(tracked.job)
        spared = sum(
            bool(proc.current(each)) for each in busy.intersection(tracked.job.tracking.named)
        )
        if any(fates.values()) or not spared:
            what = f"{job_report.outcome(fates) or 'none left'} of {tracked.job.owner}"
            sweep.tell(tracked.job, what, undone=bool(fates[model.STUCK]))
        if spared:
            what = f"spared {spared} of {tracked.job.owner}, whose state files changed meanwhile"
            sweep.tell(tracked.job, what)


def _spare_busy_managers(cleanup: Cleanup, survey: Survey) -> set[ProcessId]:
    """A job manager may have taken a job since the survey, so this looks as late as it can."""
    permitted = [verdict.process for verdict in cleanup.verdicts if verdict.permit]
    busy = {process.id for process in permitted} - survey.still_finished(permitted)
    if busy:
        cleanup.search.withdraw(busy)
    return busy
