"""Add the owner's group to the records of jobs that have ended. No hook waits for the resolver."""

from __future__ import annotations

import time

from jobreaper import files
from jobreaper.kernel import accounts, proc
from jobreaper.model import Event
from jobreaper.spool import answers, reading
from jobreaper.spool.record import STALE, Record
from jobreaper.sweep import Sweep

_TRIED_FOR = 1800.0  # seconds, if the resolver does not answer


def keep(sweep: Sweep) -> None:
    spool = sweep.policy.spool
    if sweep.dry_run:
        return
    since = time.time() - (proc.uptime() - sweep.last.swept) - _TRIED_FOR
    lacking = [
        (record.path, record.job["uid"], _last_of_its_boot(record))
        for record in reading.newest([spool], lambda complaint: None, since)
        if record.of_kind("end") and not record.open_parts() and not record.of_kind("owner")
    ]
    if not lacking or files.writable_by_others(spool):
        return
    groups = accounts.group_names_of({uid for _, uid, _ in lacking})
    for path, uid, last in lacking:
        if uid in groups:
            moment = {"time": last["time"], "uptime": last["uptime"]}
            answers.keep(path, {"event": "owner", **moment, "group": groups[uid]})


def _last_of_its_boot(record: Record) -> Event:
    """Events are ordered by uptime. With that of a later boot, one would come before the start."""
    return next((e for e in reversed(record.events) if e.get("how") != STALE), record.events[0])
