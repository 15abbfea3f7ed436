"""Look for the processes of some jobs, again and again while they are being ended."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence

from jobreaper import marks
from jobreaper.attribution import attribute
from jobreaper.kernel import births, proc, scan, sessions
from jobreaper.logins.book import Book, Ties
from jobreaper.model import (
    CGROUP,
    CGROUP_PREFIX,
    GROUP,
    LOGIN,
    TAG,
    Job,
    Process,
    ProcessId,
    Verdict,
    file_name,
    is_jobs_cgroup,
)

_MOMENT = 0.05
# Nothing that the rest of a look learns can outweigh these.
_CONCLUSIVE = (CGROUP, GROUP, TAG, LOGIN)
Skip = Callable[[Process], bool]
Revise = Callable[[list[Job], list[Process]], list[Job]]


def skip_none(process: Process) -> bool:
    return False


class Search:
    """`revise` may change the jobs' evidence, by the processes that each look meets."""

    def __init__(
        self, jobs: Sequence[Job], skip: Skip = skip_none, revise: Revise | None = None
    ) -> None:
        boot_id = proc.boot_id()
        # After a reboot every pid, tick and group id in a job's record means something else.
        self.jobs = [job for job in jobs if job.boot_id == boot_id]
        self.found: dict[ProcessId, Verdict] = {}  # all that was ever seen, as first seen
        self.book = Book({job.uid for job in self.jobs})
        self._skip = skip
        self._last: tuple[float, list[Verdict]] | None = None
        self._revise = revise
        self._untied: list[Process] = []
        self._looked = 0  # when the last look began, in ticks
        self._ties: Ties = {}
        self._closed_logins: Ties = {}  # with no sshd left, through which a session could join
        self._untagged = {0, *(job.outer_tag for job in self.jobs)}
        self._has_marks = any(job.marks for job in self.jobs)
        self._has_named = any(job.named for job in self.jobs)
        # What their cgroups' paths hold, of whatever attempt and part.
        self._own = {f"{CGROUP_PREFIX}{job.scheduler}_{file_name(job.id)}_" for job in self.jobs}
        self._own.update(job.cgroup for job in self.jobs if job.cgroup)
        self._around = proc.cgroup_of(os.getpid())  # a user's `run` stays in an outer job's

    def look(self, at_sight: Callable[[Process], object] | None = None) -> list[Verdict]:
        """What lives now, youngest first: a chain of short processes is caught at its tip.

        `at_sight` is told at once of each new process that is beyond doubt the jobs'.
        """
        if not self.jobs:
            return []
        new_from, self._looked = self._looked, proc.now_ticks()

        def on_found(process: Process) -> None:
            self._note_login(process)
            if at_sight and process.start >= new_from and (verdict := self._beyond_doubt(process)):
                self.found[process.id] = verdict
                at_sight(process)

        since = min(map(self.book.since, self.jobs))
        first = min(self.jobs, key=lambda job: job.start)  # the clock is vouched for since then
        seen = scan.processes(
            uids={job.uid for job in self.jobs},
            since=since,
            cgroups=[job.cgroup for job in self.jobs if job.cgroup],
            on_found=on_found,
            earliest=births.earliest_date(first.boot_time, since) if since >= first.start else 0,
            known={key: each.process for key, each in self.found.items() if not each.objection},
            crowded=() if self._last or at_sight else self._made_cgroups(),
            is_anothers=self._is_anothers,
        )
        processes = [process for process in seen if not self._skip(process)]
        verdicts = self._attribute(processes)
        owners = {job.uid for job in self.jobs}
        self._untied = [
            process
            for process in processes
            if process.pid not in verdicts
            and process.uid in owners
            and process.tag in self._untagged
            and not sessions.is_transport(process)
        ]
        if self._has_marks and self.book.learn(self._untied):
            verdicts = self._attribute(processes)
        self._untied = [process for process in self._untied if process.pid not in verdicts]
        self._closed_logins = {}
        if self._ties and not since:  # or an sshd may be too old to have been seen
            open_logins = {self.book.login_of(p) for p in seen if p.name.startswith("sshd")}
            self._closed_logins = {k: v for k, v in self._ties.items() if k not in open_logins}
        for verdict in verdicts.values():
            former = self.found.get(verdict.process.id)
            if not former or former.objection:
                self.found[verdict.process.id] = verdict
        self._last = (time.monotonic(), list(reversed(verdicts.values())))
        return self._last[1]

    def recent(self) -> list[Verdict]:
        """As `look`, which is spared if the last was only a moment ago."""
        if not self._last or time.monotonic() - self._last[0] > _MOMENT:
            return self.look()
        return [verdict for verdict in self._last[1] if not self._skip(verdict.process)]

    def untied(self, start: int) -> list[Process]:
        """The owners' processes since `start` that the last look could give to no job at all."""
        return [
            process
            for process in self.book.annotated(self._untied)
            if process.start >= start
            and not marks.strong(process.marks)
            and not any(claim.marks for claim in self.book.claims_on(process.uid, process.login))
        ]

    def _made_cgroups(self) -> set[str]:
        """Those that we made for these jobs. No tag can speak against one of them."""
        return {job.cgroup for job in self.jobs if job.cgroup.endswith(CGROUP_PREFIX + job.key)}

    def _is_anothers(self, path: str) -> bool:
        """A cgroup that we made for another job, which is stronger evidence than any of ours."""
        return (
            is_jobs_cgroup(path)
            and not self._has_named
            and not any(map(path.__contains__, self._own))
            and path != self._around
        )

    def _note_login(self, process: Process) -> None:
        if self._has_marks and process.tag in self._untagged:
            self.book.login_of(process)

    def _beyond_doubt(self, process: Process) -> Verdict | None:
        if self._revise or self._skip(process):
            return None
        if self._closed_logins and process.tag in self._untagged:
            process = process._replace(login=self.book.login_of(process))
        jobs = [job._replace(anchor=None) for job in self.jobs]
        verdict = attribute([process], jobs, logins=self._closed_logins).get(process.pid)
        is_sure = verdict and not verdict.objection and verdict.evidence[0] in _CONCLUSIVE
        return verdict if is_sure else None

    def _attribute(self, processes: list[Process]) -> dict[int, Verdict]:
        annotated = self.book.annotated(processes)
        jobs = [without_dead_anchor(job) for job in self.jobs]
        if self._revise:
            jobs = self._revise(jobs, annotated)
        self._ties = self.book.ties(jobs)
        return attribute(annotated, jobs, self.found, self._ties)


def without_dead_anchor(job: Job) -> Job:
    """Its pid may be another's by now."""
    return job._replace(anchor=None) if job.anchor and not proc.current(job.anchor) else job
