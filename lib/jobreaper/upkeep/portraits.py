"""The census as people and monitors want it: with names, commands, devices and what is stuck."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from jobreaper.kernel import accounts, holdings, memory, proc
from jobreaper.model import Process, ProcessId
from jobreaper.policy import Policy
from jobreaper.upkeep import rules
from jobreaper.upkeep.census import LIVE, ROGUE, SYSTEM, VERDICTS, Census, Entry

if TYPE_CHECKING:
    from jobreaper.schedulers.globus.survey import Survey

Portrait = dict[str, Any]
Commands = dict[ProcessId, str]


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
    now, node = proc.uptime(), proc.node_name()

    def portrait(entry: Entry) -> Portrait:
        process, job = entry.process, entry.job
        identity = process.id
        is_unread = identity not in commands and not process.of_kernel
        manager = managers.get(identity)
        return {
            "pid": process.pid,
            "ppid": process.ppid,
            "start": process.start,
            "user": names[process.uid],
            "uid": process.uid,
            "job": job.label if job else None,
            "scheduler": job.scheduler if job else None,
            "tracked": job is not None and job.key in watched,
            "verdict": entry.verdict,
            "evidence": list(entry.evidence),
            "remark": entry.remark,
            "rule": broken.get(identity),
            "state": process.state,
            "stuck": identity in stuck,
            "waits_on": proc.waits_on(process.pid) if identity in stuck else "",
            "age": round(now - process.start / proc.TICKS_PER_SECOND, 2),
            "cpu_seconds": process.cpu_seconds,
            "rss_bytes": process.rss_bytes,
            "devices": devices.get(process.pid, []),
            "ports": ports.get(process.pid, []) if entry.verdict == ROGUE else [],
            "name": process.name,
            "command": commands.get(identity, ""),
            "unread": _unread(entry, is_unread, identity in census.unread),
            "node": node,
            "manager": manager.to_json(stuck=identity in stuck) if manager else None,
        }

    return in_order([portrait(entry) for entry in entries])


def in_order(portraits: Sequence[Portrait]) -> list[Portrait]:
    def rank(each: Portrait) -> tuple[Any, ...]:
        by_job = each["job"] if each["verdict"] in (ROGUE, LIVE) else ""
        return (
            not each["stuck"],
            not (each.get("manager") or {}).get("hung"),  # a node of an older release sends none
            VERDICTS.index(each["verdict"]),
            each["node"],
            by_job,
            each["start"],
            each["pid"],
        )

    return sorted(portraits, key=rank)


def _unread(entry: Entry, command: bool, environment: bool) -> list[str]:
    is_missed = (command or environment) and proc.current(entry.process.id)
    return ["cmdline"] * command + ["environ"] * environment if is_missed else []
