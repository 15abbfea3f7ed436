"""`doctor` on many nodes. What needs rights on the scheduler is asked from here, and only once."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from jobreaper import install
from jobreaper.cluster import calls
from jobreaper.config.policy import Policy
from jobreaper.doctor import differences, in_use, queue_names
from jobreaper.doctor.node import examine as examine_node
from jobreaper.errors import Failure
from jobreaper.kernel import network, proc
from jobreaper.light_typing import Any
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Finding
from jobreaper.schedulers.commands import NoAnswer, Refused
from jobreaper.wiring.findings import from_afar

Report = dict[str, Any]
_MOST_PEERS = 3
_PATIENCE = 10.0
_FROM_AN_ADMIN_HOST = "jobreaper doctor -w NODES  # on an admin host, with the scheduler up"


def examine(names: Sequence[str], policy: Policy) -> tuple[dict[str, Report], dict[str, str]]:
    """Each node's report, and the nodes that gave none, with the reason."""
    peers = list(names if names[1:] else _nodes_of_the_cluster())[:_MOST_PEERS]
    replies, unreached = calls.ask_all(
        names, {"verb": "doctor", "peers": peers}, examine_node, policy.ssh_timeout
    )
    reports = {name: replies[name] for name in names if name in replies}
    servers = _Servers()
    for node, report in reports.items():
        central = [
            finding
            for target, state in report.pop("states").items()
            if state is not None
            for finding in servers.examine_wiring(target, state)
        ]
        if not any(each.check == "unexamined" for each in central):
            report["findings"] += (each._asdict() for each in servers.examine_queues(report))
        if not network.is_among(proc.node_name(), [node]):
            for each in report["findings"]:
                if each["mend"] != _FROM_AN_ADMIN_HOST:
                    each["mend"] = from_afar(each["mend"], node)
        report["findings"] += (each._asdict() for each in central)
    for node, finding in differences.among(reports):
        reports[node]["findings"].append(finding._asdict())
    return reports, unreached


class _Servers:
    """The schedulers' servers. One that has been silent is not waited for again for each node."""

    def __init__(self) -> None:
        self._silent: dict[str, Failure] = {}
        self._queues: dict[str, Collection[str] | Failure] = {}

    def examine_wiring(self, target: str, state: Any) -> list[Finding]:
        failure = self._silent.get(target)
        if not failure:
            try:
                if not (central := install.central_wiring(target)):
                    return []
                return list(central.examine_centrally(state["node"], state["modes"]))
            except NoAnswer as error:
                failure = self._silent[target] = error
            except Failure as error:
                failure = error
        problem = f"the settings of {target} could not be read from here: {failure}"
        is_fault = not isinstance(failure, Refused)
        return [Finding("unexamined", problem, _FROM_AN_ADMIN_HOST, is_fault)]

    def examine_queues(self, report: Report) -> Iterator[Finding]:
        """A node of an earlier release tells its wiring, but not its policy."""
        policy = report.get("policy") or {}
        in_policy = list(policy.get("queues", ()))
        in_policy += (name for entry in policy.get("spare", {}).values() for name in entry["queue"])
        wired = {name: modes for name, modes in report["wired"].items() if base.find(name)}
        if not wired or not (in_policy or any(map(queue_names.in_wiring, wired.values()))):
            return
        known: set[str] = set()
        for target, modes in wired.items():
            if isinstance(queues := self._queues_of(target), Failure):
                problem = f"the names of the queues could not be checked from here: {queues}"
                yield Finding("unexamined", problem, _FROM_AN_ADMIN_HOST, is_fault=False)
                return
            known.update(queues)
            yield from queue_names.of_wiring(target, modes, queues)
        yield from queue_names.of_policy(in_policy, known)

    def _queues_of(self, target: str) -> Collection[str] | Failure:
        if target not in self._queues:
            try:
                self._queues[target] = base.REGISTERED[target].limits().queue_names(_PATIENCE)
            except Failure as failure:
                self._queues[target] = failure
        return self._queues[target]


def _nodes_of_the_cluster() -> list[str]:
    with suppress(Failure):  # a damaged file of state, which the node's report names
        for scheduler in in_use.candidates():
            if scheduler.needs_root_ssh and (drain := scheduler.drain()):
                with suppress(Failure):
                    by_node = drain.node_states()
                    return [node for node, state in by_node.items() if state.parts - state.closed]
    return []
