"""Look for the processes of some jobs, again and again while they are being ended.

This only gathers from the kernel what `decision` needs.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence

from jobreaper import model
from jobreaper.kernel import accounts, clock, memory, proc, scan, sessions
from jobreaper.model import Accounts, Job, Process, ProcessId, Verdict
from jobreaper.reaping import decision
from jobreaper.reaping.attribution import Logins
from jobreaper.reaping.decision import Callers, Orders
from jobreaper.reaping.exemptions import Exemptions, HandOver
from jobreaper.reaping.login_search import LoginSearch
from jobreaper.reaping.node import DAEMONS, SCHEDULER_DAEMONS, Node, is_around
from jobreaper.schedulers import base, marks
from jobreaper.schedulers.base import Revise

_MOMENT = 0.05
# Seconds that one look may spend in judging new processes one by one, as a read for each may block.
_TIME_FOR_NEW_ONES = 0.5
# Nothing that the rest of a look learns can outweigh these.
_CONCLUSIVE = (model.CGROUP, model.GROUP, model.TAG, model.LOGIN)

OnNew = Callable[[list[Verdict]], object]


class Search:
    """`revise` may change the jobs' evidence, by the processes that each look meets.

    `hand_over` and `is_doomed` are as in `Exemptions`.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        orders: Orders,
        revise: Revise | None = None,
        hand_over: HandOver | None = None,
        is_doomed: Callable[[Process], bool] | None = None,
    ) -> None:
        boot_id = proc.boot_id()
        # After a reboot every pid, tick and group id in a job's record means something else.
        self.jobs = [job for job in jobs if job.boot_id == boot_id]
        self.found: dict[ProcessId, Verdict] = {}  # all that was ever seen, as first seen
        self.logins_met = LoginSearch({job.uid for job in self.jobs})
        self._orders = orders
        self._revise = revise
        self._exemptions = Exemptions(orders, hand_over, is_doomed)
        self._exempted: dict[int, Verdict] = {}  # by pid, each verdict without its exemption
        self._accounts = accounts_for(self.jobs)
        self._own_cgroups = proc.cgroups_of(os.getpid())
        self._outer_cgroups = {*self._own_cgroups, *(j.tracking.outer_cgroup for j in self.jobs)}
        self._last: tuple[float, list[Verdict]] | None = None
        self.looked = 0  # when the last look began, in ticks
        self._untied: list[Process] = []
        self._daemons: list[Process] = []  # those that the last look met
        self._has_sought_daemons = False
        self.daemon_since: dict[str, int] = {}  # by key, for the jobs that have started one
        self._logins: Logins = {}
        self._closed_logins: Logins = {}  # with no sshd left, through which a session could join
        self._untagged = {0, *(job.tracking.outer_tag for job in self.jobs)}
        self._has_marks = any(job.tracking.marks for job in self.jobs)
        self._has_named = any(job.tracking.named for job in self.jobs)
        # What their cgroups' paths hold, of whatever attempt and part.
        self._own = {
            f"{model.CGROUP_PREFIX}{job.scheduler}_{model.file_name(job.id)}_" for job in self.jobs
        }
        self._own.update(job.tracking.cgroup for job in self.jobs if job.tracking.cgroup)

    def look(self, on_new: OnNew | None = None) -> list[Verdict]:
        """What lives now, youngest first: a chain of short processes is caught at its tip.

        `on_new` is told at once of each new process that is beyond doubt the jobs': it is given
        that one's verdict, and then those of its elders that have a permit.
        """
        if not self.jobs:
            return []
        since = min(map(self.logins_met.since, self.jobs))
        processes = self._scan(since, on_new)
        verdicts = self._judge(processes)
        self._untied = self._without_verdict(processes, verdicts)
        if self._has_marks and self.logins_met.learn(self._untied):
            verdicts = self._judge(processes)
        if self._seek_daemons(verdicts.values()):
            verdicts = self._judge(processes)
        verdicts = self._exempt(verdicts)
        self._untied = [process for process in self._untied if process.pid not in verdicts]
        for verdict in verdicts.values():
            former = self.found.get(identity := verdict.process.id)
            if not former or former.objection or verdict.objection:
                self.found[identity] = verdict
        # With `since`, an sshd may be too old to have been seen.
        self._closed_logins = self._logins_without_sshd(processes) if not since else {}
        self._last = (clock.now(), list(reversed(verdicts.values())))
        return self._last[1]

    def recent(self) -> list[Verdict]:
        """As `look`, which is spared if the last was only a moment ago."""
        is_recent = self._last and clock.now() - self._last[0] <= _MOMENT
        return self._last[1] if self._last and is_recent else self.look()

    def is_owners(self, verdict: Verdict) -> bool:
        return self._accounts.belongs_to(verdict.process.uid, verdict.job.uid)

    def withdraw(self, identities: Collection[ProcessId]) -> None:
        """These processes are no longer named."""
        self.jobs = [
            job.tracked_by(
                named=tuple(each for each in job.tracking.named if each not in identities)
            )
            for job in self.jobs
        ]
        self.found = {key: each for key, each in self.found.items() if key not in identities}
        self._last = None

    def untied(self, start: int) -> list[Process]:
        """The owners' processes since `start` that the last look could give to no job at all."""
        return [
            process
            for process in self.logins_met.annotated(self._untied)
            if process.start >= start
            and not marks.strong(process.marks)
            and not any(
                claim.marks for claim in self.logins_met.claims_on(process.uid, process.login)
            )
        ]

    def _scan(self, since: int, on_new: OnNew | None) -> list[Process]:
        new_from, self.looked = self.looked, proc.now_ticks()

        time_left = _TIME_FOR_NEW_ONES

        def on_found(process: Process) -> None:
            nonlocal time_left
            if self._has_marks and process.tag in self._untagged:
                self.logins_met.login_of(process)  # while it still lives
            if on_new and process.start >= new_from and time_left > 0:
                began = clock.now()
                if family := self._beyond_doubt(process):
                    self.found[process.id] = family[0]
                    on_new(family)
                time_left -= clock.now() - began

        is_first = not self._last and not on_new
        seen = scan.processes(
            uids={job.uid for job in self.jobs},
            since=since,
            cgroups=[job.tracking.cgroup for job in self.jobs if job.tracking.cgroup],
            on_found=on_found,
            more_uids=[each for ranges in self._accounts.subordinate.values() for each in ranges],
            earliest=self._earliest_date(since),
            known={key: each.process for key, each in self.found.items() if not each.objection},
            crowded={job.tracking.cgroup for job in self.jobs if job.has_our_cgroup and is_first},
            needs_groups=any(job.tracking.group for job in self.jobs),
            is_anothers=self._is_anothers,
        )
        return seen + [each for job in self.jobs for each in _hidden_children(job)]

    def _earliest_date(self, since: int) -> float:
        first = min(self.jobs, key=lambda job: job.start)  # the clock is vouched for since then
        return scan.earliest_date(first.tracking.boot_time, since) if since >= first.start else 0

    def _judge(self, processes: list[Process]) -> dict[int, Verdict]:
        if not processes:
            return {}
        annotated = self.logins_met.annotated(processes)
        jobs = [without_dead_anchor(job) for job in self.jobs]
        if self._revise:
            jobs = self._revise(jobs, annotated)
        self._logins = self.logins_met.ties(jobs)
        around = [*self._daemons, *self._ancestors(annotated, jobs), *annotated]
        self._daemons = list({each.id: each for each in around if each.name in DAEMONS}.values())
        self._accounts = with_scheduler_accounts(self._accounts, self._daemons)
        node = Node(around, jobs, self._accounts, self._logins, self._own_cgroups)
        for job in jobs if self._daemons else ():
            if since := node.first_daemon_of(job):
                self.daemon_since.setdefault(job.key, since)
        return decision.judge(annotated, node, self._orders, self.found)

    def _exempt(self, judged: dict[int, Verdict]) -> dict[int, Verdict]:
        verdicts = self._exemptions.applied(judged, self.found)
        self._exempted = {pid: judged[pid] for pid, each in verdicts.items() if each.exemption}
        return verdicts

    def _ancestors(self, processes: list[Process], jobs: list[Job]) -> list[Process]:
        """With their variables, if those of one of the processes may be all its evidence."""
        ancestors = scan.ancestors(processes)
        trusted = {mark for job in jobs if job.tracking.trust_marks for mark in job.tracking.marks}
        if not any(trusted.intersection(process.marks) for process in processes if trusted):
            return ancestors
        owners = {job.uid for job in jobs}
        read = memory.environments([p for p in ancestors if p.uid in owners], marks.VARIABLES)
        return [each._replace(marks=marks.of(read.get(each.id, {}))) for each in ancestors]

    def _seek_daemons(self, verdicts: Collection[Verdict]) -> bool:
        """With no cgroup to list it, a daemon that the job started takes a pass of its own."""
        outside = (each for each in verdicts if model.CGROUP not in each.evidence)
        if self._has_sought_daemons or all(each.objection for each in outside):
            return False
        self._has_sought_daemons = True
        since = min(map(self.logins_met.since, self.jobs))  # a shared login may be older
        owners = {job.uid for job in self.jobs}  # whose processes every look reads
        found = scan.named(DAEMONS, since, self._earliest_date(since), not_of=owners)
        self._daemons += [*found, *scan.ancestors(found)]
        return bool(found)

    def _without_verdict(
        self, processes: list[Process], verdicts: dict[int, Verdict]
    ) -> list[Process]:
        owners = {job.uid for job in self.jobs}
        return [
            process
            for process in processes
            if process.pid not in verdicts
            and process.uid in owners
            and process.tag in self._untagged
            and not self._orders.callers.include(process)
            and not sessions.is_transport(process)
        ]

    def _logins_without_sshd(self, processes: list[Process]) -> Logins:
        """Of those in which a process has been found to be the job's."""
        if not self._logins:
            return {}
        ours = {each.process.login for each in self.found.values() if not each.objection}
        ours -= {
            self.logins_met.login_of(each) for each in processes if each.name.startswith("sshd")
        }
        return {login: tie for login, tie in self._logins.items() if login in ours}

    def _is_anothers(self, path: str) -> bool:
        """A cgroup that we made for another job. A veto would spare all in it, so none is read."""
        return (
            model.is_jobs_cgroup(path)
            and not self._has_named
            and not any(map(path.__contains__, self._own))
            and not is_around(path, self._outer_cgroups)
        )

    def _beyond_doubt(self, process: Process) -> list[Verdict]:
        """Its verdict and then its elders', if the rest of the look cannot take its permit back."""
        if self._revise:
            return []
        if self._closed_logins and process.tag in self._untagged:
            process = process._replace(login=self.logins_met.login_of(process))
        jobs = [job.tracked_by(anchor=None) for job in self.jobs]
        family = [process, *scan.ancestors([process], with_session_leaders=bool(self._exempted))]
        around = [*self._daemons, *family]
        node = Node(around, jobs, self._accounts, self._closed_logins, self._own_cgroups)
        verdicts = decision.judge(family, node, self._orders, self.found)
        if self._exempted or self._orders.policy.spare:
            # An exempt process may have started it, or an entry of the policy may name it.
            verdicts = self._exempt({**verdicts, **self._exempted})
        verdict = verdicts.get(process.pid)
        if not (verdict and verdict.permit and verdict.evidence[0] in _CONCLUSIVE):
            return []
        return [found for each in family if (found := verdicts.get(each.pid)) and found.permit]


def own_callers(*, with_group: bool = False) -> Callers:
    """`with_group` is for a command of the owner's own, whose shell and helpers are hers too."""
    return Callers(proc.own_ancestors(), os.getpgrp() if with_group else 0)


def without_dead_anchor(job: Job) -> Job:
    """Its pid may be another's by now."""
    return (
        job.tracked_by(anchor=None)
        if job.tracking.anchor and not proc.current(job.tracking.anchor)
        else job
    )


def accounts_for(jobs: Sequence[Job]) -> Accounts:
    return accounts.read(
        {job.uid: job.owner for job in jobs}, base.gathered(lambda each: each.accounts)
    )


def with_scheduler_accounts(known: Accounts, processes: Sequence[Process]) -> Accounts:
    """A scheduler's account may be in the directory, which we ask only about a daemon's uid."""
    uids = {each.uid for each in processes if each.name in SCHEDULER_DAEMONS}
    if not (doubtful := {uid for uid in uids - known.looked_up if not known.is_system(uid)}):
        return known
    return known._replace(
        of_schedulers=known.of_schedulers | accounts.among(doubtful, _scheduler_accounts),
        looked_up=known.looked_up | doubtful,
    )


def _scheduler_accounts() -> tuple[str, ...]:
    return base.gathered(lambda each: (*each.accounts, *each.site_accounts()))


def _hidden_children(job: Job) -> list[Process]:
    """`hidepid` keeps even her own key agent from a user, but the anchor that adopted it tells."""
    if not job.tracking.anchor or os.geteuid() == 0:
        return []
    return [
        Process(pid, job.start, job.tracking.anchor.pid, state=model.HIDDEN, uid=job.uid)
        for pid in scan.hidden_children(job.tracking.anchor)
    ]
