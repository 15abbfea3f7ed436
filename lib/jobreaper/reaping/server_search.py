"""Gather what `sharing` needs: the servers among leftovers, and the jobs that may use them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from jobreaper import model
from jobreaper.config.policy import Policy
from jobreaper.kernel import children, memory, scan, sockets
from jobreaper.kernel.sockets import Socket
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Exemption, Job, Process, ProcessId, TrackedJob, Verdict
from jobreaper.reaping import containers, known_servers, logins, sharing
from jobreaper.reaping.decision import Orders
from jobreaper.reaping.search import Search
from jobreaper.reaping.sharing import Server
from jobreaper.schedulers import base
from jobreaper.state import handovers, job_files
from jobreaper.state.handovers import Handover, Shared, Taker

_PATIENCE = 5.0
# So many of the eldest are examined for a job that no hook tracks. It keeps a large end quick.
_MOST_WITHOUT_TRACKED_JOB = 100
# A job whose processes have their grace may still need a server, to save its work.
_MAY_USE = (job_files.RUNNING, job_files.TERMINATED, job_files.ENDING)

Held = Mapping[int, Collection[str]]  # by pid: its open files and sockets


class _Seen(NamedTuple):
    servers: Sequence[Server] = ()
    others: Sequence[Taker] = ()
    jobs_by_pid: Mapping[int, tuple[str, ...]] = {}
    in_doubt: Collection[int] = ()


class ServerSearch:
    """For the leftovers of jobs that are `ending`. Every dictionary here is by the job's key.

    A server that `is_doomed` cannot be kept, as the scheduler is about to kill it.
    """

    def __init__(
        self, ending: Collection[Job], is_doomed: Callable[[Process], bool] = lambda each: False
    ) -> None:
        self.earlier: dict[str, Handover] = {}
        self.handed: dict[str, list[Shared]] = {}
        self.lost: dict[str, list[Shared]] = {}
        self._ending = {job.key for job in ending}
        self._is_doomed = is_doomed
        self._seen: dict[str, _Seen] = {}
        self._needed_outside: dict[str, set[ProcessId]] = {}

    def exemptions(self, verdicts: Sequence[Verdict]) -> dict[int, Exemption]:
        """By pid. Sockets are read at a job's first look only; later ones follow what forks."""
        by_job = defaultdict(list)
        for verdict in verdicts:
            by_job[verdict.job.key].append(verdict)
        found = {}
        for key, each in by_job.items():
            job, leftovers = each[0].job, [verdict.process for verdict in each]
            if key not in self._needed_outside:
                self._needed_outside[key] = _needed_outside(job, leftovers, verdicts)
            for helper in (p for p in leftovers if p.id in self._needed_outside[key]):
                if not self._is_doomed(helper):
                    found[helper.pid] = containers.NEEDED_OUTSIDE
            found.update(self._of_job(job, leftovers))
        return found

    def is_in_doubt(self, job: Job) -> bool:
        return bool(self._seen[job.key].in_doubt)

    def _of_job(self, job: Job, leftovers: list[Process]) -> dict[int, Exemption]:
        key = job.key
        if key not in self._seen:
            self.earlier[key] = handovers.load(job)
            self._seen[key] = self._look(job, leftovers) if _will_be_reaped(job) else _Seen()
            self.handed[key] = list(self.earlier[key].servers)
            doomed = {s.process.id for s in self._seen[key].servers if self._is_doomed(s.process)}
            self.lost[key] = [s for s in self._shared(key, leftovers) if s.process in doomed]
        seen = self._seen[key]
        may_be_used = seen.others or seen.in_doubt
        lasting = [each for each in leftovers if may_be_used and not self._is_doomed(each)]
        self.handed[key] = self._shared(key, lasting)
        in_doubt = {each.pid: sharing.IN_DOUBT for each in lasting if each.pid in seen.in_doubt}
        return {**in_doubt, **sharing.exemptions(self.handed[key])}

    def _shared(self, key: str, leftovers: list[Process]) -> list[Shared]:
        seen, living = self._seen[key], {each.id for each in leftovers}
        servers = [each for each in seen.servers if each.process.id in living]
        so_far = self.earlier[key]._replace(servers=tuple(self.handed[key]))
        return sharing.shared(leftovers, servers, seen.others, seen.jobs_by_pid, so_far)

    def _look(self, job: Job, leftovers: list[Process]) -> _Seen:
        others = _among(self._tracked_takers, job)
        eldest = sorted(leftovers, key=model.eldest_first)
        examined = eldest if others else _likeliest_servers(eldest)
        held = None
        try:
            held = _held_by(examined)
            table = self._sockets if any(map(_has_socket, held.values())) else {}
            found = _servers(examined, held, table, self.earlier[job.key])
            if found:
                if self._untracked_takers is None:
                    return self._in_doubt(job, eldest, examined, held, has_server=True)
                others += _among(self._untracked_takers, job)
            if not (found and others):
                return _Seen()
            ours = {each for links in held.values() for each in links}
            has_client = any(not peers <= ours for peers in found.values())
            theirs = _processes_of([each.job for each in others]) if has_client else []
            holders = {**_held_by([each.process for each in theirs]), **held}
        except OSError:
            return self._in_doubt(job, eldest, examined, held)
        attached = _attached(list(found), examined, held, table)
        servers = [
            server._replace(
                clients=frozenset(pid for pid, links in holders.items() if peers & set(links)),
                attached=frozenset(attached[server.process.pid]),
            )
            for server, peers in found.items()
        ]
        return _Seen(servers, others, {each.process.pid: each.job.identity[:3] for each in theirs})

    def _in_doubt(
        self,
        job: Job,
        eldest: list[Process],
        examined: list[Process],
        held: Held | None,
        *,
        has_server: bool = False,
    ) -> _Seen:
        """The sockets of these leftovers could not be read, or the jobs that no hook tracks."""
        earlier, untracked = self.earlier[job.key], self._untracked_takers
        may_have_unseen_user = untracked is None and (has_server or earlier.servers)
        if untracked is None:  # those that were handed a server keep it
            untracked = [t for each in earlier.servers for t in each.takers if not t.spool]
        others = _among([*self._tracked_takers, *untracked], job)
        if not (others or may_have_unseen_user):
            return _Seen()
        known = list(_servers(examined, {}, {}, earlier))
        return _Seen(known, others, in_doubt=_may_serve(eldest, held))

    @cached_property
    def _tracked_jobs(self) -> list[TrackedJob]:
        return job_files.load_all()

    @cached_property
    def _tracked_takers(self) -> list[Taker]:
        """One whose end hook never came counts until `sweep` has found that out."""
        running = (each for each in self._tracked_jobs if each.state in _MAY_USE)
        return [Taker(t.job, t.spool) for t in running if t.job.key not in self._ending]

    @cached_property
    def _untracked_takers(self) -> list[Taker] | None:
        """A job in a queue that is not wired is a job all the same. None is not known."""
        tracked = {each.job.identity[:3] for each in self._tracked_jobs}
        known = {each.pid for t in self._tracked_jobs for each in t.job.tracking.supervisors}

        def read() -> Iterator[dict[str, object]]:
            roots = [p for p in scan.afresh() if p.uid == 0 and known.isdisjoint((p.pid, p.ppid))]
            names = {each.name for each in roots}
            for scheduler in (each for each in base.every() if names & set(each.supervisors)):
                yield from (job.to_json() for job in scheduler.running_jobs().untracked(roots))

        try:
            jobs = map(Job.from_json, children.stream(_PATIENCE, read))  # its files may be on NFS
            verdicts = _processes_of([job for job in jobs if job.identity[:3] not in tracked])
        except OSError:
            return None
        # The supervisor of a job that has just ended is still there, with nothing below it.
        running = {each.job.key: each.job for each in verdicts if model.ANCESTRY in each.evidence}
        return list(map(Taker, running.values()))

    @cached_property
    def _sockets(self) -> dict[str, Socket]:
        def read() -> dict[str, tuple[str, bool, str]]:
            return {name: (*each,) for name, each in sockets.table().items()}

        return {name: Socket(*each) for name, each in children.within(_PATIENCE, read).items()}


def _needed_outside(
    job: Job, leftovers: list[Process], ending: Sequence[Verdict]
) -> set[ProcessId]:
    """The helpers that all her containers share, if one of those runs and is not `ending`."""
    named = [each for each in leftovers if containers.is_helper(each, None)]
    commands = memory.commands(named) if named else {}
    shared = {
        each.id
        for each in named
        if known_servers.is_known(each.name, commands.get(each.id, ""), among=known_servers.PODMAN)
    }
    if not shared:
        return set()
    hers = {
        each.id for each in scan.named(containers.CONMON, 0, 0, not_of=()) if each.uid == job.uid
    }
    return shared if hers - {each.process.id for each in ending} else set()


def _likeliest_servers(eldest_first: Sequence[Process]) -> list[Process]:
    """A sample, and all that have the name of a known server."""
    sampled = {each.pid for each in model.sample_of(eldest_first)[:_MOST_WITHOUT_TRACKED_JOB]}
    names = set(filter(known_servers.may_be_known, {each.name for each in eldest_first}))
    return [each for each in eldest_first if each.pid in sampled or each.name in names]


def _among(takers: Sequence[Taker], job: Job) -> list[Taker]:
    """Those that may take this job's servers. One part stands for a whole job."""
    return list({each.name: each for each in takers if sharing.may_take(each.job, job)}.values())


def _will_be_reaped(job: Job) -> bool:
    """Only root can leave the file by which a later hook finds the job's leftovers."""
    return os.geteuid() == 0 or any(each.job.key == job.key for each in job_files.parts_of(job))


def _processes_of(jobs: Sequence[Job]) -> list[Verdict]:
    orders = Orders(Policy(reap_system_jobs=True), dry_run=True)
    verdicts = Search(jobs, orders).look()
    return [each for each in verdicts if each.objection in ("", logins.SHARED)]


def _held_by(processes: Sequence[Process]) -> Held:
    """One that has exited, or that only root may look at, is left out."""

    def read() -> dict[int, list[str]]:
        held = {}
        for process in processes:
            with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                held[process.pid] = list(memory.open_paths(process.pid))
        return held

    return children.within(_PATIENCE, read) if processes else {}


def _may_serve(eldest_first: Sequence[Process], held: Held | None) -> set[int]:
    """The pids of those that have a socket, if `held` is known, and of what they have started."""
    pids: set[int] = set()
    for each in eldest_first:
        if held is None or _has_socket(held.get(each.pid, ())) or each.ppid in pids:
            pids.add(each.pid)
    return pids


def _has_socket(links: Collection[str]) -> bool:
    return any(each.startswith(sockets.SOCKET) for each in links)


def _servers(
    eldest_first: Sequence[Process], held: Held, table: Mapping[str, Socket], earlier: Handover
) -> dict[Server, set[str]]:
    """Each with the far ends of its connections. A worker that shares a listener is no server."""
    was_known: dict[ProcessId, bool] = {each.process: each.is_known for each in earlier.servers}
    named = [each for each in eldest_first if known_servers.may_be_known(each.name)]
    commands = memory.commands(named) if named else {}
    found: dict[Server, set[str]] = {}
    serving: dict[int, dict[str, Server]] = {}  # by pid and address: itself, or an ancestor
    for process in eldest_first:
        links = held.get(process.pid, ())
        own = [table[each] for each in links if each in table]
        inherited = serving.get(process.ppid, {})
        addresses = {each.address for each in own if each.is_listening} - inherited.keys()
        is_known = was_known.get(process.id) or (
            known_servers.may_be_known(process.name)
            and known_servers.is_known(process.name, commands.get(process.id, ""), addresses, links)
        )
        server = Server(process, is_known)
        if addresses or is_known or process.id in was_known:
            found[server] = set()
        serving[process.pid] = {**inherited, **dict.fromkeys(addresses, server)}
        for each in own:
            if each.peer and each.address in serving[process.pid]:
                found[serving[process.pid][each.address]].add(each.peer)
    return found


def _attached(
    servers: Sequence[Server], leftovers: Sequence[Process], held: Held, table: Mapping[str, Socket]
) -> dict[int, set[int]]:
    """By a server's pid: the orphans that work for it."""
    pids = {each.pid for each in leftovers}
    orphans = [each for each in leftovers if each.ppid not in pids]
    has_terminals = any(known_servers.runs_terminals(each.process.name) for each in servers)
    environments = memory.environments(orphans, ("TMUX", "STY")) if has_terminals else {}
    attached: dict[int, set[int]] = defaultdict(set)
    for orphan in orphans:
        # tmux and screen give their pid to all that runs in their windows.
        variables = environments.get(orphan.id, {})
        named = (
            *variables.get("TMUX", "").split(",")[-2:-1],
            variables.get("STY", "").split(".")[0],
        )
        # An ssh master leaves its ProxyCommand behind when it detaches, and talks to it by pipes.
        source = sockets.streams(orphan.pid)[0]
        source = table[source].peer if source in table else source
        is_piped = source.startswith((sockets.PIPE, sockets.SOCKET))
        for pid in (each.process.pid for each in servers):
            is_fed = is_piped and source in held.get(pid, ()) and source not in sockets.streams(pid)
            if str(pid) in named or is_fed:
                attached[pid].add(orphan.pid)
    return attached


def holds_output(process: Process) -> bool:
    """A scheduler may not end a job while one of its leftovers can still write to its output."""
    return any(each.startswith(sockets.PIPE) for each in sockets.streams(process.pid)[1:])
