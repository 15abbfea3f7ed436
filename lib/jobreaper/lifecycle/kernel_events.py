"""Gather what the kernel saw of a job's end, as events for its record."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from jobreaper import units
from jobreaper.errors import Failure
from jobreaper.kernel import cgroup, children, oom, proc, witness
from jobreaper.kernel.witness import TracedSignal
from jobreaper.model import Event, Job, ProcessId, TrackedJob, WitnessPids
from jobreaper.schedulers import base
from jobreaper.spool import append
from jobreaper.spool.entries import guarded, log_excerpt

_MAX_SIGNALS = 50
_MOST_VICTIMS = 5
_PATIENCE = 2.0
_JUST_BEFORE = 10.0  # a large process takes some seconds to go
_AT_THE_END = 2.0  # from a command's death to the end hook of a shell that ends with it


def witness_pids(job: Job, top: ProcessId | None) -> WitnessPids | None:
    """Turns the witness on. `top` is the job's first process, if it is known."""
    own = [*job.tracking.supervisors, *filter(None, [top])]
    exits = base.gathered(lambda each: each.traced_exits)
    pids = children.within(_PATIENCE, lambda: witness.turn_on(exits) and witness.machine_pids(own))
    if not isinstance(pids, list):
        return None
    count = len(job.tracking.supervisors)
    return WitnessPids(tuple(pids[:count]), tuple(pids[count:]), pids == [p.pid for p in own])


def gather(tracked: TrackedJob, top_pid: int = 0) -> list[Event]:
    """For a job that did not simply exit 0."""
    with suppress(OSError):
        # With no witness and no kill on the node there is no log to read, so nothing can block.
        if not tracked.witness and oom.count() == tracked.oom_kills:
            return [_out_of_memory(tracked, set())]

    def look() -> list[Event]:
        known = _recorded_processes(tracked)
        traced = witness.read() if tracked.witness and witness.is_on() else None
        roles = _roles(tracked, traced or [], known)
        pids = {pid for pid, role in roles.items() if role == "job"}
        top = top_pid if top_pid and witness.pids_are_ours() else 0
        events = [_out_of_memory(tracked, pids, top)]
        if traced is not None:
            since = tracked.job.start / proc.TICKS_PER_SECOND
            events += [
                log_excerpt("witness", [], lost=witness.lost_since(since)),
                *_witnessed(traced, roles, since),
            ]
        return events

    return guarded(look)


def witnessed_since(
    tracked: TrackedJob, traced: Sequence[TracedSignal], members: Mapping[int, str], since: float
) -> list[Event]:
    """For a job that still runs: the buffer may have lost these by the time that it ends."""
    since = max(since, tracked.job.start / proc.TICKS_PER_SECOND)
    return list(_witnessed(traced, _roles(tracked, traced, members), since))


def _recorded_processes(tracked: TrackedJob) -> dict[int, str]:
    from jobreaper.spool import reading  # `gather` seldom comes this far

    with suppress(OSError, Failure):
        record = reading.read(f"{tracked.spool}/{append.record_name(tracked.job)}")
        trees = (event["tree"] for event in record.of_kind("snapshot", "terminate")[-3:])
        return {e["pid"]: e["name"] for tree in trees for e in tree if e["uid"] == tracked.job.uid}
    return {}


def _roles(
    tracked: TrackedJob, traced: Sequence[TracedSignal], known: Mapping[int, str]
) -> dict[int, str]:
    """Whether each process is a supervisor or the job's own, by the witness's pid."""
    noted = tracked.witness or WitnessPids(direct=witness.pids_are_ours())
    roles = dict.fromkeys(known, "job") if noted.direct else {}
    for each in traced:  # a pid that has another name by now is another's
        if known.get(each.target, each.target_name) != each.target_name:
            roles.pop(each.target, None)
    roles.update(
        {**dict.fromkeys(noted.job, "job"), **dict.fromkeys(noted.supervisors, "supervisor")}
    )
    roles.pop(0, None)
    start = tracked.job.start / proc.TICKS_PER_SECOND
    # A child ends before its parent does, so going back in time meets the parent first.
    for each in reversed(traced):
        if each.signal == signal.SIGCHLD and each.target in roles and each.uptime >= start:
            roles.setdefault(each.sender, "job")
    return roles


def _witnessed(
    traced: Sequence[TracedSignal], roles: Mapping[int, str], since: float
) -> Iterator[Event]:
    aimed = [
        each
        for each in traced
        if each.uptime > since
        and each.target in roles
        and each.signal not in (signal.SIGCHLD, signal.SIGURG)
        and roles.get(each.sender) != "supervisor"
    ]
    for each in aimed[-_MAX_SIGNALS:]:
        sender = {"pid": each.sender, "name": each.sender_name}
        event = append.stamped(
            "witnessed",
            signal=units.describe_signal(each.signal),
            sender={"pid": 0, "name": ""} if each.by_kernel else sender,
            from_job=not each.by_kernel and each.sender in roles,
            target={"pid": each.target, "name": each.target_name, "role": roles[each.target]},
        )
        yield {**event, **proc.moment_of(each.uptime * proc.TICKS_PER_SECOND)}


def _out_of_memory(tracked: TrackedJob, pids: set[int], top: int = 0) -> Event:
    """`top` is the machine's own pid of the job's top process, or 0."""
    job, pids = tracked.job, pids | {top}
    before, now = tracked.oom_kills, oom.count()
    on_node = None if before is None or now is None else now - before
    in_cgroup = cgroup.oom_kills(job.tracking.cgroup) if job.tracking.cgroup else None
    kills = oom.kills()[-on_node:] if on_node else []
    # The owner reads the record, so the kills of other users' processes stay out of it.
    of_owner = [kill for kill in kills if kill.uid == job.uid or kill.pid in pids]
    of_owner = [kill for kill in of_owner if _job_of_cgroup(kill, job) in ("", job.id)]
    own = [kill for kill in of_owner if kill.pid in pids or _was_in_cgroup(kill, job)]
    tie = ""
    if in_cgroup:
        tie = "its cgroup's memory.events counts the kill"
    elif own:
        tie = "the kernel's log names a process of the job"
    elif in_cgroup is None and any(abs(kill.seconds_ago) < _JUST_BEFORE for kill in of_owner):
        tie = "the kernel's log names a process of its owner at that moment"
    return log_excerpt(
        "kernel",
        (kill.line for kill in of_owner),
        oom_kills=on_node,
        oom_tie=tie,
        oom_of_top=any(kill.pid == top for kill in own),
        oom_at_end=any(abs(kill.seconds_ago) < _AT_THE_END for kill in own),
        oom_at_own_limit=bool(own) and own[-1].full_cgroup == job.tracking.cgroup != "",
        victims=[f"{kill.name} (pid {kill.pid})" for kill in own[-_MOST_VICTIMS:]],
    )


def _was_in_cgroup(kill: oom.Kill, job: Job) -> bool:
    path = job.tracking.cgroup
    is_below = bool(path) and f"{kill.cgroup}/".startswith(f"{path}/")
    return is_below or _job_of_cgroup(kill, job) == job.id


def _job_of_cgroup(kill: oom.Kill, job: Job) -> str:
    """By its name, as a scheduler may remove a job's cgroup before the end hook."""
    scheduler = base.find(job.scheduler)
    found = (re.search(each, kill.cgroup) for each in (scheduler.job_cgroups if scheduler else ()))
    return next((each[1] for each in found if each), "")
