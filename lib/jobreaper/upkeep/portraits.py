"""The census as people and monitors want it: with names, commands, devices and what is stuck."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from jobreaper.kernel import accounts, holdings, memory, proc
from jobreaper.light_typing import TYPE_CHECKING, Any
from jobreaper.model import Process, ProcessId
from jobreaper.policy import Policy
from jobreaper.upkeep import rules
from jobreaper.upkeep.census import LIVE, ROGUE, SYSTEM, VERDICTS, Census, Entry

if TYPE_CHECKING:
    from jobreaper.schedulers.globus.survey import Survey

Portrait = dict[str, Any]
Commands = dict[ProcessId, str]
_RANKS = {verdict: rank for rank, verdict in enumerate(VERDICTS)}


def draw(
    census: Census,
    policy: Policy,
    survey: Survey | None = None,
    read_commands: Callable[[list[Process]], Commands] = memory.commands,
) -> list[Portrait]:
    """The fields of `ps --json`; stuck processes first, then by verdict, then eldest first."""
    processes = [entry.process for entry in census.entries]
    known_stuck = {each for watch in census.watches for each in watch.stuck}
    stuck = holdings.stuck(processes) | known_stuck
    # A kernel thread is of interest only when it hangs.
    entries = [e for e in census.entries if not e.process.of_kernel or e.process.id in stuck]
    commands = read_commands([e.process for e in entries if not e.process.of_kernel])
    names = accounts.names_of({entry.process.uid for entry in entries})
    devices = holdings.devices([e.process for e in entries if e.verdict != SYSTEM], policy.devices)
    ports = holdings.listening_ports() if any(e.verdict == ROGUE for e in entries) else {}
    managers, finished = (survey.managers, survey.finished) if survey else ({}, set())
    broken = {
        process.id: breach.rule.name
        for breach in rules.breaches(policy.rules, entries, commands, finished)
        for process in breach.processes
    }
    watched = {watch.job.key for watch in census.watches}
    now, node = proc.now_ticks(), proc.node_name()

    def portrait(entry: Entry) -> Portrait:
        process, verdict, job, evidence, remark, _ = entry
        identity = process.id
        is_stuck, command = identity in stuck, commands.get(identity)
        manager = managers.get(identity)
        is_read = command is not None and identity not in census.unread
        return {
            "pid": process.pid,
            "ppid": process.ppid,
            "start": process.start,
            "user": names[process.uid],
            "uid": process.uid,
            "job": job.label if job else None,
            "scheduler": job.scheduler if job else None,
            "tracked": job is not None and job.key in watched,
            "verdict": verdict,
            "evidence": evidence,
            "remark": remark,
            "rule": broken.get(identity),
            "state": process.state,
            "stuck": is_stuck,
            "waits_on": proc.waits_on(process.pid) if is_stuck else "",
            "age": (now - process.start) / proc.TICKS_PER_SECOND,
            "cpu_seconds": process.cpu_seconds,
            "rss_bytes": process.rss_bytes,
            "devices": devices.get(process.pid, ()),
            "ports": ports.get(process.pid, ()) if verdict == ROGUE else (),
            "name": process.name,
            "command": command or "",
            "unread": () if is_read else _unread(process, command, census.unread),
            "node": node,
            "manager": manager.to_json(stuck=is_stuck) if manager else None,
        }

    return in_order([portrait(entry) for entry in entries])


def in_order(portraits: Sequence[Portrait]) -> list[Portrait]:
    def rank(each: Portrait) -> tuple[Any, ...]:
        verdict, manager = each["verdict"], each.get("manager")  # an older release sends none
        return (
            not each["stuck"],
            not (manager and manager.get("hung")),
            _RANKS[verdict],
            each["node"],
            each["job"] if verdict in (ROGUE, LIVE) else "",
            each["start"],
            each["pid"],
        )

    return sorted(portraits, key=rank)


def _unread(
    process: Process, command: str | None, environments: Collection[ProcessId]
) -> list[str]:
    missed = ["cmdline"] * (command is None and not process.of_kernel)
    missed += ["environ"] * (process.id in environments)
    return missed if missed and proc.current(process.id) else []
