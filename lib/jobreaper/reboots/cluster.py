"""The cluster that `rolling.py` works on: its scheduler's adapter, and root's ssh to its nodes."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from jobreaper.cluster import Answerer, calls
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import network, proc
from jobreaper.light_typing import Any
from jobreaper.reboots import on_node
from jobreaper.reboots.rolling import Vitals
from jobreaper.schedulers import base
from jobreaper.schedulers.base import NodeState
from jobreaper.schedulers.commands import NotInstalled
from jobreaper.state import reboots
from jobreaper.state.reboots import State, Turn

COMMAND_PATIENCE = 600.0
_PATIENCE = 30.0
_FAILED_NOTE = "jobreaper: failed: "
_LONGEST_NOTE = 200  # Torque refuses one of over 256 characters


class RealCluster:
    def __init__(self, stored: State, policy: Policy) -> None:
        self._state = stored
        self._policy = policy
        # Nodes that are out must be resumed through the scheduler that drained them.
        chosen = stored.scheduler if stored.turns else policy.reboot.scheduler
        stored.scheduler = chosen or _only_scheduler()
        if stored.scheduler not in _drains():
            raise Failure(f"jobreaper cannot drain the nodes of {stored.scheduler}")
        self._adapter = _drains()[stored.scheduler]
        self._automatic = calls.expand([policy.reboot.nodes]) if policy.reboot.nodes else None
        self.note: str = self._adapter.NOTE
        self._noted_as_failed: set[str] = set()

    def now(self) -> float:
        return time.time()

    def save(self) -> None:
        reboots.save(self._state)

    def node_states(self) -> Mapping[str, NodeState]:
        by_node = self._adapter.node_states()
        self._noted_as_failed = {
            node for node, each in by_node.items() if each.note.startswith(_FAILED_NOTE)
        }
        return {
            node: each._replace(note=self.note) if node in self._noted_as_failed else each
            for node, each in by_node.items()
        }

    def drain(self, node: str, parts: Collection[str], node_state: NodeState) -> None:
        self._adapter.drain(node, parts, node_state)

    def resume(self, node: str, parts: Collection[str], node_state: NodeState) -> None:
        self._adapter.resume(node, parts, node_state)

    def note_failure(self, node: str, failure: str) -> None:
        if bool(failure) == (node in self._noted_as_failed):
            return
        # A command's output is part of it, and a scheduler's files quote nothing.
        plain = re.sub(r"[^A-Za-z0-9.,:;/_()-]+", " ", failure).strip()
        note = f"{_FAILED_NOTE}{plain}"[:_LONGEST_NOTE] if failure else self.note
        with suppress(Failure):  # it must not hold up the other nodes; the next tick tries again
            self._adapter.set_note(node, note)

    def is_automatic(self, node: str) -> bool:
        """Unless the policy names it, not this host: it is often the scheduler's own."""
        if self._automatic is None:
            return not network.is_among(proc.node_name(), [node])
        return network.is_among(node, self._automatic)

    def vitals(self, names: Collection[str]) -> Mapping[str, Vitals]:
        replies = calls.ask_all(
            names, {"verb": "vitals"}, on_node.vitals, self._policy.ssh_timeout, _PATIENCE
        ).replies
        return {
            node: Vitals(*(reply[key] for key in Vitals._fields)) for node, reply in replies.items()
        }

    def run(self, names: Collection[str], command: str) -> Mapping[str, str]:
        request = {"verb": "command", "command": command, "patience": COMMAND_PATIENCE}
        return self._faults(
            dict.fromkeys(names, request), on_node.run_command, COMMAND_PATIENCE + _PATIENCE
        )

    def reboot(self, turns: Mapping[str, Turn]) -> Mapping[str, str]:
        order = {"verb": "reboot", "command": self._policy.reboot.command}
        requests = {
            node: {**order, "boot_id": t.boot_id, "turn": t.since} for node, t in turns.items()
        }
        return self._faults(requests, on_node.reboot, _PATIENCE)

    def _faults(
        self, requests: Mapping[str, dict[str, Any]], here: Answerer, work: float
    ) -> dict[str, str]:
        failed = calls.ask(requests, here, self._policy.ssh_timeout, work).unreached
        return {node: failed.get(node, "") for node in requests}


def _drains() -> dict[str, base.Drain]:
    return {each.name: drain for each in base.every() if (drain := each.drain())}


def _only_scheduler() -> str:
    """The one that answers."""
    answering, faults = [], []
    for name, drain in _drains().items():
        try:
            drain.node_states()
            answering.append(name)
        except NotInstalled:
            continue
        except Failure as failure:
            faults.append(str(failure))
    if len(answering) > 1:
        raise Failure(f"{' and '.join(answering)} both answer: set reboot.scheduler in the policy")
    if not answering:
        *programs, last = (base.REGISTERED[name].program for name in _drains())
        raise Failure("; ".join(faults) or f"none of {', '.join(programs)} and {last} is on PATH")
    return answering[0]
