"""Tell an old process by the `stat` of its folder in /proc, which is far cheaper than any read.

The kernel dates that folder when it is first looked up, so never before the process was born.
Pids tell nothing of the kind: forks that a cgroup refuses turn their ring, and are not counted.
"""

from __future__ import annotations

import time

from jobreaper.kernel import proc

_STEP = 0.1  # seconds by which the clock may have been set, or two readings of it lie apart
_MARGIN = 0.25  # for that, and for the coarse clocks of files and of ticks


def note() -> float:
    """The time of the boot by the wall clock, which moves only when that clock is set."""
    return time.clock_gettime(time.CLOCK_REALTIME) - proc.uptime()


def earliest_date(noted: float, since: int) -> float:
    """That a process born at the tick `since` or later can have. 0 if the clock has been set."""
    is_steady = abs(note() - noted) < _STEP
    return noted + since / proc.TICKS_PER_SECOND - _MARGIN if is_steady else 0.0


def last_pid() -> int:
    return int(proc.read_file("/proc/loadavg").split()[-1])
