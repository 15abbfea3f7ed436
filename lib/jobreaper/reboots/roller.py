"""The decisions: which node goes next, and when it may take each step. All else is the `Site`'s."""

from __future__ import annotations

import binascii
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol

from jobreaper.policy import Reboot
from jobreaper.reboots.state import (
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
from jobreaper.schedulers.sight import Sight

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


class Site(Protocol):
    """Each call that cannot tell raises, or leaves the node out of its answer."""

    note: str  # the mark of our drain, where the scheduler keeps one

    def now(self) -> float: ...
    def save(self) -> None: ...
    def survey(self) -> Mapping[str, Sight]: ...
    def drain(self, node: str, parts: Collection[str], sight: Sight) -> None: ...
    def resume(self, node: str, parts: Collection[str], sight: Sight) -> None: ...
    def vitals(self, nodes: Collection[str]) -> Mapping[str, Vitals]: ...
    def is_automatic(self, node: str) -> bool: ...
    def run(self, nodes: Collection[str], command: str) -> Mapping[str, str]:
        """What went wrong on each node; empty where nothing did."""

    def reboot(self, turns: Mapping[str, Turn]) -> Mapping[str, str]:
        """As `run`. A node obeys only in the turn's boot, and only once."""


class Roller:
    def __init__(
        self, state: State, policy: Reboot, site: Site, say: Callable[[str, str], None]
    ) -> None:
        self._state = state
        self._turns = state.turns
        self._policy = policy
        self._site = site
        self._say = say
        self._moved = False
        self._tried: set[tuple[str, str]] = set()

    def tick(self, passes: int = _MOST_PASSES) -> None:
        """Each pass begins with a fresh survey; if that fails, nothing further is done."""
        for _ in range(passes):
            sights = self._site.survey()
            self._moved = False
            self._heed_admins(sights)
            self._resume(sights)
            self._drain(sights)  # before any ssh, while the survey's notes are fresh
            self._reboot(sights)
            self._check()
            self._start(sights)
            self._site.save()
            if not self._moved:
                return

    def resume_only(self) -> None:
        for _ in range(2):  # the second survey reads the state back
            self._resume(self._site.survey())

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
        turn.phase, turn.since, turn.remark = phase, self._site.now(), remark
        self._moved = True
        self._say(node, f"{phase}: {remark}" if remark else phase)

    def _finish(self, node: str, how: str) -> None:
        del self._turns[node]
        self._state.last_turn[node] = self._site.now()
        self._forget_stuck(node)
        self._moved = True
        self._say(node, how)

    def _forget_stuck(self, node: str) -> None:
        self._state.stuck = [each for each in self._state.stuck if each != node]

    def _miss(self, node: str, remark: str) -> None:
        """A node that is out and cannot be found would hold its place for ever."""
        turn = self._turns[node]
        if turn.remark != remark:
            turn.remark, turn.missed_since = remark, self._site.now()
        if (
            turn.phase != WAITING
            and self._site.now() - turn.missed_since > self._policy.return_within
        ):
            self._move(node, FAILED, remark)

    def _heed_admins(self, sights: Mapping[str, Sight]) -> None:
        for node, turn in list(self._turns.items()):
            sight = sights.get(node)
            if sight and turn.remark == _UNLISTED and turn.phase != FAILED:
                turn.remark = ""
            if sight is None:
                if turn.phase != FAILED:
                    self._miss(node, _UNLISTED)
            elif not turn.confirmed or turn.phase in (REBOOTING, CHECKING):
                continue
            elif sight.closed.isdisjoint(turn.closed) and turn.phase == FAILED:
                self._move(node, RESUMING, "an admin has resumed it")
            elif turn.phase == FAILED:
                continue
            elif sight.note != turn.note and not sight.closed.isdisjoint(turn.closed):
                self._finish(node, "left drained: an admin has put her own note on it")
            elif turn.phase != RESUMING and not sight.closed >= sight.parts.intersection(
                turn.closed
            ):
                self._move(node, RESUMING, "an admin has resumed it, so it is not rebooted")

    def _resume(self, sights: Mapping[str, Sight]) -> None:
        for node in filter(sights.__contains__, self._in(RESUMING)):
            turn, sight = self._turns[node], sights[node]
            still_closed = sight.closed.intersection(turn.closed)
            has_our_note = bool(sight.note) and sight.note == self._site.note
            if still_closed and sight.note != turn.note:
                self._finish(node, "left drained: an admin has put her own note on it")
            elif not still_closed and not has_our_note:
                self._finish(node, "resumed")
            elif self._once("resume", [node]):
                self._site.resume(node, still_closed, sight)
                self._moved = True

    def _drain(self, sights: Mapping[str, Sight]) -> None:
        for node in filter(sights.__contains__, self._in(DRAINING, HELD)):
            turn, sight = self._turns[node], sights[node]
            if still_open := sight.parts - sight.closed:
                if not self._once("drain", [node]):
                    turn.remark = "the scheduler does not show it drained"
                    continue
                turn.closed = sorted(still_open.union(turn.closed))
                turn.note, turn.confirmed = sight.note or self._site.note, False
                self._site.save()
                self._site.drain(node, still_open, sight)
                self._moved = True
            elif not turn.closed and turn.reason == REQUESTED:
                self._move(node, WAITING, "an admin has drained it")
            elif not turn.closed:
                self._finish(node, "left alone: an admin has drained it")
            elif not turn.confirmed:
                turn.confirmed = self._moved = True
            elif turn.phase == DRAINING and sight.jobs:
                turn.remark = f"{sight.jobs} still running"

    def _is_empty(self, node: str, sights: Mapping[str, Sight]) -> bool:
        turn, sight = self._turns[node], sights.get(node)
        is_ours = turn.confirmed and sight is not None and sight.note == turn.note
        return bool(is_ours and sight and sight.closed >= sight.parts and not sight.jobs)

    def _reboot(self, sights: Mapping[str, Sight]) -> None:
        if not self._policy.command or self.is_halted:
            return
        # First those whose survey is freshest: a clean-up may take minutes.
        unsent = [
            n for n in self._in(REBOOTING) if not self._turns[n].sent and self._is_empty(n, sights)
        ]
        if unsent := self._once("reboot", unsent):
            for node, fault in self._site.reboot(
                {node: self._turns[node] for node in unsent}
            ).items():
                self._turns[node].sent, self._turns[node].remark = not fault, fault
        empty = self._once("prepare", [n for n in self._in(DRAINING) if self._is_empty(n, sights)])
        vitals = self._site.vitals(empty) if empty else {}
        for node in set(empty) - vitals.keys():
            self._miss(node, "it is empty, but cannot be reached")
        ready = [node for node in empty if node in vitals]
        faults = (
            self._site.run(ready, self._policy.cleanup) if ready and self._policy.cleanup else {}
        )
        for node in ready:
            self._turns[node].boot_id = vitals[node].boot_id
            if faults.get(node):
                self._move(node, FAILED, f"its clean-up failed: {faults[node]}")
            else:
                self._move(node, REBOOTING)

    def _check(self) -> None:
        # One that has just been told is looked at too, after that.
        away = self._in(REBOOTING, HELD)
        away = [n for n in away if self._once("look" if self._turns[n].sent else "glance", [n])]
        vitals = self._site.vitals(away) if away else {}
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
            elif self._site.now() - turn.since > self._policy.return_within:
                late = "it kept its boot id" if node in vitals else "it did not come back"
                self._move(node, FAILED, f"{late}; {turn.remark}".removesuffix("; "))
        back = self._once("check", self._in(CHECKING))
        command = self._policy.health_check
        faults = self._site.run(back, command) if back and command else {}
        for node in back:
            turn = self._turns[node]
            if not faults.get(node):
                self._move(node, RESUMING)
            elif self._site.now() - turn.since > self._policy.healthy_within:
                self._move(node, FAILED, f"its health check still fails: {faults[node]}")
            else:
                turn.remark = f"its health check fails: {faults[node]}"

    def _start(self, sights: Mapping[str, Sight]) -> None:
        self._poll(sights)
        room = self._policy.max_out - (len(self._turns) - len(self._in(WAITING)))
        if room <= 0 or self.is_halted:
            return
        wanted = {**self._due(), **dict.fromkeys(self._in(WAITING), REQUESTED)}
        able = [
            node
            for node in wanted
            if ("start", node) not in self._tried and self._may_start(node, sights)
        ]
        able.sort(key=lambda node: self._rank(node, wanted[node], sights[node]))
        if not (chosen := self._once("start", able[:room])):
            return
        # What was noted of a node may be old, and one that cannot be reached cannot be rebooted.
        vitals = self._site.vitals(chosen)
        self._moved = True
        for node in chosen:
            if node not in vitals:
                self._put_last(node)
                continue
            self._note_boot(node, vitals[node])
            reason = wanted[node]
            if {UPTIME: self._is_old(node), STUCK: vitals[node].stuck}.get(reason, True):
                holds = reason == STUCK and self._policy.stuck == "drain"
                self._turns[node] = Turn(reason, WAITING, self._site.now())
                self._move(node, HELD if holds else DRAINING, reason)

    def _put_last(self, node: str) -> None:
        """Or dead nodes, being idle and old, would use up every tick's tries."""
        self._state.boots.pop(node, None)  # until a poll finds it again
        self._forget_stuck(node)
        if node in self._turns:
            self._turns[node].remark = _UNREACHED

    def _may_start(self, node: str, sights: Mapping[str, Sight]) -> bool:
        sight = sights.get(node)
        if sight and sight.closed >= sight.parts and node in self._turns:
            self._turns[node].remark = (
                "an admin has drained it" if sight.parts else "it has no queue"
            )
        return bool(sight and not sight.closed >= sight.parts)

    def _rank(self, node: str, reason: str, sight: Sight) -> tuple[bool, bool, bool, float]:
        """Idle nodes first, as they cost nothing to drain; but no busy one waits for ever."""
        booted = self._state.boots.get(node, ("", self._site.now()))[1]
        is_overdue = 0 < self._policy.max_uptime < self._site.now() - booted
        was_unreached = node in self._turns and self._turns[node].remark == _UNREACHED
        return (was_unreached, reason == UPTIME, bool(sight.jobs) and not is_overdue, booted)

    def _due(self) -> dict[str, str]:
        policy, now = self._policy, self._site.now()
        due = {node: UPTIME for node in self._state.boots if policy.command and self._is_old(node)}
        if policy.stuck == "drain" or (policy.stuck == "reboot" and policy.command):
            due.update(dict.fromkeys(self._state.stuck, STUCK))
        rest = min(_REST, policy.max_uptime / 2 or _REST)
        return {
            node: reason
            for node, reason in due.items()
            if node not in self._turns
            and self._site.is_automatic(node)
            and now - self._state.last_turn.get(node, -rest) >= rest
        }

    def _is_old(self, node: str) -> bool:
        boot_id, booted = self._state.boots[node]
        uptime, greatest = self._site.now() - booted, self._policy.max_uptime
        if not greatest or uptime < greatest * (1 - _SPREAD):
            return False
        lot = binascii.crc32(f"{boot_id} {node}".encode()) * 2654435761 % (1 << 32) / (1 << 32)
        return uptime >= greatest * (1 - _SPREAD * lot)

    def _poll(self, sights: Mapping[str, Sight]) -> None:
        """All nodes are asked now and then, not at every tick."""
        policy, now = self._policy, self._site.now()
        minds_stuck = policy.stuck != "ignore"
        interval = _POLL_STUCK if minds_stuck else _POLL_UPTIME
        if (
            not (minds_stuck or (policy.max_uptime and policy.command))
            or 0 <= now - self._state.polled < interval
        ):
            return
        vitals = self._site.vitals(list(filter(self._site.is_automatic, sights)))
        for node, each in vitals.items():
            self._note_boot(node, each)
        self._state.stuck = [node for node, each in vitals.items() if each.stuck]
        self._state.polled = now

    def _note_boot(self, node: str, vitals: Vitals) -> None:
        self._state.boots[node] = (vitals.boot_id, self._site.now() - vitals.uptime)
