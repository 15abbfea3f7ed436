"""Sort a job's processes into groups, each of which gets its own run of the stages.

This settles when a process is signalled, never whether.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jobreaper.kernel import fuse
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Process, ProcessId, eldest_first
from jobreaper.reaping import containers


class Group(NamedTuple):
    is_last: bool = False  # its stages begin once the other groups' are over
    program: str = ""  # whose own stages it gets, if not the job's
    exits_by_itself: bool = False  # once the others have gone, so it first gets time for that


class Groups:
    """`processes` are those there before the first signal, and `launchers` are pids among them.

    `programs` are the names that have stages of their own.
    """

    def __init__(
        self, processes: Sequence[Process], programs: Collection[str], launchers: Collection[int]
    ) -> None:
        by_age = sorted(processes, key=eldest_first)
        by_pid = {each.pid: each for each in by_age}
        servers = fuse.servers_and_helpers(by_age)

        def own(process: Process) -> str:
            return process.name if process.name in programs else ""

        groups: dict[int, Group] = {}
        for process in by_age:
            parent = by_pid.get(process.ppid)
            is_inherited = parent and parent.name not in containers.MONITORS
            above = groups.get(process.ppid, Group()) if is_inherited else Group()
            if containers.is_cleaning_up(process, parent):
                groups[process.pid] = groups.get(process.ppid, Group())
            elif process.pid in servers:
                groups[process.pid] = Group(True, own(by_pid[servers[process.pid]]))
            elif process.name in containers.MONITORS or containers.is_helper(process, parent):
                groups[process.pid] = Group(True, own(process), process.name in containers.CONMON)
            else:
                program = own(process)
                groups[process.pid] = above._replace(program=program) if program else above

        # Ranks die with their launcher, so it must last as long as they may.
        passed_up: dict[int, Group] = {}
        for process in reversed(by_age):
            if process.pid in launchers and groups[process.pid] == Group():
                groups[process.pid] = passed_up.get(process.pid, Group())
            group = passed_up.get(process.pid) or groups[process.pid]
            if group.program and not group.is_last:
                passed_up[process.ppid] = group

        self._by_id: dict[ProcessId, Group] = {each.id: groups[each.pid] for each in by_age}
        self._by_pid = groups
        self.unfinished = sorted(set(groups.values()))

    def of(self, process: Process) -> Group:
        return self._by_id[process.id]

    def add(self, processes: Sequence[Process]) -> None:
        """What has started since goes with its parent, or else with the first unfinished group."""
        for process in sorted((p for p in processes if p.id not in self._by_id), key=eldest_first):
            parents = self._by_pid.get(process.ppid)
            group = parents if parents in self.unfinished else None
            group = group or next(iter(self.unfinished), Group())
            self._by_id[process.id] = self._by_pid[process.pid] = group
