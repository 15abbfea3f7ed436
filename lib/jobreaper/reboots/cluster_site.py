"""The real cluster behind the roller: its scheduler's adapter, and root's ssh to its nodes."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping

from jobreaper import schedulers
from jobreaper.cluster import fanout, nodes
from jobreaper.errors import Failure
from jobreaper.kernel import network, proc
from jobreaper.light_typing import Any
from jobreaper.policy import Policy
from jobreaper.reboots import state
from jobreaper.reboots.roller import Vitals
from jobreaper.reboots.state import State, Turn
from jobreaper.schedulers.commands import NotInstalled
from jobreaper.schedulers.sight import Sight

COMMAND_PATIENCE = 600.0
_PATIENCE = 30.0


class ClusterSite:
    def __init__(self, stored: State, policy: Policy) -> None:
        self._state = stored
        self._policy = policy
        # Nodes that are out must be resumed through the scheduler that drained them.
        chosen = stored.scheduler if stored.turns else policy.reboot.scheduler
        stored.scheduler = chosen or _only_scheduler()
        if stored.scheduler not in schedulers.offering("drain"):
            raise Failure(f"jobreaper cannot drain the nodes of {stored.scheduler}")
        self._adapter = schedulers.module(stored.scheduler, "drain")
        self._automatic = fanout.expand([policy.reboot.nodes]) if policy.reboot.nodes else None
        self.note: str = self._adapter.NOTE

    def now(self) -> float:
        return time.time()

    def save(self) -> None:
        state.save(self._state)

    def survey(self) -> Mapping[str, Sight]:
        return dict(self._adapter.survey())

    def drain(self, node: str, parts: Collection[str], sight: Sight) -> None:
        self._adapter.drain(node, parts, sight)

    def resume(self, node: str, parts: Collection[str], sight: Sight) -> None:
        self._adapter.resume(node, parts, sight)

    def is_automatic(self, node: str) -> bool:
        """Unless the policy names it, not this host: it is often the scheduler's own."""
        if self._automatic is None:
            return not network.is_among(proc.node_name(), [node])
        return network.is_among(node, self._automatic)

    def vitals(self, names: Collection[str]) -> Mapping[str, Vitals]:
        replies = nodes.ask_all(
            names, {"verb": "vitals"}, self._policy.ssh_timeout, _PATIENCE
        ).replies
        return {
            node: Vitals(*(reply[key] for key in Vitals._fields)) for node, reply in replies.items()
        }

    def run(self, names: Collection[str], command: str) -> Mapping[str, str]:
        request = {"verb": "command", "command": command, "patience": COMMAND_PATIENCE}
        return self._faults(dict.fromkeys(names, request), COMMAND_PATIENCE + _PATIENCE)

    def reboot(self, turns: Mapping[str, Turn]) -> Mapping[str, str]:
        order = {"verb": "reboot", "command": self._policy.reboot.command}
        requests = {
            node: {**order, "boot_id": t.boot_id, "turn": t.since} for node, t in turns.items()
        }
        return self._faults(requests, _PATIENCE)

    def _faults(self, requests: Mapping[str, dict[str, Any]], work: float) -> dict[str, str]:
        failed = nodes.ask(requests, self._policy.ssh_timeout, work).unreached
        return {node: failed.get(node, "") for node in requests}


def _only_scheduler() -> str:
    """The one that answers."""
    answering, faults = [], []
    for name in schedulers.offering("drain"):
        try:
            schedulers.module(name, "drain").survey()
            answering.append(name)
        except NotInstalled:
            continue
        except Failure as failure:
            faults.append(str(failure))
    if len(answering) > 1:
        raise Failure(f"{' and '.join(answering)} both answer: set reboot.scheduler in the policy")
    if not answering:
        raise Failure("; ".join(faults) or "none of qconf, pbsnodes and scontrol is on PATH")
    return answering[0]
