"""Act on the processes that break a rule. Each rule's deeds are recorded as a job named for it."""

from __future__ import annotations

from collections.abc import Iterator

from jobreaper import lifecycle, model, schedulers
from jobreaper.harvest import Harvest
from jobreaper.kernel import accounts, memory, proc
from jobreaper.model import Job
from jobreaper.policy import ENFORCE, OBSERVE, REAP, Policy
from jobreaper.report import story, text
from jobreaper.spool.live import Watch
from jobreaper.upkeep import rules
from jobreaper.upkeep.census import SYSTEM, Census
from jobreaper.upkeep.memo import Deed, Memo
from jobreaper.upkeep.rules import Breach

SCHEDULER = "rule"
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
    reported, memo.reported = set(memo.reported), []
    for rule in policy.rules:
        reaps = rule.action == REAP and enforces
        breaches = list(
            rules.breaches([rule], [e for e in entries if proc.current(e.process.id)], commands)
        )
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
            yield from _act(watches, policy._replace(owner_report=False))


def _act(watches: list[Watch], policy: Policy) -> Iterator[Deed]:
    harvest = Harvest(watches)
    for watch in watches:
        lifecycle.add_start(harvest, watch, [], at=proc.now_ticks())
    lifecycle.conclude(harvest, policy, keep_observed=False)
    for watch in (each for each in watches if each.mode == ENFORCE):
        fates = harvest.counts(watch.job)
        what = f"{story.outcome(fates) or 'none left'} of {watch.job.owner}"
        yield Deed(watch.job.label, what, undone=bool(fates["stuck"]))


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
