"""Which of a job's leftovers are handed to its owner's other jobs. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from jobreaper import model
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Exemption, Job, Process
from jobreaper.reaping import known_servers
from jobreaper.spool.server_events import name_jobs
from jobreaper.state.handovers import Handover, Shared, Taker

IN_DOUBT = Exemption(
    "her other jobs may use it; they or its sockets could not be read", is_sure=False
)


class Server(NamedTuple):
    process: Process
    is_known: bool = False  # at its default address
    clients: frozenset[int] = frozenset()  # the pids of those that are connected to it
    attached: frozenset[int] = frozenset()  # of those that work for it, but are not its children


def may_take(other: Job, job: Job) -> bool:
    """Only another job of the same person's. One around `job`, as for `run`, is not another."""
    is_around = other.tracking.tag != 0 and other.tracking.tag == job.tracking.outer_tag
    is_same = other.identity[:3] == job.identity[:3]
    return (other.uid, other.boot_id) == (job.uid, job.boot_id) and not (is_same or is_around)


def shared(
    leftovers: Sequence[Process],
    servers: Sequence[Server],
    others: Sequence[Taker],
    jobs_by_pid: Mapping[int, tuple[str, ...]],
    earlier: Handover,
) -> list[Shared]:
    """`others` may take them. `jobs_by_pid` gives the `Taker.name` for their processes."""
    before = {each.process: each for each in earlier.servers}
    using = {pid: {name} for pid, name in jobs_by_pid.items()}
    found: dict[int, Shared] = {}
    # What is handed on may itself use a server, as an ssh master uses an agent.
    for _ in servers:
        last_round = dict(found)
        for server in servers:
            former = before.get(server.process.id)
            if takers := _takers(server, others, using, former):
                process = server.process
                members = _members(server, leftovers, takers, former, earlier.stages_ended)
                found[process.pid] = Shared(
                    process.id, process.name, server.is_known, takers, members
                )
                for member in members:
                    using.setdefault(member.pid, set()).update(each.name for each in takers)
        if found == last_round:
            break
    return list(found.values())


def exemptions(servers: Sequence[Shared]) -> dict[int, Exemption]:
    found = {}
    for server in servers:
        handed = f"handed to {name_jobs([each.job.label for each in server.takers])}"
        with_server = Exemption(f"{handed}, with pid {server.process.pid}")
        found.update({member.pid: with_server for member in server.members})
        found[server.process.pid] = Exemption(handed)
    return found


def _takers(
    server: Server,
    others: Sequence[Taker],
    using: Mapping[int, Collection[tuple[str, ...]]],
    former: Shared | None,
) -> tuple[Taker, ...]:
    """A job that has been handed a server keeps it between two connections."""
    connected = {name for pid in server.clients for name in using.get(pid, ())}
    connected.update(each.name for each in (former.takers if former else ()) if each.is_connected)
    return tuple(
        each._replace(is_connected=each.name in connected)
        for each in others
        if server.is_known or each.name in connected
    )


def _members(
    server: Server,
    leftovers: Sequence[Process],
    takers: Sequence[Taker],
    former: Shared | None,
    stages_ended: int,
) -> frozenset[model.ProcessId]:
    top = server.process
    pids = {each.pid for each in leftovers}
    branches: dict[int, int] = {}  # by pid: the eldest below the server that it descends from
    for process in sorted(leftovers, key=model.eldest_first):
        # The stages left only what was spared, so an orphan that is younger descends from that.
        is_later = process.ppid not in pids and 0 < stages_ended <= process.start
        was_member = former is not None and (is_later or process.id in former.members)
        if process.pid == top.pid:
            continue
        if branch := branches.get(process.ppid) or branches.get(process.sid):
            branches[process.pid] = branch
        elif top.pid in (process.ppid, process.sid) or process.pid in server.attached or was_member:
            branches[process.pid] = process.pid
    below = [each for each in leftovers if each.pid in branches]
    first = min(each.job.start for each in takers)
    if former and known_servers.runs_terminals(top.name):
        # A window that was not handed on lives only if its job is observed.
        closed = {p.pid for p in below if p.start < first and p.id not in former.members}
        below = [each for each in below if branches[each.pid] not in closed]
    if _may_close_windows(top, takers, former):
        theirs = {branches[each.pid] for each in below if each.start >= first}
        # With its last window the server would exit.
        if any(each.pid in theirs and each.ppid == top.pid for each in below):
            below = [each for each in below if branches[each.pid] in theirs]
    return frozenset(each.id for each in (top, *below))


def _may_close_windows(server: Process, takers: Sequence[Taker], former: Shared | None) -> bool:
    """At a job's end, a window in which all is older than the jobs that remain is not theirs.

    A job that is connected may be attached to any window.
    """
    remaining = {each.name for each in takers}
    has_one_ended = former is None or any(each.name not in remaining for each in former.takers)
    is_attached = any(each.is_connected for each in takers)
    return known_servers.runs_terminals(server.name) and has_one_ended and not is_attached
