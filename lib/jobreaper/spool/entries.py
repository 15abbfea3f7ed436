"""Processes, their fates and lines of logs as a record holds them, within its bounds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from jobreaper.kernel import children, proc
from jobreaper.light_typing import Any
from jobreaper.model import STUCK, Event, Exemption, Fate, Job, Process, ProcessId
from jobreaper.spool import append

MAX_TREE = 200
MAX_LEFTOVERS = 500
MAX_PIDS = 100
MAX_LINES = 100
MAX_LINE_LENGTH = 300

_PATIENCE = 2.0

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
        "cgroup": job.tracking.cgroup,
        "group": job.tracking.group,
        "tag": str(job.tracking.tag or ""),  # as a number it is too long for many JSON readers
        "ancestry": job.tracking.anchor is not None,
        "marks": job.tracking.marks,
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
        **_of_exemption(fate.verdict.exemption),
    }


def _of_exemption(exemption: Exemption | None) -> dict[str, Any]:
    if not (exemption and exemption.entry):
        return {}
    return {"spare": exemption.entry, "spared_until": proc.moment_of(exemption.until)["time"]}


def note_schedulers_kill(events: Iterable[Event]) -> None:
    """For a pass that comes just before the scheduler's own KILL, which no entry holds back."""
    for event in (each for each in events if "spare" in each):
        event["reason"] += "; the scheduler may kill it all the same"


def log_excerpt(
    source: str, lines: Iterable[str], *, readable: bool = True, **fields: Any
) -> Event:
    """Lines of a log or a trace; the last ones, if there are too many.

    The record's format calls this event `testimony`.
    """
    kept = [line[:MAX_LINE_LENGTH] for line in lines if line.strip()]
    omitted = max(0, len(kept) - MAX_LINES)
    return append.stamped(
        "testimony",
        source=source,
        readable=readable,
        lines=kept[omitted:],
        omitted=omitted,
        **fields,
    )


def log_order(cause: str, text: str, advice: str = "", **fields: Any) -> Event:
    """What a scheduler's files say has ended a job. With `by_server`, its server knows why."""
    return append.stamped("order", cause=cause, text=text, advice=advice, **fields)


def guarded(examine: Callable[[], list[Event]]) -> list[Event]:
    """No fault or delay in finding out why a job ended may keep it from being reaped."""
    try:
        return children.within(_PATIENCE, examine)
    except OSError as error:
        fault = f"the cause of the end was not examined: {error}"
        return [append.stamped("fault", error=fault, unexamined=True)]


def concern_owner(events: Iterable[Event]) -> bool:
    """Whether they show that a job did not end cleanly, or left something."""
    return any(shows_failure(event) or _shows_something_left(event) for event in events)


def shows_failure(event: Event) -> bool:
    """An end that is merely unexplained is none: where slurmd has no log, each clean end is so."""
    if event["event"] == "end":
        return bool(event["how"] != "exited" or event["exit_status"] or event.get("signal"))
    if event["event"] not in ("order", "answer"):
        return False
    from jobreaper.spool import causes  # a clean job has no use for it

    if event["cause"] == causes.EXIT:
        return bool(event.get("exit_status"))
    return event["cause"] not in ("", causes.UNKNOWN) or bool(event.get("by_server"))


def _shows_something_left(event: Event) -> bool:
    kind = event["event"]
    if kind == "nodes":
        return bool(event["unreached"]) or any(any(n["fates"].values()) for n in event["reached"])
    if kind in ("mounts", "shared", "temporary"):
        return any(each["tie"] for each in event["mounts" if kind == "mounts" else "objects"])
    return kind in ("leftover", "cleared")
