"""What a job's leftovers use when they are found, for its record. Nothing here decides a signal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from jobreaper.kernel import children, clock, proc, resources
from jobreaper.light_typing import Any
from jobreaper.model import ENDED, Fate, Process, ProcessId, Verdict
from jobreaper.spool import entries

# The kernel counts CPU time in hundredths of a second, so this gives a rate to a tenth of a CPU.
_WINDOW = 0.1
_LEAST_TIME_TO_SPARE = 2.0  # before a scheduler's own KILL
_DEVICES_PATIENCE = 0.5


class Measures:
    """Make it before the first signal, and `within` so many seconds of the scheduler's KILL."""

    def __init__(self, left: Sequence[Verdict], devices: Sequence[str], within: float) -> None:
        has_time = within >= _LEAST_TIME_TO_SPARE
        self._rates = _rates([each.process for each in left if each.permit], may_wait=has_time)
        eldest = [each.process for each in left[-entries.MAX_LEFTOVERS :]]
        self._devices = _devices(eldest, devices, may_wait=has_time)

    def of(self, fate: Fate) -> dict[str, Any]:
        """More fields of its `leftover` event. What is not known is left out."""
        identity = fate.verdict.process.id
        fields: dict[str, Any] = {}
        if identity in self._devices:
            fields["devices"] = self._devices[identity]
        if fate.outcome == ENDED:
            if identity in self._rates:
                fields["cpu_rate"] = self._rates[identity]
        elif used := proc.cpu_used(identity):  # `sweep` counts on from here
            fields["children_cpu_seconds"] = used.of_children
        return fields

    def summed(self, fates: Sequence[Fate]) -> list[dict[str, Any]]:
        """For the leaks that a record has no room to list."""
        by_outcome = defaultdict(list)
        for fate in fates:
            by_outcome[fate.outcome].append(fate.verdict.process)
        sums = []
        for outcome, processes in by_outcome.items():
            rates = [self._rates[each.id] for each in processes if each.id in self._rates]
            sums.append(
                {
                    "fate": outcome,
                    "count": len(processes),
                    "rss_bytes": sum(each.rss_bytes for each in processes),
                    "cpu_rate": round(sum(rates), 2) if rates and outcome == ENDED else None,
                }
            )
        return sums


def _rates(processes: list[Process], *, may_wait: bool) -> dict[ProcessId, float]:
    """In CPUs. The first signal waits only for one that may be busy."""
    now = proc.now_ticks()
    rates = {
        each.id: each.cpu_seconds
        and round(each.cpu_seconds * proc.TICKS_PER_SECOND / max(1, now - each.start), 2)
        for each in processes
        if each.cpu_seconds < _WINDOW and not each.is_hidden
    }
    # Each of the rest has used a window's worth in its life, or more.
    others = [each for each in processes if each.cpu_seconds >= _WINDOW][: entries.MAX_LEFTOVERS]
    if not may_wait:
        return rates
    if all(map(_has_slept_since_look, others)):
        rates.update({each.id: 0.0 for each in others})
    else:
        before = _cpu_clocks([each.id for each in others])
        clock.sleep(_WINDOW)
        for identity, (used, read_at) in _cpu_clocks(list(before)).items():
            used_before, read_before = before[identity]
            rates[identity] = round((used - used_before) / (read_at - read_before), 2)
    return rates


def _has_slept_since_look(seen: Process) -> bool:
    """The state is only that of its first thread."""
    now = proc.current(seen.id) or seen
    is_asleep = "R" not in (seen.state, now.state) and now.threads == 1
    return is_asleep and now.cpu_seconds == seen.cpu_seconds


def _cpu_clocks(identities: list[ProcessId]) -> dict[ProcessId, tuple[float, float]]:
    """With the time of each reading, as a busy node reads slowly."""
    return {
        identity: (used.own + used.of_children, clock.now())
        for identity in identities
        if (used := proc.cpu_used(identity))
    }


def _devices(
    processes: list[Process], patterns: Sequence[str], *, may_wait: bool
) -> dict[ProcessId, list[str]]:
    if not processes or not resources.has_devices(patterns):
        return {each.id: [] for each in processes}
    if may_wait:
        with suppress(OSError):  # a process may have a million open files
            held = children.within(
                _DEVICES_PATIENCE, lambda: resources.devices(processes, patterns)
            )
            return {each.id: held.get(each.pid, []) for each in processes}
    return {}
