"""Processes and their fates as a record holds them, within its bounds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jobreaper.kernel import proc
from jobreaper.light_typing import Any
from jobreaper.model import STUCK, Fate, Job, Process, ProcessId

MAX_TREE = 200
MAX_LEFTOVERS = 500
MAX_PIDS = 100

Commands = Mapping[ProcessId, str]


def process(found: Process, commands: Commands) -> dict[str, Any]:
    return {
        "pid": found.pid,
        "start": found.start,
        "ppid": found.ppid,
        "uid": found.uid,
        "name": found.name,
        "command": commands.get(found.id, ""),
    }


def use(found: Process) -> dict[str, Any]:
    return {"cpu_seconds": found.cpu_seconds, "rss_bytes": found.rss_bytes}


def tree(processes: Sequence[Process], commands: Commands) -> dict[str, Any]:
    eldest = sorted(processes, key=lambda found: (found.start, found.pid))[:MAX_TREE]
    return {
        "tree": [process(found, commands) for found in eldest],
        "omitted": len(processes) - len(eldest),
    }


def signal(name: str, to: str, pids: list[int], *, sent: bool) -> dict[str, Any]:
    return {"signal": name, "to": to, "count": len(pids), "pids": pids[:MAX_PIDS], "sent": sent}


def tracking(job: Job) -> dict[str, Any]:
    return {
        "cgroup": job.cgroup,
        "group": job.group,
        "tag": str(job.tag or ""),  # as a number it is too long for many JSON readers
        "ancestry": job.anchor is not None,
        "marks": job.marks,
    }


def leftover(fate: Fate, commands: Commands, *, detached: bool) -> dict[str, Any]:
    found = fate.verdict.process
    stuck = proc.current(found.id) if fate.outcome == STUCK else None
    return {
        **process(found, commands),
        "state": (stuck or found).state,
        **use(found),
        "evidence": list(fate.verdict.evidence),
        "detached": detached,
        "fate": fate.outcome,
        "reason": proc.waits_on(found.pid) if stuck else fate.verdict.objection,
        "signal": fate.signal,
        "seconds": round(fate.seconds, 3),
    }
