"""What Torque's exit status and its MOM's log say of a job's end, as events for its record."""

from __future__ import annotations

import os
import re
import signal
import time
from contextlib import suppress

from jobreaper import files, units
from jobreaper.model import Event, TrackedJob
from jobreaper.schedulers import pbs
from jobreaper.schedulers.pbs import mom_log, moms
from jobreaper.spool import causes
from jobreaper.spool.entries import log_order

_DAY = 86400

# JOB_EXEC_* in pbs_job.h. OpenPBS gives the limits' numbers other meanings.
_LIMITS = {
    -10: (causes.MEMORY_LIMIT, "memory"),
    -11: (causes.TIME_LIMIT, "walltime"),
    -12: (causes.TIME_LIMIT, "cput"),
}
_PROLOGUE_FAILED = -14
_FAILURES = {
    -1: "could not start it",
    -2: "could not start it, or a prologue refused it",
    -3: "could not start it, and requeued it",
    -4: "dropped it when the MOM was started",
    -8: "could not run its shell",
    -9: "could not open its output files",
    _PROLOGUE_FAILED: "requeued it, as a prologue failed",
}


def examine(tracked: TrackedJob, status: int | None) -> list[Event]:
    """`status` is None where the MOM has lost it."""
    lines = _log_lines(tracked)
    leader = (pbs.details_of(tracked).leader or [0])[0]
    sent = _signals_to(leader, lines) if leader and lines is not None else None
    order = by_status(status or 0) or _by_log(status, sent, lines or [], tracked.job.label)
    if not order and status is None:
        text = "The MOM was restarted while it ran, and so never learnt its status."
        order = log_order(causes.UNKNOWN, text, "Read the job's output.")
    why_not_deleted = "the MOM did not signal its shell" if not order and sent is not None else ""
    excerpt = mom_log.excerpt(lines, status, why_not_deleted)
    return [excerpt, *filter(None, [order])]


def by_status(status: int) -> Event | None:
    if status >= 0:
        return None
    advice = "Read the job's error output, the MOM's log and syslog."
    if os.path.exists(pbs.OPENPBS_CONF):
        return log_order(causes.UNKNOWN, f"The MOM ended it, with its own status {status}.", advice)
    if status in _LIMITS:
        cause, limit = _LIMITS[status]
        text = f"The MOM ended it for passing its {limit} limit."
        return log_order(cause, text, "Ask for more with `qsub -l`.")
    cause = causes.HOOK_FAILED if status == _PROLOGUE_FAILED else causes.UNKNOWN
    text = f"The MOM {_FAILURES.get(status, 'ended it')}, with its own status {status}."
    return log_order(cause, text, advice)


def _by_log(
    status: int | None, sent: list[str] | None, lines: list[str], label: str
) -> Event | None:
    """`sent` is None where the log could not show a signal."""
    advice = f"`tracejob {label}` on the server says who asked for what."
    died_of = moms.fatal_signal(status)
    if sent is None:
        # A deleted job dies of one of these two, or else may exit with any status.
        if status is None or died_of not in ("", "TERM", "KILL"):
            return None
        if status == mom_log.SHELLS_SIGNAL + signal.SIGKILL:
            return None  # an OOM kill, or else it stays unknown
        outcome = f"died of {died_of}" if died_of else f"ended with status {status}"
        text = f"It {outcome}; without the MOM's log, nothing here shows whether it was deleted."
        return log_order(causes.UNKNOWN, text, advice)
    if not {"TERM", "KILL", died_of}.intersection(sent):
        return None
    if any(" requested job terminate" in line for line in lines):
        text = "The MOM ended it, as another of its nodes asked for that or was lost."
        return log_order(causes.UNKNOWN, text, "Read the MOM's log on each of its nodes.")
    # Any signal from the server ends a job of several nodes.
    if (name := died_of if died_of in sent else sent[-1]) not in ("TERM", "KILL"):
        text = f"It died of {name}, which the MOM sent for a `qsig`, or as a scheduler's warning."
        return log_order(causes.SIGNAL, text, f"A job's login shell too must catch {name}.")
    text = "The MOM ended it on the server's order: qdel, qrerun or qsig."
    return log_order(causes.UNKNOWN, text, advice, by_server=True)


def _signals_to(leader: int, lines: list[str]) -> list[str]:
    """At any end the MOM signals what is left of the session, but its top process only on request.

    It logs that at every `$loglevel` and `$logevent`.
    """
    found = (re.search(rf"killing pid {leader} task .*sig (\d{{1,2}})$", line) for line in lines)
    return [units.describe_signal(int(each[1])) for each in found if each]


def _log_lines(tracked: TrackedJob) -> list[str] | None:
    mom_priv, label = pbs.details_of(tracked).mom_priv, tracked.job.label
    folder = moms.setting(moms.read_config(mom_priv), "log_directory") or f"{mom_priv}/../mom_logs"
    started = f"job {label} started, pid"
    try:
        text = _log_of_day(folder, time.time())
    except (OSError, ValueError):
        return None
    if started not in text:  # the order may have come just before midnight
        with suppress(OSError, ValueError):
            text = _log_of_day(folder, time.time() - _DAY) + text
    about = (line for line in text.rpartition(started)[2].split("\n") if f";{label};" in line)
    return [line for line in about if "/state=" not in line]  # it repeats those by the dozen


def _log_of_day(folder: str, moment: float) -> str:
    day = time.strftime("%Y%m%d", time.localtime(moment))
    paths = (f"{folder}/{name}" for name in os.listdir(folder) if name.startswith(day))
    return files.read_log(max(paths, key=os.path.getmtime))
