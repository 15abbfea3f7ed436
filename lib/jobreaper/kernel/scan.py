"""One pass over /proc, which a process cannot dodge by forking and exiting meanwhile."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping

from jobreaper.kernel import births, cgroup, proc
from jobreaper.model import Process, ProcessId

_CHASE_ROUNDS = 20
_LONGEST_CHASE = 2000
# A pid is handed out a moment before its process shows in /proc.
_FORKS_IN_FLIGHT = 64
# So many of a cgroup's members are read in full, however many it has.
_NO_CROWD = 100
_last_pass: list[list[Process]] = []


def processes(
    uids: Collection[int] | None = None,
    since: int = 0,
    cgroups: Collection[str] = (),
    on_found: Callable[[Process], None] = lambda process: None,
    *,
    earliest: float = 0.0,
    known: Mapping[ProcessId, Process] | None = None,
    crowded: Iterable[str] = (),
    is_anothers: Callable[[str], bool] = lambda path: False,
    is_enough: Callable[[str], bool] = lambda path: False,
) -> list[Process]:
    """All that live in `cgroups`, and those of `uids` that started at `since` or later.

    `on_found` can read more of each at once: after the pass a short-lived one is gone.
    The rest saves reading. Those dated before `earliest` are passed over, and the
    evidence of `known` processes is kept. Of a crowd in one of the `crowded` cgroups no tags are
    read, nor is `on_found` told. Once one process is met in a cgroup that `is_anothers`, those in
    its like are passed over; after one that `is_enough`, they are read briefly.
    """
    found = [process for path in crowded for process in _crowd_in(path)]
    seen = {process.pid for process in found}
    met: set[str] = set()

    def meet(path: str) -> None:
        met.add(path)
        if is_anothers(path):
            for each in filter(is_anothers, _with_siblings(path)):
                met.add(each)
                seen.update(cgroup.direct_members(each))
        elif is_enough(path):
            for each in filter(is_enough, _with_siblings(path)):
                met.add(each)
                pids = [pid for pid in cgroup.direct_members(each) if pid not in seen]
                brief = [process for pid in pids if (process := proc.brief(pid, each))]
                seen.update(process.pid for process in brief)
                found.extend([p for p in brief if p.start >= since and p.alive])

    def take(pids: Iterable[int], uids: Collection[int] | None, since: int) -> None:
        for pid in pids:
            if pid in seen or (uids is not None and not _may_be_wanted(pid, uids, earliest)):
                continue
            if process := proc.basics(pid):
                seen.add(pid)
                if process.start >= since and process.alive and (whole := complete(process)):
                    found.append(whole)

    def complete(process: Process) -> Process | None:
        if former := known and known.get(process.id):
            return proc.with_evidence_of(process, former)
        if whole := proc.with_evidence(process):
            on_found(whole)
            if whole.cgroup not in met:
                meet(whole.cgroup)
        return whole

    cursor = births.last_pid()
    pids: Iterable[int] = all_pids()
    members: set[int] = set()
    for _ in range(_CHASE_ROUNDS):
        joined = {pid for path in cgroups for pid in cgroup.members(path)} - members
        members |= joined
        seen -= joined.difference(process.pid for process in found)
        take(sorted(joined), None, 0)
        take(pids, uids, since)
        newest = births.last_pid()
        if newest == cursor and not joined and isinstance(pids, range):
            break
        if 0 <= newest - cursor <= _LONGEST_CHASE:
            pids = range(max(1, cursor - _FORKS_IN_FLIGHT), newest + 1)
        else:
            pids = all_pids()
        cursor = newest
    return found


def afresh(is_enough: Callable[[str], bool] = lambda path: False) -> list[Process]:
    """Every process. This is the pass that `once` gives from now on."""
    _last_pass[:] = [processes(is_enough=is_enough)]
    return _last_pass[0]


def once() -> list[Process]:
    """Every process. However many ask, a command makes this pass once."""
    return _last_pass[0] if _last_pass else afresh()


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _crowd_in(path: str) -> list[Process]:
    read = [proc.member(pid, path) for pid in cgroup.direct_members(path)[_NO_CROWD:]]
    # Listed again, as a pid may have gone to a stranger between the first list and its reading.
    members = set(cgroup.direct_members(path)) if read else set()
    return [process for process in read if process and process.pid in members and process.alive]


def _with_siblings(path: str) -> list[str]:
    return cgroup.children_of(path.rpartition("/")[0] or "/")


def _may_be_wanted(pid: int, uids: Collection[int], earliest: float) -> bool:
    try:
        folder = os.stat(f"/proc/{pid}")
    except OSError:
        return False
    return folder.st_uid in uids and folder.st_ctime >= earliest
