"""`doctor` on many nodes. What needs rights on the scheduler is asked from here."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from jobreaper import schedulers
from jobreaper.cluster import nodes
from jobreaper.errors import Failure
from jobreaper.kernel import network, proc
from jobreaper.light_typing import Any
from jobreaper.policy import Policy
from jobreaper.schedulers.commands import NoAnswer, Refused
from jobreaper.schedulers.findings import Finding, from_afar

Report = dict[str, Any]
_MOST_PEERS = 3


def examine(names: Sequence[str], policy: Policy) -> tuple[dict[str, Report], dict[str, str]]:
    """Each node's report, and the nodes that gave none, with the reason."""
    peers = list(names if names[1:] else _nodes_of_the_cluster())[:_MOST_PEERS]
    reports, unreached = nodes.ask_all(
        names, {"verb": "doctor", "peers": peers}, policy.ssh_timeout
    )
    silent: dict[str, Failure] = {}
    for node, report in reports.items():
        if not network.is_among(proc.node_name(), [node]):
            for each in report["findings"]:
                each["mend"] = from_afar(each["mend"], node)
        for target, state in report.pop("states").items():
            if state is not None:
                report["findings"] += (each._asdict() for each in _centrally(target, state, silent))
    return {name: reports[name] for name in names if name in reports}, unreached


def _centrally(target: str, state: Any, silent: dict[str, Failure]) -> list[Finding]:
    """A scheduler that has been `silent` is not waited for again for each node."""
    failure = silent.get(target)
    if not failure:
        try:
            return list(schedulers.module(target, "checkup").examine_centrally(state))
        except NoAnswer as error:
            failure = silent[target] = error
        except Failure as error:
            failure = error
    problem = f"the settings of {target} could not be read from here: {failure}"
    mend = "jobreaper doctor -w NODES  # on an admin host, with the scheduler up"
    return [Finding("unexamined", problem, mend, is_fault=not isinstance(failure, Refused))]


def _nodes_of_the_cluster() -> list[str]:
    for name in schedulers.offering("drain"):
        if getattr(schedulers.module(name, "checkup"), "NEEDS_ROOT_SSH", False):
            with suppress(Failure):
                sights = schedulers.module(name, "drain").survey()
                return [node for node, sight in sights.items() if sight.parts - sight.closed]
    return []
