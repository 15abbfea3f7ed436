"""`reboot request`, `cancel`, `tick` and `status`. One at a time may change the state."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import network
from jobreaper.light_typing import Any
from jobreaper.reboots.cluster import RealCluster
from jobreaper.reboots.rolling import REQUESTED, RollingReboot
from jobreaper.report import log
from jobreaper.state import job_files, reboots
from jobreaper.state.reboots import DRAINING, FAILED, HELD, RESUMING, WAITING, State, Turn

_PATIENCE = 60.0

Say = Callable[[str, str], None]


def request(names: Sequence[str], policy: Policy, say: Say, *, dry_run: bool) -> None:
    if not policy.reboot.command:
        raise UsageError("nothing is rebooted until the policy sets reboot.command")
    with _locked_state(dry_run) as stored:
        cluster = RealCluster(stored, policy)
        for node in _as_known(names, cluster.node_states(), "is not one of the scheduler's nodes"):
            turn = stored.turns.get(node)
            if turn and turn.phase not in (FAILED, HELD):
                say(node, f"already {turn.phase}")
            elif dry_run:
                say(node, "would be requested")
            else:
                _ask_for(stored, node, cluster.now())
                say(node, "requested")


def _ask_for(stored: State, node: str, now: float) -> None:
    if former := stored.turns.get(node):  # it is out already, by our own drain
        turn = Turn(REQUESTED, DRAINING, now, former.closed, former.confirmed, former.note)
        turn.has_failed = former.phase == FAILED
        stored.turns[node] = turn
    else:
        stored.turns[node] = Turn(REQUESTED, WAITING, now)


def cancel(names: Sequence[str], policy: Policy, say: Say, *, hold: bool, dry_run: bool) -> None:
    """With no names: all that have not been told to reboot. With `hold`, our drain stays."""
    with _locked_state(dry_run) as stored:
        early = [node for node, turn in stored.turns.items() if turn.phase in (WAITING, DRAINING)]
        chosen = _as_known(names, stored.turns, "has no reboot under way") if names else early
        cluster = RealCluster(stored, policy) if chosen else None
        for node in chosen:
            turn = stored.turns[node]
            is_unchecked = turn.has_failed and turn.phase == DRAINING
            resumes = turn.phase in (DRAINING, HELD, RESUMING) and not (hold or is_unchecked)
            what = (
                "cancelled"
                if resumes or not turn.closed
                else "cancelled, and left drained for you to resume"
            )
            say(node, f"would be {what}" if dry_run else what)
            if resumes:
                turn.phase = RESUMING
            elif cluster:
                del stored.turns[node]
                stored.last_turn[node] = cluster.now()
        if cluster and not dry_run:
            cluster.save()
            RollingReboot(stored, policy.reboot, cluster, say).resume_only()


def tick(policy: Policy, say: Say, *, dry_run: bool) -> None:
    def say_and_log(node: str, what: str) -> None:
        say(node, what)
        level = "warning" if what.startswith(FAILED) else "info"
        log.write(policy.log, level, "reboot", node=node, step=what)

    def say_would(node: str, what: str) -> None:
        say(node, f"would be {what}")

    wanted = policy.reboot
    with _locked_state(dry_run) as stored:
        if not (stored.turns or (wanted.command and wanted.max_uptime) or wanted.stuck != "ignore"):
            return
        if dry_run:
            RollingReboot(stored, wanted, _DryRun(stored, policy), say_would).tick(passes=1)
        else:
            RollingReboot(stored, wanted, RealCluster(stored, policy), say_and_log).tick()


def status(policy: Policy) -> dict[str, Any]:
    turns = reboots.load().turns
    failed = sum(turn.phase == FAILED for turn in turns.values())
    return {
        "halted": failed >= policy.reboot.max_failures,
        "failed": failed,
        "nodes": [
            {
                "node": node,
                "phase": turn.phase,
                "reason": turn.reason,
                "since": turn.since,
                "remark": turn.remark,
            }
            for node, turn in turns.items()
        ],
    }


class _DryRun(RealCluster):
    """Looks, but changes nothing."""

    def save(self) -> None:
        pass

    def drain(self, *arguments: Any) -> None:
        pass

    def resume(self, *arguments: Any) -> None:
        pass

    def note_failure(self, *arguments: Any) -> None:
        pass

    def _faults(self, *arguments: Any) -> dict[str, str]:
        return {}


def _as_known(names: Sequence[str], known: Collection[str], complaint: str) -> list[str]:
    """All of them, or none: a misspelt name must not leave half a request behind."""
    found = []
    for name in names:
        matches = (
            [name] if name in known else [node for node in known if network.is_among(name, [node])]
        )
        if len(matches) != 1:
            raise UsageError(f"{name} {complaint}; nothing was changed")
        found += matches
    return found


@contextmanager
def _locked_state(dry_run: bool) -> Iterator[State]:
    if os.geteuid() != 0:
        raise Failure("this needs root; `reboot status` does not")
    with job_files.claim(["reboots"], _PATIENCE) as claimed:
        if not claimed:
            raise Failure("a tick is still at work")
        stored = reboots.load()
        yield stored
        if not dry_run and (stored.turns or os.path.exists(reboots.PATH)):
            reboots.save(stored)
