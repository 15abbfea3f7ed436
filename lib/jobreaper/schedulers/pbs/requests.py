"""Which request had the MOM end a job, from the server's files."""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobreaper import files
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers.base import Answer, RecordedEnd
from jobreaper.spool import causes

_TAIL_BYTES = 8 << 20
CLOCK_SLACK = 5.0  # between a node and the server
_LONGEST_END = 3600  # from a request to the epilogue

_STAMP = r"(?m)^(?P<day>\d\d/\d\d/\d{4} \d\d:\d\d:\d\d)(?P<fraction>\.\d+)?"
_JOB = r"(?P<job>[\w-]+(?:\[\d+\])?)\.[^;\n]*"
_WHO = r"(?P<who>[^@\s]+)@\S+"
# The accounting is for root alone, but `log_events` does not thin it out.
_FOLDERS = {
    "server_logs": rf"{_STAMP};[^;\n]*;[^;\n]*;Job;{_JOB};Job (?:to be )?"
    rf"(?P<kind>deleted|Rerun) at request of {_WHO}",
    "server_priv/accounting": rf"{_STAMP};(?P<kind>[DR]);{_JOB};(?:requestor={_WHO})?",
}
SENTENCES = {
    causes.DELETED: "It was deleted.",
    causes.REQUEUED: "It was put back in the queue, as `qrerun` does.",
}


class _Request(NamedTuple):
    time: float
    cause: str
    who: str
    line: str


def by_files(ends: Sequence[RecordedEnd], homes: Sequence[str]) -> list[Answer | None]:
    """The files are only on the server's host."""
    moments = (end.ended - before for end in ends for before in (0, _LONGEST_END))
    days = {time.strftime("%Y%m%d", time.localtime(moment)) for moment in moments}
    requests = defaultdict(list)
    for home in dict.fromkeys(homes):
        for job, request in _requests(home, days):
            requests[job].append(request)
    return [_by_requests(end, requests[name_of(end)]) for end in ends]


def _by_requests(end: RecordedEnd, requests: list[_Request]) -> Answer | None:
    # A job that never ran may be deleted a moment after its end; that is not what ended it.
    if (end.exit_status or 0) < 0:
        return None
    latest = end.ordered + CLOCK_SLACK if end.ordered else end.ended
    earliest = max(end.started, end.ended - _LONGEST_END)
    during = sorted(request for request in requests if earliest < request.time <= latest)
    if not during:
        return None
    cause = during[0].cause
    request = next((each for each in during if each.cause == cause and each.who), during[0])
    return Answer(cause, SENTENCES[cause], "", f"server: {request.line}", request.who)


def _requests(home: str, days: set[str]) -> Iterator[tuple[str, _Request]]:
    for folder, pattern in _FOLDERS.items():
        for day in days:
            with suppress(OSError, ValueError):
                log = files.read_plain(
                    f"{home}/{folder}/{day}", _TAIL_BYTES, tail=True, follow=True
                )
                for found in re.finditer(pattern, os.fsdecode(log)):
                    moment = time.mktime(time.strptime(found["day"], "%m/%d/%Y %H:%M:%S"))
                    moment += float(found["fraction"] or 0)
                    cause = causes.DELETED if found["kind"] in ("deleted", "D") else causes.REQUEUED
                    yield found["job"], _Request(moment, cause, found["who"] or "", found[0])


def name_of(end: RecordedEnd) -> str:
    return f"{end.id}[{end.task}]" if end.task else end.id
