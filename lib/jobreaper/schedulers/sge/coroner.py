"""What Grid Engine's own files on this node say of a job's end, as events for its record."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from jobreaper import causes, files, units
from jobreaper.causes.facts import testimony
from jobreaper.kernel import proc
from jobreaper.model import Event
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.spool import append
from jobreaper.spool.live import Watch

_MESSAGES_BYTES = 1 << 20
_TRACE_BYTES = 16 << 10
_MEMORY_LIMITS = ("h_vmem", "h_data", "h_stack")


def examine(folder: JobFolder, messages_from: int, died_of: str) -> list[Event]:
    """`messages_from` is the size that the execd's messages had when the job started."""
    lines = _messages(folder, messages_from)
    events = [
        testimony("execd", lines or [], readable=lines is not None, qrsh=folder.is_qrsh),
        _trace(folder),
    ]
    limits = {key: folder.config.get(key, "INFINITY") for key in _MEMORY_LIMITS}
    if limited := [f"{key}={value}" for key, value in limits.items() if value != "INFINITY"]:
        events.append(testimony("limits", limited))
    return events + list(_limit_orders(lines or [], died_of))[:1]


def examine_running(watch: Watch) -> list[Event]:
    """Nothing while the job's top process lives."""
    folder = JobFolder(watch.notes["folder"])
    pid = folder.number_in("job_pid")
    top = proc.basics(pid)
    if (
        not pid
        or (top and top.alive and top.ppid == folder.number_in("pid"))
        or proc.is_hidden(pid)
    ):
        return []
    status, died_of = folder.exit_status(), folder.fatal_signal()
    if top and not top.alive and (unreaped := proc.wait_status(pid)) is not None:
        code = os.waitstatus_to_exitcode(unreaped)
        status, died_of = (code, "") if code >= 0 else (128 - code, units.describe_signal(-code))
    hang = "the job's top process is dead, but its shepherd has not ended"
    return [
        append.stamped("fault", error=hang),
        *examine(folder, watch.notes.get("messages_from", 0), died_of),
        append.stamped("end", how="exited", exit_status=status, signal=died_of),
    ]


def _messages(folder: JobFolder, offset: int) -> list[str] | None:
    try:
        size = os.path.getsize(folder.messages)
        wanted = size - offset if size >= offset else size  # it may have been rotated
        text = os.fsdecode(
            files.read_plain(folder.messages, min(wanted, _MESSAGES_BYTES), tail=True, follow=True)
        )
    except OSError:
        return None
    job_id, _, task = os.path.basename(folder.whole_job).partition(".")
    about = re.compile(rf"\bjob {job_id}\.{task}\b|\bjid: {job_id} jatask: {task}\b")
    return list(filter(about.search, text.split("\n")))


def _limit_orders(lines: list[str], died_of: str) -> Iterator[Event]:
    """A soft limit only warns, unless the job dies of the warning."""
    for line in lines:
        wallclock = re.search(r"exceeded (hard|soft) wallclock time", line)
        other = re.search(r'exceeds (?:job|queue) (hard|soft) limit "(\w+)"', line)
        if match := wallclock or other:
            limit = other[2] if other else f"{match[1][0]}_rt"
            if match[1] == "hard" or died_of == ("XCPU" if other else "USR1"):
                yield append.stamped(
                    "order",
                    cause=causes.TIME_LIMIT
                    if limit.endswith(("_rt", "_cpu"))
                    else causes.MEMORY_LIMIT,
                    text=f"The execd ended it for passing its {limit} limit.",
                    advice=f"Ask for more with `-l {limit}=...`; qacct shows what it had used.",
                )


def _trace(folder: JobFolder) -> Event:
    """The owner can write to it, so it is kept as her word."""
    with suppress(OSError):
        text = os.fsdecode(files.read_plain(f"{folder.path}/trace", _TRACE_BYTES, tail=True))
        tstp = "mapped signal TSTP" in text.partition('reaped "job"')[0]
        return testimony("trace", text.split("\n"), tstp=tstp)
    return testimony("trace", [], readable=False)
