"""Decides which node goes next, and when it may take each step. A `Cluster` does the work."""

from __future__ import annotations

import binascii
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol

from jobreaper.config.policy import Reboot
from jobreaper.schedulers.base import NodeState
from jobreaper.state.reboots import (
    CHECKING,
    DRAINING,
    FAILED,
    HELD,
    REBOOTING,
    RESUMING,
    WAITING,
    State,
    Turn,
)

REQUESTED, UPTIME, STUCK = "requested", "uptime", "stuck"

# A node comes due at some point in the last so much of the greatest uptime.
_SPREAD = 0.15
# Only a request starts a node again so soon, so that no fault can loop.
_REST = 86400.0
_POLL_UPTIME = 3600.0
_POLL_STUCK = 600.0
_MOST_PASSES = 12
_UNLISTED = "the scheduler does not list it"
_UNREACHED = "it cannot be reached"


class Vitals(NamedTuple):
    boot_id: str
    uptime: float
    stuck: int


class Cluster(Protocol):
    """Each call that cannot tell raises, or leaves the node out of its answer."""

    note: str  # the mark of our drain, where the scheduler keeps one

    def now(self) -> float: ...
    def save(self) -> None: ...
    def node_states(self) -> Mapping[str, NodeState]: ...
    def drain(self, node: str, parts: Collection[str], node_state: NodeState) -> None: ...
    def resume(self, node: str, parts: Collection[str], node_state: NodeState) -> None: ...
    def note_failure(self, node: str, failure: str) -> None:
        """Puts it in our note, or with none takes it out. `node_states` still gives `note`."""

    def vitals(self, nodes: Collection[str]) -> Mapping[str, Vitals]: ...
    def is_automatic(self, node: str) -> bool: ...
    def run(self, nodes: Collection[str], command: str) -> Mapping[str, str]:
        """What went wrong on each node; empty where nothing did."""

    def reboot(self, turns: Mapping[str, Turn]) -> Mapping[str, str]:
        """As `run`. A node obeys only in the turn's boot, and only once."""


class RollingReboot:
    def __init__(
        self, state: State, policy: Reboot, cluster: Cluster, say: Callable[[str, str], None]
    ) -> None:
        self._state = state
        self._turns = state.turns
        self._policy = policy
        self._cluster = cluster
        self._say = say
        self._moved = False
        self._tried: set[tuple[str, str]] = set()

    def tick(self, passes: int = _MOST_PASSES) -> None:
        """Each pass first reads the nodes' states; if that fails, nothing further is done."""
        for _ in range(passes):
            by_node = self._cluster.node_states()
            self._moved = False
            self._follow_admins(by_node)
            self._resume(by_node)
            self._drain(by_node)  # before any ssh, while the nodes' notes are fresh
            self._note_failures(by_node)
            self._reboot(by_node)
            self._watch_busy(by_node)
            self._check()
            self._start(by_node)
            self._cluster.save()
            if not self._moved:
                return

    def resume_only(self) -> None:
        for _ in range(2):  # the second pass reads the state back
            self._resume(self._cluster.node_states())

    @property
    def is_halted(self) -> bool:
        return len(self._in(FAILED)) >= self._policy.max_failures

    def _in(self, *phases: str) -> list[str]:
        return [node for node, turn in self._turns.items() if turn.phase in phases]

    def _once(self, step: str, nodes: Collection[str]) -> list[str]:
        """Those for which this tick has not tried the step yet."""
        fresh = [node for node in nodes if (step, node) not in self._tried]
        self._tried.update((step, node) for node in fresh)
        return fresh

    def _move(self, node: str, phase: str, remark: str = "") -> None:
        turn = self._turns[node]
        turn.phase, turn.since, turn.remark = phase, self._cluster.now(), remark
        self._moved = True
        self._say(node, f"{phase}: {remark}" if remark else phase)

    def _finish(self, node: str, how: str) -> None:
        del self._turns[node]
        self._state.last_turn[node] = self._cluster.now()
        self._forget_stuck(node)
        self._moved = True
        self._say(node, how)

    def _forget_stuck(self, node: str) -> None:
        self._state.stuck = [each for each in self._state.stuck if each != node]

    def _note_missing(self, node: str, remark: str) -> None:
        """A node that is out and cannot be found would hold its place for ever."""
        turn = self._turns[node]
        if turn.remark != remark:
            turn.remark, turn.missed_since = remark, self._cluster.now()
        if (
            turn.phase != WAITING
            and self._cluster.now() - turn.missed_since > self._policy.return_within
        ):
            self._move(node, FAILED, remark)

    def _follow_admins(self, by_node: Mapping[str, NodeState]) -> None:
        for node, turn in list(self._turns.items()):
            node_state = by_node.get(node)
            if node_state and turn.remark == _UNLISTED and turn.phase != FAILED:
                turn.remark = ""
            if node_state is None:
                if turn.phase != FAILED:
                    self._note_missing(node, _UNLISTED)
            elif not turn.confirmed or turn.phase in (REBOOTING, CHECKING):
                continue
            elif node_state.closed.isdisjoint(turn.closed) and turn.phase == FAILED:
                self._move(node, RESUMING, "an admin has resumed it")
            elif turn.phase == FAILED:
                continue
            elif node_state.note != turn.note and not node_state.closed.isdisjoint(turn.closed):
                self._finish(node, "left drained: an admin has put her own note on it")
            elif turn.phase != RESUMING and not node_state.closed >= node_state.parts.intersection(
                turn.closed
            ):
                self._move(node, RESUMING, "an admin has resumed it, so it is not rebooted")

    def _resume(self, by_node: Mapping[str, NodeState]) -> None:
        for node in filter(by_node.__contains__, self._in(RESUMING)):
            turn, node_state = self._turns[node], by_node[node]
            still_closed = node_state.closed.intersection(turn.closed)
            has_our_note = bool(node_state.note) and node_state.note == self._cluster.note
            if still_closed and node_state.note != turn.note:
                self._finish(node, "left drained: an admin has put her own note on it")
            elif not still_closed and not has_our_note:
                self._finish(node, "resumed")
            elif self._once("resume", [node]):
                self._cluster.resume(node, still_closed, node_state)
                self._moved = True

    def _drain(self, by_node: Mapping[str, NodeState]) -> None:
        for node in filter(by_node.__contains__, self._in(DRAINING, HELD)):
            turn, node_state = self._turns[node], by_node[node]
            if still_open := node_state.parts - node_state.closed:
                if not self._once("drain", [node]):
                    turn.remark = "the scheduler does not show it drained"
                    continue
                turn.closed = sorted(still_open.union(turn.closed))
                turn.note, turn.confirmed = node_state.note or self._cluster.note, False
                self._cluster.save()
                self._cluster.drain(node, still_open, node_state)
                self._moved = True
            elif not turn.closed and turn.reason == REQUESTED:
                self._move(node, WAITING, "an admin has drained it")
            elif not turn.closed:
                self._finish(node, "left alone: an admin has drained it")
            elif not turn.confirmed:
                turn.confirmed = self._moved = True

    def _watch_busy(self, by_node: Mapping[str, NodeState]) -> None:
        """A scheduler may go on listing a dead node's jobs for ever."""
        draining = (n for n in self._in(DRAINING) if n in by_node and self._turns[n].confirmed)
        busy = self._once("watch", [node for node in draining if by_node[node].jobs])
        vitals = self._cluster.vitals(busy) if busy else {}
        for node in busy:
            if node in vitals:
                self._turns[node].remark = f"{by_node[node].jobs} still running"
            else:
                self._note_missing(node, "it has jobs listed, but cannot be reached")

    def _note_failures(self, by_node: Mapping[str, NodeState]) -> None:
        """Admins look at the scheduler's list of nodes first. Their own notes stay."""
        for node in filter(by_node.__contains__, self._in(FAILED, DRAINING)):
            turn, node_state = self._turns[node], by_node[node]
            if node_state.closed and node_state.note and node_state.note == self._cluster.note:
                self._cluster.note_failure(node, turn.remark if turn.phase == FAILED else "")

    def _is_empty(self, node: str, by_node: Mapping[str, NodeState]) -> bool:
        turn, node_state = self._turns[node], by_node.get(node)
        is_ours = turn.confirmed and node_state is not None and node_state.note == turn.note
        return bool(
            is_ours and node_state and node_state.closed >= node_state.parts and not node_state.jobs
        )

    def _reboot(self, by_node: Mapping[str, NodeState]) -> None:
        if not self._policy.command or self.is_halted:
            return
        # First those whose state was just read: a clean-up may take minutes.
        unsent = [
            n for n in self._in(REBOOTING) if not self._turns[n].sent and self._is_empty(n, by_node)
        ]
        if unsent := self._once("reboot", unsent):
            for node, fault in self._cluster.reboot(
                {node: self._turns[node] for node in unsent}
            ).items():
                turn = self._turns[node]
                turn.sent, turn.remark = not fault, fault
                # `return_within` counts from here. Until now `since` has named the order.
                if turn.sent:
                    turn.since = self._cluster.now()
        empty = self._once("prepare", [n for n in self._in(DRAINING) if self._is_empty(n, by_node)])
        vitals = self._cluster.vitals(empty) if empty else {}
        for node in set(empty) - vitals.keys():
            self._note_missing(node, "it is empty, but cannot be reached")
        ready = [node for node in empty if node in vitals]
        faults = (
            self._cluster.run(ready, self._policy.cleanup) if ready and self._policy.cleanup else {}
        )
        for node in ready:
            self._turns[node].boot_id = vitals[node].boot_id
            if faults.get(node):
                self._move(node, FAILED, f"its clean-up failed: {faults[node]}")
            else:
                self._move(node, REBOOTING)

    def _check(self) -> None:
        # A node that takes its order during this tick is asked once more after that.
        away = self._in(REBOOTING, HELD)
        away = [n for n in away if self._once("look" if self._turns[n].sent else "glance", [n])]
        vitals = self._cluster.vitals(away) if away else {}
        for node in away:
            turn = self._turns[node]
            if turn.phase == HELD:
                if node in vitals and not vitals[node].stuck:
                    self._move(node, RESUMING, "nothing is stuck any longer")
            elif node in vitals and vitals[node].boot_id != turn.boot_id:
                self._note_boot(node, vitals[node])
                self._move(node, CHECKING)
            elif node in vitals and self.is_halted and not turn.sent:
                self._move(node, DRAINING, "no node is rebooted while so many have failed")
            elif self._cluster.now() - turn.since > self._policy.return_within:
                late = "it kept its boot id" if node in vitals else "it did not come back"
                self._move(node, FAILED, f"{late}; {turn.remark}".removesuffix("; "))
        back = self._once("check", self._in(CHECKING))
        command = self._policy.health_check
        faults = self._cluster.run(back, command) if back and command else {}
        for node in back:
            turn = self._turns[node]
            if not faults.get(node):
                self._move(node, RESUMING)
            elif self._cluster.now() - turn.since > self._policy.healthy_within:
                self._move(node, FAILED, f"its health check still fails: {faults[node]}")
            else:
                turn.remark = f"its health check fails: {faults[node]}"

    def _start(self, by_node: Mapping[str, NodeState]) -> None:
        self._poll(by_node)
        room = self._policy.max_out - (len(self._turns) - len(self._in(WAITING)))
        if room <= 0 or self.is_halted:
            return
        wanted = {**self._due(), **dict.fromkeys(self._in(WAITING), REQUESTED)}
        able = [
            node
            for node in wanted
            if ("start", node) not in self._tried and self._may_start(node, by_node)
        ]
        able.sort(key=lambda node: self._rank(node, wanted[node], by_node[node]))
        if not (chosen := self._once("start", able[:room])):
            return
        # What was noted of a node may be old, and one that cannot be reached cannot be rebooted.
        vitals = self._cluster.vitals(chosen)
        self._moved = True
        for node in chosen:
            if node not in vitals:
                self._put_last(node)
                continue
            self._note_boot(node, vitals[node])
            reason = wanted[node]
            if {UPTIME: self._is_old(node), STUCK: vitals[node].stuck}.get(reason, True):
                holds = reason == STUCK and self._policy.stuck == "drain"
                self._turns[node] = Turn(reason, WAITING, self._cluster.now())
                self._move(node, HELD if holds else DRAINING, reason)

    def _put_last(self, node: str) -> None:
        """A dead node is idle and old, so it would otherwise be chosen at every tick."""
        self._state.boots.pop(node, None)  # until a poll finds it again
        self._forget_stuck(node)
        if node in self._turns:
            self._turns[node].remark = _UNREACHED

    def _may_start(self, node: str, by_node: Mapping[str, NodeState]) -> bool:
        node_state = by_node.get(node)
        if node_state and node_state.closed >= node_state.parts and node in self._turns:
            self._turns[node].remark = (
                "an admin has drained it" if node_state.parts else "it has no queue"
            )
        return bool(node_state and not node_state.closed >= node_state.parts)

    def _rank(
        self, node: str, reason: str, node_state: NodeState
    ) -> tuple[bool, bool, bool, float]:
        """Idle nodes first, as they cost nothing to drain; but no busy one waits for ever."""
        booted = self._state.boots.get(node, ("", self._cluster.now()))[1]
        is_overdue = 0 < self._policy.max_uptime < self._cluster.now() - booted
        was_unreached = node in self._turns and self._turns[node].remark == _UNREACHED
        return (was_unreached, reason == UPTIME, bool(node_state.jobs) and not is_overdue, booted)

    def _due(self) -> dict[str, str]:
        policy, now = self._policy, self._cluster.now()
        due = {node: UPTIME for node in self._state.boots if policy.command and self._is_old(node)}
        if policy.stuck == "drain" or (policy.stuck == "reboot" and policy.command):
            due.update(dict.fromkeys(self._state.stuck, STUCK))
        rest = min(_REST, policy.max_uptime / 2 or _REST)
        return {
            node: reason
            for node, reason in due.items()
            if node not in self._turns
            and self._cluster.is_automatic(node)
            and now - self._state.last_turn.get(node, -rest) >= rest
        }

    def _is_old(self, node: str) -> bool:
        boot_id, booted = self._state.boots[node]
        uptime, greatest = self._cluster.now() - booted, self._policy.max_uptime
        if not greatest or uptime < greatest * (1 - _SPREAD):
            return False
        lot = binascii.crc32(f"{boot_id} {node}".encode()) * 2654435761 % (1 << 32) / (1 << 32)
        return uptime >= greatest * (1 - _SPREAD * lot)

    def _poll(self, by_node: Mapping[str, NodeState]) -> None:
        """All nodes are asked now and then, not at every tick."""
        policy, now = self._policy, self._cluster.now()
        minds_stuck = policy.stuck != "ignore"
        interval = _POLL_STUCK if minds_stuck else _POLL_UPTIME
        if (
            not (minds_stuck or (policy.max_uptime and policy.command))
            or 0 <= now - self._state.polled < interval
        ):
            return
        vitals = self._cluster.vitals(list(filter(self._cluster.is_automatic, by_node)))
        for node, each in vitals.items():
            self._note_boot(node, each)
        self._state.stuck = [node for node, each in vitals.items() if each.stuck]
        self._state.polled = now

    def _note_boot(self, node: str, vitals: Vitals) -> None:
        self._state.boots[node] = (vitals.boot_id, self._cluster.now() - vitals.uptime)
