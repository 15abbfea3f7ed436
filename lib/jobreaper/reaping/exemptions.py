"""The steps after a decision, in their order. Each can only take a permit back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from jobreaper.kernel import proc
from jobreaper.light_typing import TYPE_CHECKING
from jobreaper.model import Exemption, Process, ProcessId, Verdict, eldest_first
from jobreaper.reaping import decision
from jobreaper.reaping.decision import Orders

if TYPE_CHECKING:
    from jobreaper.reaping.mount_servers import MountServers
    from jobreaper.reaping.spare_search import SpareSearch

_STARTERS = 8  # at most, between the top of a job and its command

HandOver = Callable[[list[Verdict]], dict[int, Exemption]]
Earlier = Mapping[ProcessId, Verdict]


class Exemptions:
    """`hand_over` gives, by pid, the exemptions of servers that the owner's other jobs use.

    With `is_doomed`, which tells what the scheduler kills, an exempt process keeps its mounts.
    """

    def __init__(
        self,
        orders: Orders,
        hand_over: HandOver | None,
        is_doomed: Callable[[Process], bool] | None,
    ) -> None:
        self._orders = orders
        self._hand_over = hand_over
        self._is_doomed = is_doomed
        self._mount_servers: MountServers | None = None
        self._spare_search: SpareSearch | None = None

    def applied(self, verdicts: dict[int, Verdict], earlier: Earlier) -> dict[int, Verdict]:
        """By pid. `earlier` has the verdicts of former looks."""
        verdicts = self._with_spare_entries(verdicts, earlier)
        verdicts = self._with_shared_servers(verdicts, earlier)
        if self._orders.listed:
            verdicts = decision.keep_to_listed(verdicts, self._orders)
        return self._with_mount_servers(verdicts, earlier)

    def _with_spare_entries(
        self, verdicts: dict[int, Verdict], earlier: Earlier
    ) -> dict[int, Verdict]:
        orders = self._orders
        candidates = list(filter(decision.may_be_exempted, verdicts.values()))
        if not (orders.policy.spare and candidates):
            return verdicts
        from jobreaper.reaping.spare_search import SpareSearch  # a clean job has no use for it

        self._spare_search = self._spare_search or SpareSearch(orders.policy.spare, orders.spared)
        ending = {each.process.pid for each in candidates if _may_have_had_signal(each, earlier)}
        ending.update(_topmost_below(orders.main, [each.process for each in candidates]))
        processes = [(each.process, each.job) for each in candidates]
        return decision.exempt(verdicts, self._spare_search.exemptions(processes, ending))

    def _with_shared_servers(
        self, verdicts: dict[int, Verdict], earlier: Earlier
    ) -> dict[int, Verdict]:
        """What may have had a signal is not handed on."""
        leftovers = list(filter(decision.may_be_exempted, verdicts.values()))
        ending = {v.process.pid: v.process for v in leftovers if _may_have_had_signal(v, earlier)}
        # Nor is what those have started since, which would else pass for a server's orphan.
        # One that they have only adopted is in another session.
        new = (each.process for each in leftovers if ending and each.process.id not in earlier)
        for process in sorted(new, key=eldest_first):
            if (parent := ending.get(process.ppid)) and process.sid in (process.pid, parent.sid):
                ending[process.pid] = process
        candidates = [each for each in leftovers if each.process.pid not in ending]
        if not (self._hand_over and candidates):
            return verdicts
        return decision.exempt(verdicts, self._hand_over(candidates))

    def _with_mount_servers(
        self, verdicts: dict[int, Verdict], earlier: Earlier
    ) -> dict[int, Verdict]:
        """Only the first look chooses them: by a later one they may have had a signal."""
        if self._is_doomed and not earlier and any(v.exemption for v in verdicts.values()):
            from jobreaper.reaping.mount_servers import MountServers  # most jobs have no use for it

            self._mount_servers = MountServers(verdicts.values(), self._is_doomed)
        if not self._mount_servers:
            return verdicts
        return decision.exempt(verdicts, self._mount_servers.exemptions(verdicts.values()))


def _may_have_had_signal(verdict: Verdict, earlier: Earlier) -> bool:
    former = earlier.get(verdict.process.id)
    return former is not None and not former.objection


def _topmost_below(main: int, processes: Sequence[Process]) -> list[int]:
    """What the scheduler waits for: `main`, or the first of these below a starter or an sshd."""
    pids = {each.pid for each in processes}
    tops = (each.pid for each in processes if main and each.ppid not in pids)
    below = [pid for pid in tops if any(each.pid == main for each in proc.lineage(pid, _STARTERS))]
    return [main, *below] if main else []
