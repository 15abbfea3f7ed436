"""May this process get a signal? The one decision, and the only source of permits. Pure."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from operator import attrgetter

from jobreaper import model
from jobreaper.config.policy import ENFORCE, Policy
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Exemption, Job, Permit, Process, ProcessId, Spared, Verdict
from jobreaper.reaping import vetoes
from jobreaper.reaping.attribution import Tie, attribute
from jobreaper.reaping.node import Node

SYSTEM_ACCOUNT = "a system account's"
NOT_LISTED = "`ps --rogue` did not list it"

_OWN_FIGURES = ("pid", "cpu_seconds", "rss_bytes", "stat_inode")
_all_but_own_figures = attrgetter(*(name for name in Process._fields if name not in _OWN_FIGURES))


class Callers(NamedTuple):
    """Processes that carry a job's evidence only because they take part in ending it."""

    pids: Collection[int] = ()  # we, and those that wait for us
    group: int = 0  # our process group, unless the job shares it
    names: Collection[str] = ()  # programs that must live to report the job's exit status
    also: Callable[[Process], bool] | None = None  # a test that a caller of `lifecycle.end` gave

    def include(self, process: Process) -> bool:
        return (
            process.pid in self.pids
            or (self.group != 0 and process.pgid == self.group)
            or process.name in self.names
            or (self.also is not None and self.also(process))
        )


class Orders(NamedTuple):
    """What the admin, or the person who called, has said."""

    policy: Policy = Policy()
    modes: Mapping[str, str] = {}  # by the job's key; a job that is missing is observed
    dry_run: bool = False
    callers: Callers = Callers()
    spared: Mapping[str, Spared] = {}  # by the job's key
    main: int = 0  # the top of the tree of a job that is being terminated; no entry spares it
    listed: Mapping[ProcessId, bool] = {}  # for `reap --rogue`: of all that `ps` saw, the rogues


def judge(
    processes: Iterable[Process],
    node: Node,
    orders: Orders,
    earlier: Mapping[ProcessId, Verdict] | None = None,
) -> dict[int, Verdict]:
    """A verdict, by pid, for each process that some evidence ties to one of the node's jobs.

    `earlier` holds the verdicts of former looks, which outlast the death of a process's parent.
    """
    verdicts: dict[int, Verdict] = {}
    decided: Verdict | None = None
    # Eldest first, so that a parent or a session's leader is judged before its offspring.
    for process in sorted(processes, key=model.eldest_first):
        before, decided = decided, None
        if process.is_brief and (job := node.index.cgroups.get(process.cgroup)):
            verdicts[process.pid] = Verdict(process, job, (model.CGROUP,))  # never has a permit
        elif process.id in node.supervisors or orders.callers.include(process):
            continue
        elif former := _still_holding(earlier, process, node):
            verdicts[process.pid] = Verdict(process, former.job, former.evidence, "", former.permit)
        elif before and _are_alike(before.process, process, node):
            tie_alike = Tie(process, before.job, before.evidence)
            decided = verdicts[process.pid] = _verdict(tie_alike, before.objection, orders)
        elif tie := attribute(process, node.index, verdicts, node.accounts):
            decided = verdicts[process.pid] = decide(tie, node, orders)
    return verdicts


def decide(tie: Tie, node: Node, orders: Orders) -> Verdict:
    """The verdict has a reason to spare the process, or a permit, or if it is observed, neither."""
    return _verdict(tie, _reason_to_spare(tie, node, orders.policy), orders)


def may_be_exempted(verdict: Verdict) -> bool:
    """`reap --pid` passes every exemption, and a rule is never given a process that has one."""
    return not verdict.objection and verdict.evidence[0] not in (model.NAMED, model.RULE)


def exempt(verdicts: dict[int, Verdict], exemptions: Mapping[int, Exemption]) -> dict[int, Verdict]:
    """The step after `judge`: an exemption takes back the permit. Both are by pid."""
    return {**verdicts, **{pid: verdicts[pid].exempted(each) for pid, each in exemptions.items()}}


def keep_to_listed(verdicts: dict[int, Verdict], orders: Orders) -> dict[int, Verdict]:
    """`ps` knew every job on the node, so its word holds. A newer process goes with its parent."""
    unlisted: set[int] = set()
    for process in sorted((each.process for each in verdicts.values()), key=model.eldest_first):
        if not orders.listed.get(process.id, process.ppid not in unlisted):
            unlisted.add(process.pid)
    at_risk = [pid for pid in unlisted if not verdicts[pid].objection]
    return exempt(verdicts, dict.fromkeys(at_risk, Exemption(NOT_LISTED)))


def reason_against_rules(process: Process, node: Node) -> str:
    """What no rule may touch. A rule may end what a service started for the user it names."""
    if node.is_daemon(process):
        return vetoes.DAEMON
    return "" if node.accounts.is_persons(process.uid) else SYSTEM_ACCOUNT


def cgroup_decides(job: Job, node: Node) -> bool:
    """Whether no veto can hold for a process of the owner's that is directly in the job's cgroup.

    `ps` then reads such a process only briefly.
    """
    has_daemon = node.first_daemon_of(job) is not None
    return not (
        has_daemon or job.tracking.shared_with_site_hooks or node.accounts.is_system(job.uid)
    )


def _verdict(tie: Tie, reason_to_spare: str, orders: Orders) -> Verdict:
    process, job, evidence = tie
    if reason_to_spare or orders.dry_run or orders.modes.get(job.key) != ENFORCE:
        return Verdict(process, job, evidence, reason_to_spare)
    hidden_below = job.tracking.anchor if process.is_hidden else None
    permit = Permit(process.pid, process.start, hidden_below, process.stat_inode)
    return Verdict(process, job, evidence, "", permit)


def _are_alike(first: Process, second: Process, node: Node) -> bool:
    """Whether all evidence and vetoes must say the same of both, as of ranks forked in one tick.

    A process's own pid matters only if it leads the other's session, or if someone has named it.
    """
    return (
        _all_but_own_figures(first) == _all_but_own_figures(second)
        and first.pid != second.sid
        and not node.index.named
    )


def _reason_to_spare(tie: Tie, node: Node, policy: Policy) -> str:
    strongest = tie.evidence[0]
    if strongest == model.NAMED:  # `reap --pid`
        return ""
    if strongest == model.RULE:  # `rules.py` has left out what is a running job's
        return reason_against_rules(tie.process, node)
    for veto, reason in vetoes.ALL:
        if veto(tie, node, policy):
            return reason
    return node.index.logins[tie.process.login][1] if strongest == model.LOGIN else ""


def _still_holding(
    earlier: Mapping[ProcessId, Verdict] | None, process: Process, node: Node
) -> Verdict | None:
    """One that spared the process is made anew. So is one on a process that is a daemon by now."""
    former = earlier.get(process.id) if earlier else None
    return former if former and not former.objection and not node.is_daemon(process) else None
