"""Keep a job's FUSE servers for as long as a process of that job is spared or handed on.

Such a process may run from one of the job's mounts, or open a file there at any time.
Its container, if it is in one, is kept in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from jobreaper.kernel import fuse
from jobreaper.model import Exemption, Process, ProcessId, Verdict, eldest_first
from jobreaper.reaping import containers, decision


class MountServers:
    """`leftovers` are those of the first look, with the exemptions that are their own."""

    def __init__(
        self, leftovers: Collection[Verdict], is_doomed: Callable[[Process], bool]
    ) -> None:
        self._is_doomed = is_doomed
        whose = {each.process: each.job.identity for each in leftovers if each.is_the_jobs}
        exempt = {each.process.pid for each in leftovers if each.exemption}
        self._kept = needed_by(exempt, whose, is_doomed)

    def exemptions(self, leftovers: Collection[Verdict]) -> dict[int, Exemption]:
        candidates = [each.process for each in filter(decision.may_be_exempted, leftovers)]
        found = with_offspring(self._kept, candidates, self._is_doomed)
        self._kept.update({p.id: found[p.pid] for p in candidates if p.pid in found})
        return found


def needed_by(
    exempt: Collection[int],
    whose: Mapping[Process, Hashable],
    is_doomed: Callable[[Process], bool] = lambda process: False,
) -> dict[ProcessId, Exemption]:
    """What the `exempt` pids need of the same job's or user's processes, as `whose` gives them.

    A server is not kept if it or a helper of its `is_doomed`, as it would get no warning.
    """
    users = {owner: process.pid for process, owner in whose.items() if process.pid in exempt}
    theirs = {process: owner for process, owner in whose.items() if owner in users}
    servers = fuse.servers_and_helpers(theirs)
    serving = [process for process in theirs if process.pid in servers]
    lost = {servers[process.pid] for process in serving if is_doomed(process)}
    kept = {
        process.id: Exemption(f"pid {users[theirs[process]]} may use its mount")
        for process in serving
        if servers[process.pid] not in lost
    }
    return {**kept, **containers.kept_for_exempt(theirs, exempt)}


def with_offspring(
    kept: Mapping[ProcessId, Exemption],
    processes: Iterable[Process],
    is_doomed: Callable[[Process], bool] = lambda process: False,
) -> dict[int, Exemption]:
    """By pid: those of the processes that are kept, or run below one that is."""
    found: dict[int, Exemption] = {}
    for process in sorted(processes, key=eldest_first):
        exemption = kept.get(process.id) or found.get(process.ppid)
        if exemption and not is_doomed(process):
            found[process.pid] = exemption
    return found
