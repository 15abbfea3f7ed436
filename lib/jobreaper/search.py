"""Look for the processes of some jobs, again and again while they are being ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jobreaper.attribution import attribute
from jobreaper.kernel import memory, proc, scan
from jobreaper.model import Job, Process, ProcessId, Verdict


class Search:
    def __init__(
        self, jobs: Sequence[Job], skip: Callable[[Process], bool] = lambda process: False
    ) -> None:
        boot_id = proc.boot_id()
        # After a reboot every pid, tick and group id in a job's record means something else.
        self.jobs = [job for job in jobs if job.boot_id == boot_id]
        self.found: dict[ProcessId, Verdict] = {}  # all that was ever seen, as first seen
        self.unread: set[ProcessId] = set()  # those whose environment could not be had
        self._skip = skip
        self._marks: dict[ProcessId, tuple[str, ...]] = {}
        self._variables = {
            mark.partition("=")[0] for job in self.jobs for mark in (*job.marks, *job.hints)
        }

    def look(self) -> list[Verdict]:
        """What lives now, youngest first: a chain of short processes is caught at its tip."""
        if not self.jobs:
            return []
        jobs = [_without_dead_anchor(job) for job in self.jobs]
        seen = scan.processes(
            uids={job.uid for job in jobs},
            since=min(job.start for job in jobs),
            cgroups=[job.cgroup for job in jobs if job.cgroup],
        )
        processes = [process for process in seen if not self._skip(process)]
        verdicts = attribute(self._marked(processes), jobs, self.found)
        if self._read_marks([p for p in processes if p.pid not in verdicts and not p.tag]):
            verdicts = attribute(self._marked(processes), jobs, self.found)
        for verdict in verdicts.values():
            former = self.found.get(verdict.process.id)
            if not former or former.objection:
                self.found[verdict.process.id] = verdict
        return list(reversed(verdicts.values()))

    def _marked(self, processes: list[Process]) -> list[Process]:
        if not self._marks:
            return processes
        return [process._replace(marks=self._marks.get(process.id, ())) for process in processes]

    def _read_marks(self, untied: list[Process]) -> bool:
        owners = {job.uid for job in self.jobs}
        new = [p for p in untied if p.id not in self._marks and p.uid in owners]
        if not new or not self._variables:
            return False
        marks = memory.marks(new, self._variables)
        self._marks.update({process.id: marks.get(process.id, ()) for process in new})
        self.unread.update(p.id for p in new if p.id not in marks and proc.current(p.id))
        return any(marks.values())


def _without_dead_anchor(job: Job) -> Job:
    """Its pid may be another's by now."""
    return job._replace(anchor=None) if job.anchor and not proc.current(job.anchor) else job
