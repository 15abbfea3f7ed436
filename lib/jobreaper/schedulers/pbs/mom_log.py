"""The MOM's log of a job as its record keeps it, with the causes that it rules out."""

from __future__ import annotations

from jobreaper.model import Event
from jobreaper.spool import causes
from jobreaper.spool.entries import log_excerpt

SHELLS_SIGNAL = 128  # the login shell adds this to the signal that ended the script


def excerpt(lines: list[str] | None, status: int | None, why_not_deleted: str) -> Event:
    """`lines` is None for an unreadable log. With no `why_not_deleted`, nothing is ruled out."""
    rules_out = {}
    if why_not_deleted:
        rules_out[f"{causes.DELETED}, {causes.REQUEUED}"] = why_not_deleted
        if (status or 0) < SHELLS_SIGNAL:  # the kernel enforces some limits by a signal
            rules_out[f"{causes.TIME_LIMIT}, {causes.MEMORY_LIMIT}"] = "its status is not a limit's"
    return log_excerpt(
        "mom", lines or [], readable=lines is not None, rules_out=rules_out, under_shell=True
    )
