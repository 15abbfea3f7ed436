"""What Torque's exit status and its MOM's log say of a job's end, as events for its record."""

from __future__ import annotations

import os
import re
import time

from jobreaper import causes, files, units
from jobreaper.causes.facts import testimony
from jobreaper.model import Event
from jobreaper.schedulers.torque import mom
from jobreaper.spool import append
from jobreaper.spool.live import Watch

BY_SIGNAL = 256  # Torque adds this to the signal that ended a job; its own reasons are negative

_LOG_BYTES = 1 << 20
# JOB_EXEC_* in pbs_job.h. OpenPBS gives the limits' numbers other meanings.
_LIMITS = {
    -10: (causes.MEMORY_LIMIT, "memory"),
    -11: (causes.TIME_LIMIT, "walltime"),
    -12: (causes.TIME_LIMIT, "cput"),
}
_FAILURES = {
    -1: "could not start it",
    -2: "could not start it, or a prologue refused it",
    -3: "could not start it, and requeued it",
    -4: "dropped it when the MOM was started",
    -8: "could not run its shell",
    -9: "could not open its output files",
    -14: "requeued it, as a prologue failed",
}


def fatal_signal(status: int | None) -> str:
    return units.describe_signal(status - BY_SIGNAL) if status and status > BY_SIGNAL else ""


def examine(watch: Watch, status: int | None) -> list[Event]:
    lines = _log_lines(watch)
    events = [testimony("mom", lines or [], readable=lines is not None)]
    leader = (watch.notes["leader"] or [0])[0]
    fatal = f"9|15|{status - BY_SIGNAL}" if status and status > BY_SIGNAL else "9|15"
    # At any end the MOM signals what is left of the session, but its top process only on request.
    requested = any(
        re.search(rf"killing pid {leader} task .*sig ({fatal})$", line) for line in lines or ()
    )
    if status in _LIMITS and not mom.is_openpbs():
        cause, limit = _LIMITS[status]
        text, advice = (
            f"The MOM ended it for passing its {limit} limit.",
            "Ask for more with `qsub -l`.",
        )
    elif status is not None and status < 0:
        failure = _FAILURES.get(status, "ended it") if not mom.is_openpbs() else "ended it"
        cause, text = causes.UNKNOWN, f"The MOM {failure}, with its own status {status}."
        advice = "Read the job's error output, the MOM's log and syslog."
    elif requested:
        cause, text = (
            causes.DELETED,
            "The MOM ended it on the server's order: qdel, qrerun or qsig.",
        )
        advice = f"`tracejob {watch.job.id}` on the server says who asked."
    elif fatal_signal(status) in ("TERM", "KILL") and not (lines and leader):
        cause = causes.UNKNOWN
        text = (
            f"It died of {fatal_signal(status)}; without the MOM's log,"
            " a qdel and a stranger look alike."
        )
        advice = f"`tracejob {watch.job.id}` on the server shows a qdel."
    else:
        return events
    return [*events, append.stamped("order", cause=cause, text=text, advice=advice)]


def examine_running(watch: Watch) -> list[Event]:
    """Torque keeps no supervisor that could hang; a job that the MOM has dropped is sweep's."""
    return []


def _log_lines(watch: Watch) -> list[str] | None:
    mom_priv = watch.notes["mom_priv"]
    folder = mom.setting(mom.read_config(mom_priv), "log_directory") or f"{mom_priv}/../mom_logs"
    try:
        today = [name for name in os.listdir(folder) if name.startswith(time.strftime("%Y%m%d"))]
        newest = max((f"{folder}/{name}" for name in today), key=os.path.getmtime)
        text = os.fsdecode(files.read_plain(newest, _LOG_BYTES, tail=True))
    except (OSError, ValueError):
        return None
    label = watch.job.label
    this_attempt = text.rpartition(f"job {label} started, pid")[2]
    about = (line for line in this_attempt.split("\n") if f";{label};" in line)
    return [line for line in about if "/state=" not in line]  # it repeats those by the dozen
