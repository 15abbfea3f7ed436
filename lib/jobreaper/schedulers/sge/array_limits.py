"""Which task of an array has passed a limit.

Open Cluster Scheduler's execd logs all limits but the wallclock's with only the job's number. It
then signals the task at once, and our wrapper notes when.
"""

from __future__ import annotations

import re
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.model import Event
from jobreaper.schedulers.sge.log_times import log_time
from jobreaper.spool import causes
from jobreaper.spool.entries import log_order

_LIMIT = r'\|job \d+ exceeds \w+ \w+ limit "(?P<limit>\w+)".* - sending SIG(?P<signal>\w+)$'
_SIGNAL_DELAY = 3.0  # seconds from such a line to the wrapper's note of the signal
_ROUNDING = 0.001  # of a record's times


def are_logged(lines: list[str]) -> bool:
    return any(re.search(_LIMIT, line) for line in lines)


def signals_of_execd(record: str) -> dict[str, float]:
    """When each came, by the record at that path: the first KILL, and the last of each warning."""
    from jobreaper.spool import reading  # few jobs come this far

    times: dict[str, float] = {}
    with suppress(OSError, Failure):
        for event in reading.read(record).of_kind("received") if record else ():
            if event.get("from_scheduler") and "part" not in event and "KILL" not in times:
                times[event["means"]] = event["time"] + _ROUNDING
    return times


def without_other_tasks(lines: list[str], signals: dict[str, float]) -> list[str]:
    """A limit is this task's only if the signal that its line names came next."""
    limits = [found for line in lines if (found := re.search(_LIMIT, line))]
    of_others = {found.string for found in limits}
    for meant, received in signals.items():
        fitting = {
            found["limit"]: found.string
            for found in limits
            if found["signal"] == meant and 0 <= received - log_time(found.string) < _SIGNAL_DELAY
        }
        if len(fitting) == 1:  # or else tasks have passed different limits at once
            of_others.difference_update(fitting.values())
    return [line for line in lines if line not in of_others]


def order_of_unknown_cause() -> Event:
    return log_order(
        causes.UNKNOWN,
        "The execd had it killed. Its messages tell of a limit that a task of this array had"
        " passed, but not of which.",
        "In qacct, `deleted_by` names the execd for a limit, and a person for qdel.",
        by_server=True,
    )
