"""Act on the processes that break a rule. Each rule's deeds are recorded as a job named for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jobreaper import lifecycle, model, schedulers
from jobreaper.harvest import Harvest
from jobreaper.kernel import accounts, memory, proc
from jobreaper.light_typing import TYPE_CHECKING, Any
from jobreaper.model import Job, ProcessId
from jobreaper.policy import ENFORCE, OBSERVE, REAP, Policy
from jobreaper.report import story, text
from jobreaper.spool.live import Watch
from jobreaper.upkeep import rules
from jobreaper.upkeep.census import SYSTEM, Census, Entry
from jobreaper.upkeep.memo import Deed, Memo
from jobreaper.upkeep.rules import Breach

if TYPE_CHECKING:
    from jobreaper.schedulers.globus.survey import Survey

SCHEDULER = "rule"
_QUEUE_PATIENCE = 20.0
_NEVER = 1 << 62


def run(census: Census, policy: Policy, memo: Memo, *, dry_run: bool) -> Iterator[Deed]:
    modes = {
        mode for name in schedulers.NAMES for mode in schedulers.module(name, "presence").modes()
    }
    enforces = policy.mode == ENFORCE and modes != {OBSERVE}
    observed = {watch.job.key for watch in census.watches if lifecycle.observes(watch, policy)}
    stuck = {each for watch in census.watches for each in watch.stuck}
    entries = [
        entry
        for entry in (census.entries if policy.rules else ())
        if entry.verdict != SYSTEM
        and entry.process.id not in stuck
        and not (enforces and entry.job and entry.job.key in observed)
    ]
    commands = memory.commands(entry.process for entry in entries)
    survey = _survey(census.entries) if any(rule.jobs_gone for rule in policy.rules) else None
    for doubt in survey.doubts if survey else ():
        yield Deed(None, doubt, undone=True)
    reported, memo.reported = set(memo.reported), []
    for rule in policy.rules:
        reaps = rule.action == REAP and enforces
        living = [entry for entry in entries if proc.current(entry.process.id)]
        breaches = list(rules.breaches([rule], living, commands, survey.finished if survey else ()))
        names = accounts.names_of({breach.uid for breach in breaches})
        watches = []
        for breach in breaches:
            marks = [f"{rule.name} {each.pid} {each.start}" for each in breach.processes]
            memo.reported += [] if reaps else marks
            if dry_run or not reaps:
                count = text.counted(len(marks), "process", "processes")
                what = f"{'would reap ' * reaps}{count} of {names[breach.uid]} over its limits"
                yield Deed(f"rule-{rule.name}", what, undone=True)
            if not dry_run and (reaps or not reported.issuperset(marks)):
                watches.append(
                    _watch(breach, names[breach.uid], policy, ENFORCE if reaps else OBSERVE)
                )
        if watches:
            rechecks = survey if rule.jobs_gone and reaps else None
            yield from _act(_RuleHarvest(watches, rechecks), policy._replace(owner_report=False))


def _survey(entries: Sequence[Entry]) -> Survey | None:
    if not (processes := rules.possible_managers(entries)):
        return None
    from jobreaper.schedulers.globus.survey import Survey

    return Survey(processes, _QUEUE_PATIENCE)


class _RuleHarvest(Harvest):
    """With a survey, lets go of each job manager that has taken a job since, as late as it can."""

    def __init__(self, watches: Sequence[Watch], survey: Survey | None) -> None:
        self._survey = survey
        self.let_go: set[ProcessId] = set()
        super().__init__(watches, lambda process: process.id in self.let_go)

    def reap(self, **options: Any) -> None:
        if self._survey:
            named = {identity for watch in self.watches for identity in watch.job.named}
            found = [verdict.process for verdict in self.verdicts]
            self.let_go = named - self._survey.still_finished(found)
            for identity in self.let_go:
                self.search.found.pop(identity, None)
        super().reap(**options)


def _act(harvest: _RuleHarvest, policy: Policy) -> Iterator[Deed]:
    watches = harvest.watches
    for watch in watches:
        lifecycle.add_start(harvest, watch, [], at=proc.now_ticks())
    lifecycle.conclude(harvest, policy, keep_observed=False)
    for watch in (each for each in watches if each.mode == ENFORCE):
        fates = harvest.counts(watch.job)
        spared = sum(bool(proc.current(each)) for each in harvest.let_go & set(watch.job.named))
        if any(fates.values()) or not spared:
            what = f"{story.outcome(fates) or 'none left'} of {watch.job.owner}"
            yield Deed(watch.job.label, what, undone=bool(fates["stuck"]))
        if spared:
            what = f"spared {spared} of {watch.job.owner}, whose state files changed meanwhile"
            yield Deed(watch.job.label, what)


def _watch(breach: Breach, owner: str, policy: Policy, mode: str) -> Watch:
    label = f"rule-{breach.rule.name}"
    job = Job(
        SCHEDULER,
        label,
        breach.uid,
        proc.boot_id(),
        breach.processes[0].start,
        attempt=f"{lifecycle.new_attempt()}-{breach.uid}",
        label=label,
        owner=owner,
        name=breach.rule.name,
        node=proc.node_name(),
        until=_NEVER,  # so that no child inherits the verdict
        named=tuple(process.id for process in breach.processes),
        named_by=model.RULE,
    )
    return lifecycle.watch_for(job, policy)._replace(mode=mode)
