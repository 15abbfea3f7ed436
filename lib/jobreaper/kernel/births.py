"""Which pids can have been given out since some moment. The kernel gives them in a ring."""

from __future__ import annotations

import os
from collections.abc import Sequence

from jobreaper.kernel import proc

_RESERVED = 1000  # the ring's lowest pids are not given again, and counts are read a little late


def note(first: int = 0) -> tuple[int, ...]:
    """No process that matters may be older than `first`, by default the caller."""
    return (first or os.getpid(), _forks(), _load()[0])


def last_pid() -> int:
    return _load()[1]


def since(noted: Sequence[int], newest: int) -> list[range] | None:
    """None if the ring may have come full circle. Pids in use are passed over, and shorten it."""
    first, forks, threads = noted
    end = int(proc.read_file("/proc/sys/kernel/pid_max"))
    if 2 * (_forks() - forks) + threads + _RESERVED >= end:
        return None
    return (
        [range(first, newest + 1)] if first <= newest else [range(first, end), range(1, newest + 1)]
    )


def _forks() -> int:
    return int(proc.read_file("/proc/stat").partition(b"\nprocesses ")[2].partition(b"\n")[0])


def _load() -> tuple[int, int]:
    *_, threads, last = proc.read_file("/proc/loadavg").split()
    return int(threads.partition(b"/")[2]), int(last)
