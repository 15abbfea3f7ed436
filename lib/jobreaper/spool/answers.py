"""Ask the scheduler about ends that their records do not explain, and about names that they lack.

`list`, `show` and `why` all come through here, so they agree. `sweep` keeps the answers in the
records, as a scheduler with no accounting forgets a job within minutes.
"""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from jobreaper.kernel import children
from jobreaper.light_typing import Any
from jobreaper.model import Event
from jobreaper.schedulers import base
from jobreaper.spool import append, causes, diagnosis
from jobreaper.spool.record import ENDED, Record

_PATIENCE = 3.0
_WIND_UP = 2.0  # for an adapter to give up on a command, and tell what it has


class Questioner:
    """Asks each scheduler once for a batch of records, and never again one that failed or hung."""

    def __init__(self, about: Collection[str] = (causes.UNKNOWN,)) -> None:
        self._about = about
        self._silent: set[str] = set()

    def with_answers(self, records: Sequence[Record]) -> list[Record]:
        answers = self.answers(records)
        return [
            each._replace(events=[*each.events, answers[each.path]])
            if each.path in answers
            else each
            for each in records
        ]

    def answers(self, records: Sequence[Record]) -> dict[str, Event]:
        """By the record's path."""
        open_ends: dict[str, dict[base.RecordedEnd, Record]] = defaultdict(dict)
        for record in records:
            if end := self._open_end(record):
                open_ends[record.job["scheduler"]][end] = record
        answers = {}
        for name, by_end in open_ends.items():
            for end, answer in self._ask(name, list(by_end)).items():
                answers[by_end[end].path] = _as_event(answer, by_end[end])
        return answers

    def _ask(self, name: str, ends: list[base.RecordedEnd]) -> dict[base.RecordedEnd, base.Answer]:
        """In a child: a scheduler's commands and files may be on a file server that hangs."""

        def ask() -> list[tuple[tuple[Any, ...], tuple[Any, ...]]]:
            told = base.REGISTERED[name].ask_causes(ends, _PATIENCE)
            return [(tuple(end), tuple(answer)) for end, answer in told.items()]

        deadline = time.monotonic() + _PATIENCE
        try:
            told = children.within(_PATIENCE + _WIND_UP, ask)
        except OSError:
            self._silent.add(name)
            return {}
        if time.monotonic() >= deadline:
            self._silent.add(name)
        return {base.RecordedEnd(*end): base.Answer(*answer) for end, answer in told}

    def _open_end(self, record: Record) -> base.RecordedEnd | None:
        job = record.job
        if job["scheduler"] in self._silent or not (scheduler := base.find(job["scheduler"])):
            return None
        summary, cause = record.summary(), ""
        is_open = False
        if record.is_of_first_node and record.state() == ENDED:
            found = diagnosis.diagnose(record)
            cause = found.cause
            is_settled = any(each["cause"] in causes.ALL for each in record.of_kind("answer"))
            is_open = (cause in self._about and not found.cancelled_by) or (
                diagnosis.is_provisional(record) and not is_settled
            )
        if not is_open and (scheduler.tells_hooks_names or summary["name"]):
            return None
        return base.RecordedEnd(
            job["id"],
            job["task"],
            job["uid"],
            summary["started"],
            summary["ended"] or time.time(),
            summary["exit_status"],
            cause,
            _when_ordered(record),
            job["name"],
            any(
                each["readable"] and not each.get("in_doubt")
                for each in record.of_kind("testimony")
                if "rules_out" in each
            ),
        )


def _when_ordered(record: Record) -> float | None:
    """When this node saw the scheduler ask for the job's end."""
    orders = (
        event["time"]
        for event in record.of_kind("received", "order")
        if "part" not in event
        and (
            event.get("by_server") or (event.get("from_scheduler") and event.get("means") == "KILL")
        )
    )
    return min(orders, default=None)


def _as_event(answer: base.Answer, record: Record) -> Event:
    """It bears the time of the record's last event: it tells of then, and may follow a reboot."""
    last = record.events[-1]
    return {"event": "answer", "time": last["time"], "uptime": last["uptime"], **answer._asdict()}


def keep(path: str, answer: Event) -> None:
    """The file keeps its time, by which records expire and a job's last activity is known."""
    descriptor = os.open(path, append.APPEND_FLAGS)
    try:
        before = os.fstat(descriptor)
        append.write_events(descriptor, [answer])
        os.utime(descriptor, ns=(before.st_atime_ns, before.st_mtime_ns))
        os.utime(os.path.dirname(os.path.dirname(path)))  # so that `collect` looks at old records
    finally:
        os.close(descriptor)
