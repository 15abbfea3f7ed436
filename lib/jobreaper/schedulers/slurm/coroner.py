"""What slurmd's log and its steps' sockets say of a job's end, as events for its record."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from jobreaper import causes, files, lifecycle, units
from jobreaper.causes.facts import testimony
from jobreaper.model import Event
from jobreaper.schedulers.slurm import node
from jobreaper.spool import append
from jobreaper.spool.live import Watch

_LOG_BYTES = 1 << 20
# A phrase of slurmstepd's, the cause, and what it means. The first that is found counts.
_ORDERS = (
    ("DUE TO TIME LIMIT", causes.TIME_LIMIT, "Slurm ended it for passing its time limit."),
    ("exceeded memory limit", causes.MEMORY_LIMIT, "Slurm ended it for passing its memory limit."),
    ("DUE TO PREEMPTION", causes.DELETED, "Slurm preempted it for another job."),
    ("DUE TO JOB REQUEUE", causes.DELETED, "Slurm ended it in order to requeue it."),
    ("DUE TO NODE FAILURE", causes.DELETED, "Slurm ended it, as one of its nodes had failed."),
    (" CANCELLED AT ", causes.DELETED, "Slurm ended it on request, as by scancel."),
)
_NO_SCRIPT = "It had no batch script here, and only the controller knows what ends such a job."
_STATES = {
    "COMPLETED": causes.EXIT,
    "FAILED": causes.EXIT,
    "CANCELLED": causes.DELETED,
    "PREEMPTED": causes.DELETED,
    "TIMEOUT": causes.TIME_LIMIT,
    "OUT_OF_MEMORY": causes.OOM,
}
_ADVICE = {
    causes.TIME_LIMIT: "Ask for more with `--time`.",
    causes.MEMORY_LIMIT: "Ask for more with `--mem`.",
}


def examine(watch: Watch) -> list[Event]:
    job_id = watch.job.id
    lines = _log_lines(watch)
    # The job's own steps may time out or be cancelled, and it goes on.
    own = [line for line in lines or () if f"[{job_id}.batch] " in line]
    has_dead_socket = False
    with suppress(OSError):
        has_dead_socket = not all(node.steps(watch.notes["spool"], job_id))
    is_batch = bool(own) or any(f"Launching batch job {job_id} " in each for each in lines or ())
    is_lost = has_dead_socket and not any("] done with " in line for line in own)
    events = [testimony("slurmd", lines or [], readable=bool(lines), lost=is_lost)]
    if lines is not None and not is_batch:
        return [*events, _order(job_id, causes.UNKNOWN, _NO_SCRIPT)]
    told = ((cause, text) for phrase, cause, text in _ORDERS if any(phrase in e for e in own))
    return events + [_order(job_id, *each) for each in told][:1]


def ask_scheduler(job_id: str, exit_status: int | None, patience: float) -> list[Event]:
    """For an end that this node cannot explain."""
    from jobreaper.schedulers.slurm import history

    row = history.find(job_id, patience)
    state = row.state.partition(" ")[0] if row else ""
    if state not in _STATES or (_STATES[state] == causes.EXIT and (exit_status or 0) > 128):
        return []
    return [_order(job_id, _STATES[state], f"Slurm lists it as {state}.")]


def _order(job_id: str, cause: str, text: str) -> Event:
    advice = _ADVICE.get(cause, f"`sacct -j {job_id} -o JobID,State%30,ExitCode` says more.")
    return append.stamped("order", cause=cause, text=text, advice=advice)


def ending(wait_status: int | None, facts: Sequence[Event]) -> lifecycle.Ending:
    """`facts` are those of `examine`."""
    said = next((fact for fact in facts if fact["event"] == "testimony"), {})
    if said.get("lost"):
        return lifecycle.Ending(lifecycle.SUPERVISOR_LOST, facts=facts)
    number = (wait_status or 0) & 0x7F
    died_of = units.describe_signal(number) if number else ""
    status = 128 + number if number else wait_status and (wait_status >> 8) & 0xFF
    orders = [fact["cause"] for fact in facts if fact["event"] == "order"]
    if died_of in ("TERM", "KILL") and not orders and not said.get("readable"):
        text = f"It died of {died_of}; without slurmd's log, scancel and a time limit look alike."
        advice = "`sacct` tells them apart. Set SlurmdLogFile, to have it told here next time."
        facts = [*facts, append.stamped("order", cause=causes.UNKNOWN, text=text, advice=advice)]
    how = lifecycle.TERMINATED if set(orders) - {causes.UNKNOWN} else lifecycle.EXITED
    return lifecycle.Ending(how, status, died_of, facts=facts if status or orders else ())


def examine_running(watch: Watch) -> list[Event]:
    """Slurm shows a job as running long after its slurmstepd has died."""
    steps = node.steps(watch.notes["spool"], watch.job.id)
    if not steps or any(steps):
        return []
    return [
        append.stamped("fault", error="its slurmstepd is dead, but Slurm has not ended the job"),
        append.stamped("end", how=lifecycle.SUPERVISOR_LOST, exit_status=None),
    ]


def _log_lines(watch: Watch) -> list[str] | None:
    path, offset, job_id = watch.notes["log"], watch.notes["log_from"], watch.job.id
    try:
        size = os.path.getsize(path)
        wanted = size - offset if size >= offset else size  # it may have been rotated
        text = os.fsdecode(files.read_plain(path, min(wanted, _LOG_BYTES), tail=True, follow=True))
    except OSError:
        return None
    # After the time, a step's own lines have its name. A user's words come only further on.
    starts = (f"[{job_id}.", f"Launching batch job {job_id} ")
    lines = (line for line in text.split("\n") if job_id in line)
    return [line for line in lines if line.partition("] ")[2].startswith(starts)]
