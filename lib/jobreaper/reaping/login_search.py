"""What a search learns of users' logins and environments as it meets their processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial

from jobreaper.kernel import accounts, memory, network, proc, sessions
from jobreaper.model import Job, Process, ProcessId
from jobreaper.reaping import logins
from jobreaper.schedulers import base, marks
from jobreaper.state import login_claims
from jobreaper.state.login_claims import Claim

_VARIABLES = (*marks.VARIABLES, "SSH_CONNECTION", "SSH_TTY")
_MANY_PROCESSES = 400

ANY_ADDRESS = "*"  # for a job whose nodes are not known; good for a listing, not for a signal

Ties = dict[str, tuple[Job, str]]


class LoginSearch:
    def __init__(self, uids: Iterable[int]) -> None:
        self.unread: set[ProcessId] = set()
        self.named: dict[tuple[int, str], base.Name] = {}  # by uid and mark: the jobs met
        self._learnt: set[ProcessId] = set()
        # Of those that have a login, or any of the variables.
        self._facts: dict[ProcessId, tuple[str, tuple[str, ...], str]] = {}  # login, marks, service
        self._logins: dict[ProcessId, str] = {}
        self._opened = proc.now_ticks()
        self._files: dict[int, dict[str, Claim]] = defaultdict(dict)
        self._noted: dict[int, dict[str, list[Claim]]] = {}
        self._eldest: dict[str, int] = {}  # by login: when its first process started
        self._carried: dict[int, dict[str, list[Claim]]] = defaultdict(lambda: defaultdict(list))
        self._met: set[str] = set()
        self._is_one_login = cache(_is_one_login)
        self._read_variables = cache(_read_variables)  # a job's processes have the same
        self._addresses_of = cache(network.addresses_of)
        for uid in uids:
            self.read_claims(uid)

    def read_claims(self, uid: int) -> None:
        login_claims.read(uid, self._files[uid])
        self._noted[uid] = {}
        for claim in sorted(self._files[uid].values(), key=lambda claim: claim.ticks):
            self._noted[uid].setdefault(claim.login, []).append(claim)

    def since(self, job: Job) -> int:
        """A login that the job claims may be older than the job."""
        claims_any = any(logins.is_for(claim, job) for claim in self._files[job.uid].values())
        return 0 if claims_any else job.start

    def annotated(self, processes: list[Process]) -> list[Process]:
        if not self._facts:
            return processes
        pids = {identity.pid for identity in self._facts}  # far cheaper to ask than an identity
        facts = (p.pid in pids and self._facts.get(p.id) for p in processes)
        return [
            process._replace(login=known[0], marks=known[1], service=known[2]) if known else process
            for process, known in zip(processes, facts)
        ]

    def has_evidence(self) -> bool:
        """Whether any process has a mark, or any login a claim."""
        has_claims = any(self._noted.values()) or any(self._carried.values())
        return has_claims or any(found for _, found, _ in self._facts.values())

    def login_of(self, process: Process) -> str:
        """As it was when first known, which outlasts the process."""
        identity = process.id
        if not self._logins.get(identity):
            self._logins[identity] = sessions.login_of(process)
        return self._logins[identity]

    def learn(self, processes: Iterable[Process]) -> bool:
        """True if any of them was new."""
        new = {
            identity: process
            for process in processes
            if (identity := process.id) not in self._learnt
            and not sessions.is_in_session_since(process, self._opened)
        }
        self._learnt.update(new)
        ahead = None
        if len(new) > _MANY_PROCESSES:
            ahead = memory.EnvironmentsAhead([identity.pid for identity in new], _VARIABLES)
        sessions_of = {identity: self.login_of(process) for identity, process in new.items()}
        for uid in {new[identity].uid for identity, login in sessions_of.items() if login}:
            self.read_claims(uid)  # another session may have joined a login meanwhile
        # What sshrc has noted counts, so there is no need to read, which takes time and may block.
        unnoted = [
            process
            for identity, process in new.items()
            if sessions_of[identity] not in self._noted.get(process.uid, ())
        ]
        environments = ahead.of(unnoted) if ahead else memory.environments(unnoted, _VARIABLES)
        if len(environments) < len(unnoted):
            missed = (each.id for each in unnoted if each.id not in environments)
            self.unread.update(filter(proc.current, missed))
        for identity, process in new.items():
            if sessions_of[identity] or environments.get(identity):
                self._note(process, sessions_of[identity], environments.get(identity, {}))
        self._learn_carried_claims(self.annotated(unnoted), environments)
        return bool(new)

    def claims_on(self, uid: int, login: str) -> list[Claim]:
        return self._noted.get(uid, {}).get(login) or self._carried[uid].get(login, [])

    def ties(self, jobs: Sequence[Job], over: Sequence[Job] = ()) -> Ties:
        """For each login met that concerns one of the jobs: the job, and any objection.

        For a listing, `over` are jobs that have ended, though nothing has released their claims.
        """
        by_mark = {(job.uid, mark): job for job in jobs for mark in job.tracking.marks}
        only_job = {job.uid: job for job in by_mark.values()}
        ties: Ties = {}
        for uid in only_job:
            for login in self._met.intersection([*self._noted[uid], *self._carried[uid]]):
                made = self.claims_on(uid, login)
                named = [by_mark.get((uid, mark)) for claim in made for mark in claim.marks]
                named = [each for each in named if each and any(_names(c, each) for c in made)]
                job = next(filter(None, reversed(named)), only_job[uid])
                if (objection := self._objection(job, login, made, over)) is not None:
                    ties[login] = (job, objection)
        return ties

    def release(self, jobs: Sequence[Job]) -> None:
        """Before the logins are judged: of two jobs that end at once, one then sees both."""
        for job in jobs:
            for made in self._noted[job.uid].values():
                own = [claim for claim in made if logins.is_for(claim, job)]
                for claim in own if len(own) < len(made) else ():
                    login_claims.release(job.uid, claim)

    def _note(self, process: Process, session: str, environment: Mapping[str, str]) -> None:
        login = session or sessions.by_connection(environment)
        found, job_named = self._read_variables(tuple(environment.items()))
        service = proc.service_of(process.pid) if login or found else ""
        self._facts[process.id] = (login, found, service)
        names = [job_named]
        if login not in self._met:
            names += (claim.job for claim in self._noted.get(process.uid, {}).get(login, ()))
        self.named.update({(process.uid, name.mark): name for name in filter(None, names)})
        self._met.add(login)
        self._eldest[login] = min(process.start, self._eldest.get(login, process.start))

    def _objection(
        self, job: Job, login: str, made: list[Claim], over: Sequence[Job]
    ) -> str | None:
        def is_released(claim: Claim) -> bool:
            has_ended = any(each.uid == job.uid and logins.is_for(claim, each) for each in over)
            return has_ended or login_claims.is_released(job.uid, claim)

        if login in self._noted[job.uid] and self._eldest[login] < made[0].ticks:
            made = [Claim(login, self._eldest[login], made[0].source), *made]  # an unnoted session
        objection = logins.objection(job, made, partial(self._is_jobs_host, job), is_released)
        if objection and login.startswith(sessions.BY_CONNECTION):
            # `qsub -V` gives a job the SSH_CONNECTION of the shell that submitted it.
            return None if objection == logins.FROM_ELSEWHERE else objection
        return (
            logins.IMPURE
            if objection == "" and not self._is_one_login(login, job.uid, job.owner)
            else objection
        )

    def _is_jobs_host(self, job: Job, address: str) -> bool:
        address = address.removeprefix("::ffff:").partition("%")[0]
        if address in job.addresses or ANY_ADDRESS in job.addresses:
            return True
        if network.is_among(job.node, job.nodes) and network.is_local(address):
            return True
        return bool(address) and address in self._addresses_of(job.nodes)

    def _learn_carried_claims(
        self, processes: list[Process], environments: Mapping[ProcessId, Mapping[str, str]]
    ) -> None:
        """Where sshrc did not run, the processes' own variables are all there is."""
        if not (in_logins := [process for process in processes if process.login]):
            return
        parents = {process.pid: process.ppid for process in processes}
        above_a_mark: set[int] = set()
        for pid in (process.pid for process in processes if marks.strong(process.marks)):
            while (pid := parents.get(pid, 0)) and pid not in above_a_mark:
                above_a_mark.add(pid)
        for process in sorted(in_logins, key=lambda process: process.start):
            environment = environments.get(process.id, {})
            source = environment.get("SSH_CONNECTION", "").partition(" ")[0]
            # MPICH's proxy has no mark, but gives one to its ranks.
            is_proxy = process.pid in above_a_mark and "SSH_TTY" not in environment
            found = marks.strong(process.marks)
            if source and (found or not is_proxy):
                made = self._carried[process.uid][process.login]
                if all(claim.marks != found for claim in made):  # the eldest speaks for the rest
                    made.append(Claim(process.login, process.start, source, found))


def _read_variables(pairs: Iterable[tuple[str, str]]) -> tuple[tuple[str, ...], base.Name | None]:
    environment = dict(pairs)
    return marks.of(environment), marks.job_named(environment)


def _is_one_login(login: str, uid: int, owner: str) -> bool:
    """A container that she has started there may run under a subordinate uid."""
    known = cache(lambda: accounts.read({uid: owner}, ()))
    return sessions.is_one_login(login, lambda each: each == uid or known().belongs_to(each, uid))


def _names(claim: Claim, job: Job) -> bool:
    return marks.name_job(claim.marks, job.tracking.marks)
