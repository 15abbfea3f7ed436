"""Every process of this node with its job and a verdict, from one pass over /proc."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from jobreaper import model
from jobreaper.config.policy import Policy
from jobreaper.kernel import memory, proc, scan, sessions
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Exemption, Job, Process, ProcessId, Spared, TrackedJob, Verdict
from jobreaper.ps.known_jobs import KnownJobs
from jobreaper.reaping import decision, logins, rules, search, services, vetoes
from jobreaper.reaping.login_search import LoginSearch
from jobreaper.reaping.node import DAEMONS, SUPERVISORS, Node
from jobreaper.schedulers import base
from jobreaper.schedulers.base import OVER
from jobreaper.state import install_notes, job_files

ROGUE = "rogue"
UNKNOWN = "unknown"
SPARED = "spared"
UNTIED = "untied"
LIVE = "live"
SERVICE = "service"
LOGIN = "login"
SYSTEM = "system"
VERDICTS = (ROGUE, UNKNOWN, SPARED, UNTIED, LIVE, SERVICE, LOGIN, SYSTEM)  # most telling first

_BY_JOB_STATE = {base.LIVE: LIVE, OVER: ROGUE, base.UNKNOWN: UNKNOWN}
_MANAGER = "globus-job-manager"[: model.NAME_LENGTH]


class Entry(NamedTuple):
    process: Process
    verdict: str
    job: Job | None = None
    evidence: tuple[str, ...] = ()
    remark: str = ""
    exemption: Exemption | None = None


class ProcessTable:
    def __init__(self, policy: Policy, *, brief: bool = False, for_listing: bool = False) -> None:
        """A table `for_listing` reads no tag or group until there is a sign of a job or a rule.

        A child reads the command lines meanwhile, for one call of `commands_of`. If it is `brief`
        too, no further evidence is read of a process that its cgroup ties to a job.
        """
        self.taken = proc.uptime()
        self._policy = policy
        self._brief = brief
        # Only a listing reads some processes briefly, so only it needs to know.
        self._expects_job = for_listing and (bool(policy.rules) or _is_wired())

        # Processes come first, so that the job of each one seen has its file by the next line.
        self._brief_pass = scan.BriefPass(self._is_brief_enough) if for_listing else None
        self._processes = self._brief_pass.processes if self._brief_pass else scan.afresh()
        self.commands_of: Callable[[list[Process]], dict[ProcessId, str]] = memory.commands
        if for_listing:
            pids = [process.pid for process in self._processes if not process.of_kernel]
            self.commands_of = memory.CommandsAhead(pids).of
        self._files = job_files.find()
        self.tracked_jobs = self._files.tracked_jobs
        self.doubts = list(map(str, self._files.unreadable))
        self._accounts = search.accounts_for([tracked.job for tracked in self.tracked_jobs])
        self._accounts = search.with_scheduler_accounts(self._accounts, self._processes)
        self._owners = {tracked.job.uid for tracked in self.tracked_jobs}
        names = {process.name for process in self._processes}
        if self._expects_job or self.tracked_jobs or not names.isdisjoint(SUPERVISORS):
            self._read_what_a_job_needs()

        self.known = KnownJobs(self.tracked_jobs, self.doubts)
        uids = {process.uid for process in self._processes}
        self._logins_met = LoginSearch(uids | {tracked.job.uid for tracked in self.tracked_jobs})
        self.known.add_untracked(self._processes, self._logins_met)
        self._attribute()

        # Environments and logins are slow to read, so we read only those of processes with no job.
        self._logins_met.learn(
            each
            for each in self._processes
            if each.pid not in self._verdicts
            and not each.of_kernel
            and not sessions.is_transport(each)
        )
        if self._logins_met.named:
            self._read_what_a_job_needs()
        self._processes = self._logins_met.annotated(self._processes)
        self.known.add_named(self._processes, self._logins_met, policy.spool)
        self.known.settle_unknown()
        self.known.find_held_up(self._processes)
        self.known.doubt_unreadable(self._files)
        if self._logins_met.has_evidence():
            self._attribute()

        self._exempt_leftovers()
        self._exempt_servers()
        self._processes = sorted(self._processes, key=model.eldest_first)
        others = [p for p in self._processes if not (p.is_brief and p.pid in self._verdicts)]
        self.services = services.by_pid(others, self.node)
        self._seen = self._make_entries()
        self.entries = [e for e in self._seen if e.verdict != ROGUE or not _ended_with_job(e)]
        self.unread = self._logins_met.unread

    def in_state(self, wanted: str) -> list[TrackedJob]:
        return [
            tracked for tracked in self.tracked_jobs if self.known.states[tracked.job.key] == wanted
        ]

    def logins_of_untracked(self) -> list[Job]:
        """The jobs, known only by their logins' claims, that their scheduler no longer lists."""
        # A process that has left since may have a successor.
        met = {
            (e.job.uid, e.process.login) for e in self._seen if e.job and model.LOGIN in e.evidence
        }
        claims = [
            (uid, each) for uid, login in met for each in self._logins_met.claims_on(uid, login)
        ]
        return [
            job
            for job in self._untracked_and_over()
            if any(uid == job.uid and logins.is_for(claim, job) for uid, claim in claims)
        ]

    def _untracked_and_over(self) -> list[Job]:
        tracked_keys = {tracked.job.key for tracked in self.tracked_jobs}
        untracked = (job for job in self.known.jobs if job.key not in tracked_keys)
        return [job for job in untracked if self.known.states[job.key] == OVER]

    def rule_subjects(self) -> list[rules.Subject]:
        """The processes to which rules apply: never this one, nor the shell that has called it."""
        callers = search.own_callers()
        found = []
        for process in (entry.process for entry in self.entries):
            verdict = self._verdicts.get(process.pid)
            if verdict and verdict.exemption:
                continue
            runs = verdict is not None and self.known.may_run(verdict.job)
            is_unread = process.id in self.unread
            subject = rules.subject(process, verdict, self.node, job_runs=runs, is_unread=is_unread)
            is_in_doubt = verdict is not None and self._files.is_in_doubt(verdict.job.key)
            if subject and not is_in_doubt and not callers.include(process):
                found.append(subject)
        spared = self._by_spare_entries([(each.process, each.job) for each in found])
        return [each for each in found if each.process.pid not in spared]

    def possible_managers(self, verdicts: Collection[str] = VERDICTS) -> list[Process]:
        """Globus job managers, by name alone, so that a node with none loads nothing for them."""
        return [
            e.process for e in self.entries if e.process.name == _MANAGER and e.verdict in verdicts
        ]

    def logins_of(self, uid: int) -> set[str]:
        """The user's logins that still have a process, if only the sshd that may start another."""
        owned = (process for process in self._processes if process.uid == uid)
        return {process.login or sessions.login_of(process) for process in owned}

    def _is_brief_enough(self, process: Process) -> bool:
        """As far as can be told before the jobs are known."""
        if self._expects_job:
            return self._brief and model.is_jobs_cgroup(process.cgroup)
        # Read briefly, a setuid program passes for root's, and a daemon may pass for a user's.
        return process.uid != 0 and process.name not in DAEMONS

    def _read_what_a_job_needs(self) -> None:
        """All evidence, unless the table is `brief` and a process's cgroup decides whose it is."""
        if not self._brief_pass:
            return
        jobs = [tracked.job for tracked in self.tracked_jobs if self._brief]
        node = Node(self._processes, jobs, self._accounts)
        deciding = (j for j in jobs if j.has_our_cgroup and decision.cgroup_decides(j, node))
        owners = {job.tracking.cgroup: job.uid for job in deciding}
        self._processes = self._brief_pass.complete(lambda p: owners.get(p.cgroup) == p.uid)
        self._brief_pass = None

    def _learn_subordinate_uids(self) -> None:
        """The owner of a job that no hook tracks may have some too."""
        if (owners := {job.uid for job in self.known.jobs}) - self._owners:
            self._owners = owners
            subordinate = search.accounts_for(self.known.jobs).subordinate
            self._accounts = self._accounts._replace(subordinate=subordinate)

    def _attribute(self) -> None:
        """Decides as an end hook would. It gives no job's mode, and so gets no permit."""
        self._learn_subordinate_uids()
        jobs = [
            job.tracked_by(supervisors_unknown=True) if self._may_run_unseen(job) else job
            for job in map(search.without_dead_anchor, self.known.jobs)
        ]
        ties = self._logins_met.ties(jobs, self._untracked_and_over())
        self.node = Node(self._processes, jobs, self._accounts, ties)
        orders = decision.Orders(self._policy)
        self._verdicts = decision.judge(self._processes, self.node, orders) if jobs else {}

    def _exempt_leftovers(self) -> None:
        """While its job runs, a process is simply that job's."""
        if not self._policy.spare:
            return
        leftovers = [
            (verdict.process, verdict.job)
            for verdict in filter(decision.may_be_exempted, self._verdicts.values())
            if not self.known.may_run(verdict.job) or verdict.job.key in self.known.held_up
        ]
        self._verdicts = decision.exempt(self._verdicts, self._by_spare_entries(leftovers))

    def _exempt_servers(self) -> None:
        """Those that her other jobs use, and then those of an exempt process's mounts."""
        over = {job.key: job for job in self.known.jobs if not self.known.may_run(job)}
        left = [
            verdict
            for verdict in (self._verdicts.values() if over or self.known.held_up else ())
            if verdict.job.key in over or verdict.job.key in self.known.held_up
        ]
        if not (candidates := list(filter(decision.may_be_exempted, left))):
            return
        from jobreaper.reaping import mount_servers, server_search  # most nodes have no leftover

        def is_doomed(process: Process) -> bool:
            is_held_up = self._verdicts[process.pid].job.key not in over
            return is_held_up and server_search.holds_output(process)

        handed = server_search.ServerSearch(over.values(), is_doomed).exemptions(candidates)
        self._verdicts = decision.exempt(self._verdicts, handed)
        left = [self._verdicts[each.process.pid] for each in left]
        kept = mount_servers.MountServers(left, is_doomed).exemptions(left)
        self._verdicts = decision.exempt(self._verdicts, kept)

    def _by_spare_entries(
        self, processes: Sequence[tuple[Process, Job | None]]
    ) -> dict[int, Exemption]:
        if not (self._policy.spare and processes):
            return {}
        from jobreaper.reaping.spare_search import SpareSearch  # most policies have no use for it

        now = proc.now_ticks()
        earlier = {job.key: Spared(now) for job in self.known.jobs if self.known.may_run(job)}
        earlier.update({t.job.key: job_files.spared_of(t, now) for t in self.tracked_jobs})
        return SpareSearch(self._policy.spare, earlier).exemptions(processes)

    def _may_run_unseen(self, job: Job) -> bool:
        """Only root can tell which job a supervisor runs."""
        return not job.tracking.supervisors and self.known.states[job.key] != OVER

    def _make_entries(self) -> list[Entry]:
        supervised = {each: job for job in self.known.jobs for each in job.tracking.supervisors}
        in_login: set[int] = set()
        entries = []
        for process in self._processes:
            verdict = self._verdicts.get(process.pid)
            is_settled = process.is_brief and verdict is not None  # by its cgroup
            if process.ppid in in_login or (not is_settled and _is_login(process)):
                in_login.add(process.pid)
            if verdict and self._is_the_jobs(verdict):
                entries.append(self._of_job(verdict))
                continue
            is_users = self._accounts.is_persons(process.uid)
            if process.pid in self.services:
                kind = SERVICE if is_users else SYSTEM
            else:
                kind = LOGIN if process.pid in in_login else UNTIED if is_users else SYSTEM
            if job := supervised.get(process.id):
                entries.append(Entry(process, SYSTEM, job, remark="supervises the job"))
            elif verdict:
                entries.append(_spared(verdict, kind))
            else:
                entries.append(Entry(process, kind))
        return entries

    def _is_the_jobs(self, verdict: Verdict) -> bool:
        """Some reasons to spare a process leave it the job's for as long as that runs."""
        if verdict.objection == vetoes.SYSTEM_JOB:
            return self.known.states[verdict.job.key] == base.LIVE
        return verdict.is_the_jobs or verdict.objection == logins.SHARED

    def _of_job(self, verdict: Verdict) -> Entry:
        process, job, evidence, objection, *_ = verdict
        key = job.key
        if verdict.exemption:
            return Entry(process, SPARED, job, evidence, objection, verdict.exemption)
        if objection == logins.SHARED or key in self.known.being_reaped:
            return Entry(process, LIVE, job, evidence, objection or "its job is ending")
        if key in self.known.held_up:
            return Entry(process, ROGUE, job, evidence, "its job's end is held up")
        return Entry(process, _BY_JOB_STATE[self.known.states[key]], job, evidence)


def _is_wired() -> bool:
    """By `install`, or by hand. A tag may then be all that shows of a job."""
    return bool(job_files.keys()) or any(install_notes.has(each.name) for each in base.every())


def _spared(verdict: Verdict, kind: str) -> Entry:
    process, job, evidence, objection, *_ = verdict
    if objection == vetoes.SYSTEM_JOB:
        return Entry(process, kind, job, evidence, objection)
    return Entry(process, kind, None, evidence, f"not job {job.label}'s: {objection}")


def _ended_with_job(entry: Entry) -> bool:
    """The job and its process both ended between our pass and the scheduler's answer."""
    by_mark = {model.MARK, model.LOGIN, model.ANCESTRY}.issuperset(entry.evidence[:1])
    return by_mark and not proc.current(entry.process.id)


def _is_login(process: Process) -> bool:
    return bool(process.login) or (process.uid != 0 and sessions.is_transport(process))
