"""What an exit status and the MOM's log say of a job's end, as events for its record."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from jobreaper import files
from jobreaper.model import Event, TrackedJob
from jobreaper.schedulers import pbs
from jobreaper.schedulers.openpbs import adapter
from jobreaper.schedulers.pbs import mom_log
from jobreaper.spool import causes
from jobreaper.spool.entries import log_order

KILLED = pbs.BY_SIGNAL + signal.SIGKILL
_DELETION = "signal job with TermJob"
_KILL_ORDERS = (" job with SIGKILL", " job with KILL", " job with 9", " at request of Server")

# JOB_EXEC_* in job.h.
_LIMITS = {
    -24: (causes.UNKNOWN, "ncpus"),
    -25: (causes.UNKNOWN, "ncpus"),
    -26: (causes.MEMORY_LIMIT, "vmem"),
    -27: (causes.MEMORY_LIMIT, "mem"),
    -28: (causes.TIME_LIMIT, "cput"),
    -29: (causes.TIME_LIMIT, "walltime"),
}
_FAILURES = {
    -1: (causes.UNKNOWN, "could not start it"),
    -2: (causes.UNKNOWN, "could not start it, or a prologue refused it"),
    -3: (causes.REQUEUED, "could not start it, and requeued it"),
    -4: (causes.UNKNOWN, "dropped it when the MOM was started"),
    -11: (causes.REQUEUED, "ended it to be run again, as at `qrerun` or a preemption"),
    -14: (causes.NODE_FAILURE, "ended it, as another of its nodes was lost"),
    -16: (causes.HOOK_FAILED, "requeued it, as a hook rejected it"),
    -17: (causes.HOOK_FAILED, "dropped it, as a hook rejected it"),
    -18: (causes.REQUEUED, "requeued it, as a hook asked"),
    -19: (causes.DELETED, "deleted it, as a hook asked"),
    -20: (causes.NODE_FAILURE, "ended it, as its first node was lost"),
    -22: (causes.HOOK_FAILED, "could not start it, as a hook failed"),
}


def examine(tracked: TrackedJob, status: int | None) -> list[Event]:
    """`status` is None where the MOM has lost it."""
    details, lines = adapter.details_of(tracked), _log_lines(tracked)
    order = by_status(status or 0)
    # No hook notes it for a job whose start it has missed.
    is_logged = any(line.endswith(f";{tracked.job.label};{_DELETION}") for line in lines or ())
    if not order and (details.deleted or is_logged):
        asked = log_order(causes.DELETED, "The server asked for its deletion.", by_server=True)
        order = {**asked, "time": details.deleted or asked["time"]}
    if not order and status == KILLED and any(line.endswith(_KILL_ORDERS) for line in lines or ()):
        text = "The MOM killed it on the server's order: `qdel -W force` or `qsig`."
        order = log_order(causes.UNKNOWN, text, "Ask `tracejob` on the server.", by_server=True)
    if not order and status is None:
        text = "The MOM never learnt its status: it was restarted, or told to drop the job."
        order = log_order(causes.UNKNOWN, text, "Read the job's output.")
    # With a leader, the hook was in force at its start. `qdel -W force` only has KILL sent.
    was_not_asked = not order and details.leader and status != KILLED
    why_not_deleted = "the server did not ask for its end" if was_not_asked else ""
    excerpt = mom_log.excerpt(lines, status, why_not_deleted)
    return [excerpt, *filter(None, [order])]


def by_status(status: int) -> Event | None:
    if status >= 0:
        return None
    if status in _LIMITS:
        cause, limit = _LIMITS[status]
        text = f"The MOM ended it for passing its {limit} limit."
        return log_order(cause, text, "Ask for more with `qsub -l`.")
    cause, deed = _FAILURES.get(status, (causes.UNKNOWN, "ended it"))
    text = f"The MOM {deed}, with its own status {status}."
    return log_order(cause, text, "Read the job's error output and the MOM's log.")


def _log_lines(tracked: TrackedJob) -> list[str] | None:
    """Today's, of its latest run."""
    home, label = os.path.dirname(adapter.details_of(tracked).mom_priv), tracked.job.label
    with suppress(OSError):
        text = files.read_log(f"{home}/mom_logs/{time.strftime('%Y%m%d')}")
        run = text.rpartition(f";{label};Started, pid")[2]
        return [line for line in run.split("\n") if f";{label};" in line]
    return None
