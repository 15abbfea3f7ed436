"""Count jobs by cause, and reaped processes, each once however often its record is read."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.model import ENDED
from jobreaper.spool import causes, diagnosis, reading, rows
from jobreaper.spool.record import Record
from jobreaper.state.counters import Counters
from jobreaper.sweep import Sweep, schedulers_word


def count(sweep: Sweep) -> None:
    """Only totals that were saved are shown, so that none ever falls."""
    if sweep.dry_run or not sweep.policy.metrics_file:
        return
    # The scheduler is not asked about an earlier end, so its cause is final.
    final_before = time.time() - schedulers_word.LATELY
    try:
        counters = Counters.load() or Counters(final_before)
    except Failure as error:
        sweep.tell(None, str(error))
        counters = Counters(time.time())
    for record in reading.newest([sweep.policy.spool], lambda complaint: None, counters.since):
        _add(record, counters, final_before)
    counters.since = max(counters.since, final_before)
    counters.recent = {
        path: counted
        for path, counted in counters.recent.items()
        if _was_written_since(path, counters.since)
    }
    counters.save()


def _add(record: Record, counters: Counters, final_before: float) -> None:
    # A record may grow long after its end, as when `reap` ends what was observed.
    earlier = record._replace(events=[e for e in record.events if e["time"] < counters.since])
    was_counted, had_reaped = counters.recent.get(record.path) or (
        any("part" not in end for end in earlier.of_kind("end")),
        _reaped(earlier),
    )
    cause = None if was_counted else _final_cause(record, final_before)
    if cause:
        counters.jobs[cause] = counters.jobs.get(cause, 0) + 1
    reaped = max(had_reaped, _reaped(record))
    counters.reaped += reaped - had_reaped
    counters.recent[record.path] = (was_counted or bool(cause), reaped)


def _final_cause(record: Record, final_before: float) -> str | None:
    """A counter cannot be taken back, so one that the scheduler may yet correct must wait."""
    if not (ends := [end["time"] for end in record.of_kind("end") if "part" not in end]):
        return None
    cause = rows.of(record).job.cause
    is_answered = any(each["cause"] in causes.ALL for each in record.of_kind("answer"))
    may_change = cause == causes.UNKNOWN or (diagnosis.is_provisional(record) and not is_answered)
    return None if may_change and min(ends) >= final_before else cause


def _reaped(record: Record) -> int:
    """Nothing before an end: a hook may add events then that bear a much earlier time."""
    left = rows.left_by(record) if record.of_kind("end") else ()
    return sum(row.number for row in left if (row.kind, row.fate) == (rows.PROCESS, ENDED))


def _was_written_since(path: str, since: float) -> bool:
    with suppress(FileNotFoundError):
        return os.lstat(path).st_mtime >= since
    return False
