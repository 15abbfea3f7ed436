"""What Grid Engine's own files on this node say of a job's end, as events for its record."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from jobreaper import files, units
from jobreaper.kernel import proc
from jobreaper.model import Event, TrackedJob
from jobreaper.schedulers.sge import adapter, array_limits
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.spool import append, causes
from jobreaper.spool.entries import log_excerpt, log_order

_TRACE_BYTES = 16 << 10
_ERROR_BYTES = 4 << 10
_MEMORY_LIMITS = ("h_vmem", "h_data", "h_stack")
# The kernel counts CPU time against a limit by ticks, and reports it more exactly.
_NEARLY = 0.9

# The shepherd's own exit statuses, from sge_status(5).
_HOOK_FAILURES = (8, 10, 13, 14, 15)
_RESCHEDULE, _ERROR_STATE = 25, 30  # the job or a hook exited 99, or 100
_START_FAILURES = {
    26: "open its output files",
    27: "find its shell",
    28: "enter its working folder",
}


def examine(
    folder: JobFolder,
    messages_from: int,
    died_of: str,
    *,
    shepherd_status: int = 0,
    was_signalled: bool = True,
    record: str = "",
) -> list[Event]:
    """`messages_from` is the size that the execd's messages had when the job started.

    `was_signalled` is false only if a wrapper saw that no signal came for the shepherd.
    `record` is the path of the one in which that wrapper has noted its signals.
    """
    lines = _messages(folder, messages_from)
    in_doubt = folder.is_array_task and array_limits.are_logged(lines or [])
    signals = array_limits.signals_of_execd(record) if in_doubt else {}
    own = array_limits.without_other_tasks(lines or [], signals) if in_doubt else lines or []
    events = [
        log_excerpt(
            "execd",
            own,
            in_doubt=in_doubt,
            readable=lines is not None,
            qrsh=folder.is_qrsh,
            rules_out=_limits_ruled_out(folder, lines, was_signalled),
        ),
        _trace(folder),
    ]
    if limited := _limits(folder, _MEMORY_LIMITS):
        events.append(log_excerpt("limits", limited))
    if limited := _limit_of_scope(folder):
        events.append(log_excerpt("cgroup_limit", limited))
    orders = list(_limit_orders(own, died_of))
    if "KILL" in signals:
        orders = [{**order, "provisional": True} for order in orders]
        orders.append(array_limits.order_of_unknown_cause())
    orders += _kill_orders(own)
    if not was_signalled:
        orders += [*_kernels_cpu_limit(folder, died_of), *_failures(folder, shepherd_status)]
    return events + orders[:1]


def events_of_unseen_end(tracked: TrackedJob) -> list[Event]:
    """Nothing while the job's top process lives."""
    folder = JobFolder(adapter.details_of(tracked).folder)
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
        *examine(folder, adapter.details_of(tracked).messages_from, died_of),
        append.stamped("end", how="exited", exit_status=status, signal=died_of),
    ]


def _messages(folder: JobFolder, offset: int) -> list[str] | None:
    try:
        text = files.read_log(folder.messages, offset, follow=True)
    except OSError:
        return None
    job_id, _, task = os.path.basename(folder.whole_job).partition(".")
    about = re.compile(rf"\bjob {job_id}(\.{task}\b| exceeds )|\bjid: {job_id} jatask: {task}\b")
    return list(filter(about.search, text.split("\n")))


def _limit_orders(lines: list[str], died_of: str) -> Iterator[Event]:
    """A soft limit only warns, unless the job dies of the warning."""
    for line in lines:
        wallclock = re.search(r"exceeded (hard|soft) wallclock time", line)
        other = re.search(r'exceeds (?:job|queue) (hard|soft) limit "(\w+)"', line)
        if match := wallclock or other:
            limit = other[2] if other else f"{match[1][0]}_rt"
            if match[1] == "hard":
                yield _limit_order(limit, f"The execd ended it for passing its {limit} limit.")
            elif died_of == ("XCPU" if other else "USR1"):
                text = f"It died of {died_of}, the warning that it had passed its {limit} limit."
                yield _limit_order(limit, text)


def _kernels_cpu_limit(folder: JobFolder, died_of: str) -> Iterator[Event]:
    """The shepherd makes these limits rlimits, so the kernel may act before the execd looks."""
    limit = {"XCPU": "s_cpu", "KILL": "h_cpu"}.get(died_of, "")
    if (seconds := folder.config.get(limit, "")).isdecimal():
        allowed = int(seconds) * int(folder.config.get("host_slots", "1"))
        if folder.cpu_seconds() >= _NEARLY * allowed:
            yield _limit_order(limit, f"It died of {died_of}, having used up its {limit} limit.")


def _limit_order(limit: str, text: str) -> Event:
    cause = causes.TIME_LIMIT if limit.endswith(("_rt", "_cpu")) else causes.MEMORY_LIMIT
    advice = f"Ask for more with `-l {limit}=...`; qacct shows what it had used."
    return log_order(cause, text, advice)


def _kill_orders(lines: list[str]) -> Iterator[Event]:
    """The execd is not told whether the job was deleted or rescheduled; see `qmaster.py`."""
    if any(line.endswith("signal: KILL") for line in lines):
        yield log_order(
            causes.UNKNOWN,
            "The qmaster had it killed: it was deleted or rescheduled, or a task of it failed.",
            "Ask where the qmaster's messages or the accounting file can be read.",
            by_server=True,
        )


def _failures(folder: JobFolder, shepherd_status: int) -> Iterator[Event]:
    """What the shepherd's exit status says, which unlike its files is not the owner's word."""
    status = folder.exit_status()
    if shepherd_status == _RESCHEDULE and status == 99:
        yield log_order(causes.REQUEUED, "It exited with status 99, which asks for another run.")
    elif shepherd_status in (*_HOOK_FAILURES, _RESCHEDULE, _ERROR_STATE):
        advice = "Read the job's error output, and the execd's messages."
        if not folder.number_in("job_pid"):
            hook = _failed_hook(folder, "prolog", "pe_start")
            yield log_order(causes.HOOK_FAILED, f"{hook}, so the job never ran.", advice)
        elif status == 0:  # or else the job's own failure came first
            hook = _failed_hook(folder, "epilog", "pe_stop")
            yield log_order(causes.HOOK_FAILED, f"{hook}, after the job had exited 0.", advice)
    elif shepherd_status and status is None:
        step = _START_FAILURES.get(shepherd_status, "run it")
        text = f"Its shepherd could not {step}, and exited with status {shepherd_status}."
        yield log_order(causes.UNKNOWN, text, "Read the execd's messages.")


def _failed_hook(folder: JobFolder, *candidates: str) -> str:
    with suppress(OSError):
        error = os.fsdecode(files.read_plain(f"{folder.path}/error", _ERROR_BYTES))
        if found := re.search(rf"exit_status of ({'|'.join(candidates)}) = (\d{{1,3}})", error):
            return f"The site's {found[1]} failed with status {found[2]}"
    return f"The site's {' or '.join(candidates)} failed"


def _limits_ruled_out(
    folder: JobFolder, lines: list[str] | None, was_signalled: bool
) -> dict[str, str]:
    """The execd logs a limit as a warning, which no `loglevel` leaves out."""
    if folder.setting("pe"):  # it may have passed a limit on another node
        return {}
    if was_signalled and (lines is None or any(" exceed" in line for line in lines)):
        return {}
    reason = "the execd logged none" if was_signalled else "the execd sent it no signal"
    # The kernel enforces these too, and nothing logs that.
    rlimits: dict[str, tuple[str, ...]] = {
        causes.TIME_LIMIT: ("h_cpu", "s_cpu"),
        causes.MEMORY_LIMIT: (*_MEMORY_LIMITS, "s_vmem", "s_data", "s_stack"),
    }
    if folder.scope:
        rlimits[causes.MEMORY_LIMIT] += ("h_rss",)
    return {cause: reason for cause, names in rlimits.items() if not _limits(folder, names)}


def _limit_of_scope(folder: JobFolder) -> list[str]:
    """The shepherd makes the lower of these the scope's MemoryMax."""
    limits = _limits(folder, ("h_rss", "h_vmem")) if folder.scope else []
    return sorted(limits, key=_bytes_in)[:1]


def _bytes_in(limit: str) -> float:
    """Of `h_rss=90M`. A small letter counts in thousands; see sge_types(1)."""
    if not (found := re.fullmatch(r"\w+=([0-9]+\.?[0-9]*)([KMGTkmgt]?)", limit)):
        return float("inf")
    power = " KMGT".index(found[2].upper())
    return float(found[1]) * math.pow(1024 if found[2].isupper() else 1000, power)


def _limits(folder: JobFolder, names: tuple[str, ...]) -> list[str]:
    values = {name: folder.config.get(name, "INFINITY") for name in names}
    return [f"{name}={value}" for name, value in values.items() if value != "INFINITY"]


def _trace(folder: JobFolder) -> Event:
    """The job's owner can write to the trace, so it proves nothing."""
    with suppress(OSError):
        text = os.fsdecode(files.read_plain(f"{folder.path}/trace", _TRACE_BYTES, tail=True))
        tstp = "mapped signal TSTP" in text.partition('reaped "job"')[0]
        return log_excerpt("trace", text.split("\n"), tstp=tstp)
    return log_excerpt("trace", [], readable=False)
