"""The stages for orphans that `hidepid` keeps from their own user, such as a key agent.

No search finds them, but the subreaper that has adopted them still lists them as its children.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from jobreaper import units
from jobreaper.kernel import proc, signals
from jobreaper.model import ProcessId, Stage

_PAUSE = 0.02
_LEAST_KILL_WAIT = 0.5


def end_children(parent: ProcessId, stages: Sequence[Stage]) -> list[tuple[str, list[int]]]:
    """Gives each signal that was sent, and the pids that got it."""
    sent = []
    for stage in (each for each in stages if each.to == "all"):
        numbers = [units.signal_number(stage.signal)]
        if stage.signal not in ("STOP", "TSTP", "CONT", "KILL"):
            numbers.append(signal.SIGCONT)
        least = _LEAST_KILL_WAIT if stage.signal == "KILL" else 0.0
        deadline = time.monotonic() + max(stage.wait, least)
        reached: dict[int, bool] = {}
        while True:
            left = _hidden_children(parent)
            for pid in (each for each in left if each not in reached):
                reached[pid] = signals.send_if(pid, lambda p: p in _children(parent), numbers)
            if not any(map(reached.get, left)) or time.monotonic() >= deadline:
                break
            time.sleep(_PAUSE)
        if pids := [pid for pid, has_got_it in reached.items() if has_got_it]:
            sent.append((stage.signal, pids))
    return sent


def _hidden_children(parent: ProcessId) -> list[int]:
    return list(filter(proc.is_hidden, _children(parent)))


def _children(parent: ProcessId) -> list[int]:
    with suppress(OSError):
        pids = proc.children_of(parent.pid)
        return pids if proc.current(parent) else []
    return []
