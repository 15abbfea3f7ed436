"""Keep a job's FUSE servers for as long as a process of that job is spared or handed on.

Such a process may run from one of the job's mounts, or open a file there at any time.
Its container, if it is in one, is kept in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from jobreaper.kernel import fuse
from jobreaper.model import Exemption, Process, ProcessId, Verdict, eldest_first
from jobreaper.reaping import containers, decision


class MountServers:
    """`leftovers` are those of the first look, with the exemptions that they have for themselves.

    A server is not kept if it or a helper of its `is_doomed`, as it would get no warning.
    """

    def __init__(
        self, leftovers: Collection[Verdict], is_doomed: Callable[[Process], bool]
    ) -> None:
        self._is_doomed = is_doomed
        users = {each.job.identity: each.process.pid for each in leftovers if each.exemption}
        theirs = [each for each in leftovers if each.is_the_jobs and each.job.identity in users]
        servers = fuse.servers_and_helpers(each.process for each in theirs)
        serving = [each for each in theirs if each.process.pid in servers]
        lost = {servers[each.process.pid] for each in serving if is_doomed(each.process)}
        self._kept: dict[ProcessId, Exemption] = {
            each.process.id: Exemption(f"pid {users[each.job.identity]} may use its mount")
            for each in serving
            if servers[each.process.pid] not in lost
        }
        self._kept.update(containers.kept_for_exempt(theirs))

    def exemptions(self, leftovers: Collection[Verdict]) -> dict[int, Exemption]:
        """By pid, with what runs below them."""
        found: dict[int, Exemption] = {}
        candidates = (each.process for each in filter(decision.may_be_exempted, leftovers))
        for process in sorted(candidates, key=eldest_first):
            exemption = self._kept.get(process.id) or found.get(process.ppid)
            if exemption and not self._is_doomed(process):
                found[process.pid] = self._kept[process.id] = exemption
        return found
