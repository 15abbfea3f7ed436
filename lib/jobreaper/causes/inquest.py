"""Gather what the kernel saw of a job's end, as events for its record."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from jobreaper import units
from jobreaper.causes.facts import guarded as guarded
from jobreaper.causes.facts import testimony as testimony
from jobreaper.errors import Failure
from jobreaper.kernel import cgroup, children, oom, proc, witness
from jobreaper.kernel.witness import Sighting
from jobreaper.light_typing import Any
from jobreaper.model import Event, Job, ProcessId
from jobreaper.spool import append, find, layout
from jobreaper.spool.live import Watch

_MAX_SIGHTINGS = 50
_PATIENCE = 2.0
_JUST_BEFORE = 10.0  # a large process takes some seconds to go


def baseline(job: Job, top: ProcessId | None, *, witnessed: bool) -> dict[str, Any]:
    """What a later inquest compares with. `top` is the job's first process, if it is known."""
    notes: dict[str, Any] = {"oom_kills": oom.count()}
    if witnessed:
        own = [*job.supervisors, *filter(None, [top])]
        try:
            pids = children.within(
                _PATIENCE, lambda: witness.turn_on() and witness.machine_pids(own)
            )
        except OSError as error:
            return {**notes, "witness_fault": str(error)}
        if isinstance(pids, list):
            count = len(job.supervisors)
            notes["witness"] = {
                "supervisors": pids[:count],
                "job": pids[count:],
                "direct": pids == [p.pid for p in own],
            }
    return notes


def gather(watch: Watch) -> list[Event]:
    """For a job that did not simply exit 0."""

    def look() -> list[Event]:
        known = _recorded_processes(watch)
        sightings = witness.read() if "witness" in watch.notes and witness.is_on() else None
        family = _family(watch, sightings or [], known)
        events = [_out_of_memory(watch, {pid for pid, role in family.items() if role == "job"})]
        if sightings is not None:
            since = watch.job.start / proc.TICKS_PER_SECOND
            events += [
                testimony("witness", [], lost=witness.lost_since(since)),
                *_witnessed(sightings, family, since),
            ]
        return events

    return guarded(look)


def witnessed_since(
    watch: Watch, sightings: Sequence[Sighting], members: Mapping[int, str], since: float
) -> list[Event]:
    """For a job that still runs: the buffer may have lost these by the time that it ends."""
    since = max(since, watch.job.start / proc.TICKS_PER_SECOND)
    return list(_witnessed(sightings, _family(watch, sightings, members), since))


def _recorded_processes(watch: Watch) -> dict[int, str]:
    with suppress(OSError, Failure):
        record = find.read(f"{watch.spool}/{layout.record_name(watch.job)}")
        trees = (event["tree"] for event in record.of_kind("snapshot", "terminate")[-3:])
        return {e["pid"]: e["name"] for tree in trees for e in tree if e["uid"] == watch.job.uid}
    return {}


def _family(
    watch: Watch, sightings: Sequence[Sighting], known: Mapping[int, str]
) -> dict[int, str]:
    """By the machine's pid: "supervisor" or "job"."""
    noted = watch.notes.get(
        "witness", {"supervisors": [], "job": [], "direct": witness.pids_are_ours()}
    )
    family = dict.fromkeys(known, "job") if noted["direct"] else {}
    for sighting in sightings:  # a pid that has another name by now is another's
        if known.get(sighting.target, sighting.target_name) != sighting.target_name:
            family.pop(sighting.target, None)
    family.update(
        {**dict.fromkeys(noted["job"], "job"), **dict.fromkeys(noted["supervisors"], "supervisor")}
    )
    family.pop(0, None)
    start = watch.job.start / proc.TICKS_PER_SECOND
    # A child ends before its parent does, so going back in time meets the parent first.
    for sighting in reversed(sightings):
        if (
            sighting.signal == signal.SIGCHLD
            and sighting.target in family
            and sighting.uptime >= start
        ):
            family.setdefault(sighting.sender, "job")
    return family


def _witnessed(
    sightings: Sequence[Sighting], family: Mapping[int, str], since: float
) -> Iterator[Event]:
    aimed = [
        each
        for each in sightings
        if each.uptime > since
        and each.target in family
        and each.signal not in (signal.SIGCHLD, signal.SIGURG)
        and family.get(each.sender) != "supervisor"
    ]
    for each in aimed[-_MAX_SIGHTINGS:]:
        sender = {"pid": each.sender, "name": each.sender_name}
        event = append.stamped(
            "witnessed",
            signal=units.describe_signal(each.signal),
            sender={"pid": 0, "name": ""} if each.by_kernel else sender,
            from_job=not each.by_kernel and each.sender in family,
            target={"pid": each.target, "name": each.target_name, "role": family[each.target]},
        )
        yield {**event, **proc.moment_of(each.uptime * proc.TICKS_PER_SECOND)}


def _out_of_memory(watch: Watch, pids: set[int]) -> Event:
    job = watch.job
    before, now = watch.notes.get("oom_kills"), oom.count()
    on_node = None if before is None or now is None else now - before
    in_cgroup = cgroup.oom_kills(job.cgroup) if job.cgroup else None
    kills = oom.kills()[-on_node:] if on_node else []
    # She reads the record, so what befell other users stays out of it.
    hers = [kill for kill in kills if kill.uid == job.uid or kill.pid in pids]
    tie = ""
    if in_cgroup:
        tie = "its cgroup's memory.events counts the kill"
    elif any(
        kill.pid in pids or (job.cgroup and f"{kill.cgroup}/".startswith(f"{job.cgroup}/"))
        for kill in hers
    ):
        tie = "the kernel's log names a process of the job"
    elif any(abs(kill.seconds_ago) < _JUST_BEFORE for kill in hers):
        tie = "the kernel's log names a process of its owner at that moment"
    return testimony("kernel", (kill.line for kill in hers), oom_kills=on_node, oom_tie=tie)
