"""One pass over /proc, which a process cannot dodge by forking and exiting meanwhile."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from jobreaper.kernel import cgroup, children, proc, signals
from jobreaper.light_typing import TypeVar
from jobreaper.model import Process, ProcessId, is_jobs_cgroup

Item = TypeVar("Item")

_EVERY_UID = range(1 << 32)
_CHASE_ROUNDS = 20
_LONGEST_CHASE = 2000
# A pid is handed out a moment before its process shows in /proc.
_FORKS_IN_FLIGHT = 64
_CROWD = 100  # a cgroup with more members than this
_READ_IN_FULL = 10  # of a crowd
_WORTH_A_CHILD = 500  # processes to read
_SAMPLED = 50
_PATIENCE = 5.0
_STEP = 0.1  # seconds by which the clock may have been set, or two readings of it lie apart
_MARGIN = 0.25  # for that, and for the coarse clocks of files and of ticks
_last_pass: list[list[Process]] = []


def processes(
    uids: Collection[int] | None = None,
    since: int = 0,
    cgroups: Collection[str] = (),
    on_found: Callable[[Process], None] = lambda process: None,
    *,
    more_uids: Sequence[range] = (),
    earliest: float = 0.0,
    known: Mapping[ProcessId, Process] | None = None,
    crowded: Iterable[str] = (),
    needs_groups: bool = True,
    is_anothers: Callable[[str], bool] = lambda path: False,
    read_first: Callable[[Sequence[int]], list[Process]] = lambda pids: [],
) -> list[Process]:
    """All that live in `cgroups`, and those of `uids` and `more_uids` that started from `since` on.

    `on_found` can read more of each at once: after the pass a short-lived one is gone.
    The rest saves reading. Those dated before `earliest` are passed over, and the
    evidence of `known` processes is kept. In a `crowded` cgroup only the first few of a crowd have
    their tags read and go to `on_found`; the others have their groups read if one `needs_groups`.
    Once a process is met in a cgroup that `is_anothers`, those in like cgroups are passed over.
    `read_first` is given all pids, and those that it reads are not read again.
    """
    without_groups = () if needs_groups else uids or ()
    found = [process for path in crowded for process in _further_members(path, without_groups)]
    cursor = last_pid()
    pids: Sequence[int] = all_pids()
    found += read_first(pids)
    seen = {process.pid for process in found}
    met: set[str] = set()

    def meet(path: str) -> None:
        met.add(path)
        if is_anothers(path):
            for each in filter(is_anothers, _with_siblings(path)):
                met.add(each)
                seen.update(cgroup.direct_members(each))

    def take(pids: Iterable[int], uids: Collection[int] | None, since: int) -> None:
        for pid in pids:
            if pid in seen or (uids is not None and not _is_of(pid, uids, more_uids, earliest)):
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

    members: set[int] = set()
    for _ in range(_CHASE_ROUNDS):
        joined = {pid for path in cgroups for pid in cgroup.members(path)} - members
        members |= joined
        seen -= joined.difference(process.pid for process in found)
        take(sorted(joined), None, 0)
        take(pids, uids, since)
        newest = last_pid()
        if newest == cursor and not joined and isinstance(pids, range):
            break
        if 0 <= newest - cursor <= _LONGEST_CHASE:
            pids = range(max(1, cursor - _FORKS_IN_FLIGHT), newest + 1)
        else:
            pids = all_pids()
        cursor = newest
    return found


def ancestors(processes: Sequence[Process], *, with_session_leaders: bool = False) -> list[Process]:
    """All above these processes but init, and but those that are among them."""
    seen = {0, 1, *(process.pid for process in processes)}
    found: list[Process] = []

    def above(process: Process) -> tuple[int, ...]:
        return (process.ppid, process.sid) if with_session_leaders else (process.ppid,)

    while wanted := {pid for process in processes for pid in above(process)} - seen:
        seen |= wanted
        processes = list(filter(None, map(proc.read, wanted)))
        found += processes
    return found


def named(
    names: Collection[str], since: int, earliest: float, *, not_of: Collection[int]
) -> list[Process]:
    """Those of these names that started at `since` or later, but for those of some uids."""
    pids = (pid for pid in all_pids() if _is_of(pid, (), [_EVERY_UID], earliest))
    others = map(proc.basics, (pid for pid in pids if not _is_of(pid, not_of, (), earliest)))
    found = (each for each in others if each and each.name in names and each.start >= since)
    return [whole for each in found if each.alive and (whole := proc.with_evidence(each))]


def hidden_children(parent: ProcessId) -> list[int]:
    """Those that `hidepid` keeps from us, though they are ours to signal."""
    return [p for p in proc.living_children(parent) if proc.is_hidden(p) and signals.may_signal(p)]


def afresh() -> list[Process]:
    """Every process. This is the pass that `once` gives from now on."""
    _last_pass[:] = [processes(read_first=lambda pids: _read_in_halves(pids, proc.read))]
    return _last_pass[0]


class BriefPass:
    """Every process, with less reading: good for a listing, not for a signal.

    Those of which a brief reading `is_enough` get no other, until `complete` says so.
    """

    def __init__(self, is_enough: Callable[[Process], bool]) -> None:
        _last_pass.clear()
        self._is_enough = is_enough
        self._is_freezer_used = cgroup.is_freezer_used()
        self._listed_at = proc.now_ticks()
        self._listed: dict[int, str] = {}  # by pid: its cgroup
        self.processes = processes(read_first=self._read_all)

    def complete(self, is_enough: Callable[[Process], bool]) -> list[Process]:
        """Reads the others in full. This is the pass that `once` gives from now on."""
        done: list[Process] = []
        unfinished: list[Process] = []
        for process in self.processes:
            (unfinished if process.is_brief and not is_enough(process) else done).append(process)
        self.processes = done + _read_in_halves(unfinished, self._in_full)
        _last_pass[:] = [self.processes]
        return self.processes

    def _read_all(self, pids: Sequence[int]) -> list[Process]:
        """A cgroup's list saves a read of each member. A sample shows where the cgroups are."""
        sampled = {proc.cgroup_of(pid) for pid in pids[:: 1 + len(pids) // _SAMPLED]}
        parents = {path.rpartition("/")[0] or "/" for path in filter(self._may_list, sampled)}
        paths = filter(self._may_list, (p for each in parents for p in cgroup.children_of(each)))
        self._listed = {pid: path for path in paths for pid in cgroup.direct_members(path)}
        return _read_in_halves(pids, self._read)

    def _may_list(self, path: str) -> bool:
        """A list says nothing of the freezer, which a cgroup that we made for a job outweighs."""
        return is_jobs_cgroup(path) if self._is_freezer_used else path != ""

    def _read(self, pid: int) -> Process | None:
        cgroups = (self._listed[pid], "") if pid in self._listed else proc.cgroups_of(pid)
        if not (process := proc.brief(pid, *cgroups)):
            return None
        if process.start > self._listed_at:  # it may have been given a former member's pid
            return proc.with_evidence(process)
        return process if self._is_enough(process) else self._in_full(process)

    def _in_full(self, process: Process) -> Process | None:
        if self._is_freezer_used and process.pid in self._listed:
            return proc.with_evidence(process)
        return proc.with_evidence_in(process, process.cgroup, process.freezer)


def once() -> list[Process]:
    """Every process. However many ask, a command makes this pass once."""
    return _last_pass[0] if _last_pass else afresh()


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _further_members(path: str, without_groups: Collection[int]) -> list[Process]:
    """Those of a large cgroup that are read only briefly."""
    listed = cgroup.direct_members(path)
    pids = listed[_READ_IN_FULL:] if len(listed) > _CROWD else []
    read = [proc.member(pid, path, without_groups) for pid in pids]
    # Listed again, as a pid may have gone to a stranger between the first list and its reading.
    members = set(cgroup.direct_members(path)) if read else set()
    return [process for process in read if process and process.pid in members and process.alive]


def _read_in_halves(items: Sequence[Item], read: Callable[[Item], Process | None]) -> list[Process]:
    """Those that live. Of many, a child reads every other one meanwhile."""

    def each_of(some: Sequence[Item]) -> list[Process]:
        return [process for process in map(read, some) if process and process.alive]

    if len(items) > _WORTH_A_CHILD:
        with suppress(OSError):  # as at the caller's limit of processes
            child = children.Background(lambda: [list(map(tuple, each_of(items[::2])))], _PATIENCE)
            child.run_ahead()
            found = each_of(items[1::2])
            (others,) = child.results(_PATIENCE)
            return found + [tuple.__new__(Process, each) for each in others]
    return each_of(items)


def _with_siblings(path: str) -> list[str]:
    return cgroup.children_of(path.rpartition("/")[0] or "/")


def _is_of(pid: int, uids: Collection[int], more: Sequence[range], earliest: float) -> bool:
    try:
        folder = proc.folder_status(pid)
    except OSError:
        return False
    if folder.st_ctime < earliest:
        return False
    return folder.st_uid in uids or any(folder.st_uid in each for each in more)


def boot_time() -> float:
    """The time of the boot by the wall clock, which moves only when that clock is set."""
    return time.clock_gettime(time.CLOCK_REALTIME) - proc.uptime()


def earliest_date(noted: float, since: int) -> float:
    """The earliest date of a process born at the tick `since` or later. 0 if the clock was set."""
    is_steady = abs(boot_time() - noted) < _STEP
    return noted + since / proc.TICKS_PER_SECOND - _MARGIN if is_steady else 0.0


def last_pid() -> int:
    return int(proc.read_file("/proc/loadavg").split()[-1])
