"""Gather what `sparing` needs: command lines, and the names and groups of owners."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from jobreaper import model
from jobreaper.config.policy import Spare
from jobreaper.kernel import accounts, memory, proc
from jobreaper.model import Exemption, Job, Process, ProcessId, Spared
from jobreaper.reaping import current_mode, sparing
from jobreaper.reaping.sparing import Candidate, Owner


class SpareSearch:
    """`earlier` is by the job's key. If a job is missing, the time runs from a process's start."""

    def __init__(self, entries: Sequence[Spare], earlier: Mapping[str, Spared]) -> None:
        self._entries = entries
        self._earlier = earlier
        self._names: dict[int, str | None] = {}
        self._groups: dict[int, Collection[str] | None] = {}
        self._read: dict[ProcessId, str] = {}
        self._covered: dict[ProcessId, str] = {}  # a parent may exit between two looks

    def exemptions(
        self, processes: Sequence[tuple[Process, Job | None]], ending: Collection[int] = ()
    ) -> dict[int, Exemption]:
        self._look_up_owners(processes)
        candidates = [self._candidate(process, job) for process, job in processes]
        commands = self._commands([process for process, _ in processes])
        found = sparing.exemptions(self._entries, candidates, commands, proc.now_ticks(), ending)
        for process, _ in processes:
            if (exemption := found.get(process.pid)) and exemption.is_sure:
                self._covered[process.id] = exemption.entry
        return found

    def _candidate(self, process: Process, job: Job | None) -> Candidate:
        uid = job.uid if job else process.uid
        owner = Owner(uid, self._names.get(uid), self._groups.get(uid))
        if not job:
            return Candidate(process, owner, "", Spared(process.start))
        account = None if job.account == model.UNKNOWN_ACCOUNT else job.account
        owner = owner._replace(account=account, queue=current_mode.queue_of(job))
        earlier = self._earlier.get(job.key) or Spared(process.start)
        return Candidate(process, owner, job.key, earlier, self._covered.get(process.id, ""))

    def _look_up_owners(self, processes: Sequence[tuple[Process, Job | None]]) -> None:
        """Each is asked about once, as the name service may hang."""
        self._names.update({job.uid: job.owner for _, job in processes if job and job.owner})
        uids = {job.uid if job else process.uid for process, job in processes}
        if any(entry.user for entry in self._entries) and (new := uids - self._names.keys()):
            names = accounts.names_of(new)
            self._names.update({uid: None if names[uid] == str(uid) else names[uid] for uid in new})
        groups = {name for entry in self._entries for name in entry.group}
        if groups and (new := uids - self._groups.keys()):
            self._groups.update({**dict.fromkeys(new), **accounts.memberships(new, groups)})

    def _commands(self, processes: Sequence[Process]) -> dict[ProcessId, str]:
        """One that has exited keeps its last command, if any. One that is missing is in doubt."""
        if any(map(sparing.needs_command, self._entries)):
            read = memory.commands(processes)
            self._read.update({identity: text for identity, text in read.items() if text})
            for each in processes:
                if each.id not in self._read and not proc.lives(each):
                    self._read[each.id] = ""
        return self._read
