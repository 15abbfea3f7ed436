"""One pass over /proc, which a process cannot dodge by forking and exiting meanwhile."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from functools import cache

from jobreaper.kernel import cgroup, proc
from jobreaper.model import Process

_CHASE_ROUNDS = 20
_LONGEST_CHASE = 2000
# A pid is handed out a moment before its process shows in /proc.
_FORKS_IN_FLIGHT = 64


def processes(
    uids: Collection[int] | None = None,
    since: int = 0,
    cgroups: Collection[str] = (),
    on_found: Callable[[Process], None] = lambda process: None,
) -> list[Process]:
    """All that live in `cgroups`, and those of `uids` that started at `since` or later.

    `on_found` can read more of each at once: after the pass a short-lived one is gone.
    """
    found: list[Process] = []
    seen: set[int] = set()

    def take(pids: Iterable[int], uids: Collection[int] | None, since: int) -> None:
        for pid in pids:
            if pid in seen:
                continue
            try:
                wanted = uids is None or os.stat(f"/proc/{pid}").st_uid in uids
            except OSError:
                continue
            process = proc.basics(pid) if wanted else None
            if process or not wanted:
                seen.add(pid)
            is_sought = process and process.start >= since and process.alive
            if process and is_sought and (whole := proc.with_evidence(process)):
                on_found(whole)
                found.append(whole)

    cursor = _last_pid()
    pids: Iterable[int] = all_pids()
    members: set[int] = set()
    for _ in range(_CHASE_ROUNDS):
        joined = {pid for path in cgroups for pid in cgroup.members(path)} - members
        members |= joined
        seen -= joined.difference(process.pid for process in found)
        take(sorted(joined), None, 0)
        take(pids, uids, since)
        newest = _last_pid()
        if newest == cursor and not joined and isinstance(pids, range):
            break
        if 0 <= newest - cursor <= _LONGEST_CHASE:
            pids = range(max(1, cursor - _FORKS_IN_FLIGHT), newest + 1)
        else:
            pids = all_pids()
        cursor = newest
    return found


@cache
def once() -> list[Process]:
    """Every process. However many ask, a command makes this pass once."""
    return processes()


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _last_pid() -> int:
    return int(proc.read_file("/proc/loadavg").split()[-1])
