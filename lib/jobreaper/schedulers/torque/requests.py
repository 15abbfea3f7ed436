"""Which request had the MOM end a job, from the server's files, or else from `qstat`."""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Answer, RecordedEnd
from jobreaper.schedulers.torque import mom
from jobreaper.spool import causes

_TAIL_BYTES = 8 << 20
_CLOCK_SLACK = 5.0  # between a node and the server
_LONGEST_END = 3600  # from a request to the epilogue
_LISTED_FOR = 3600  # `keep_completed` is five minutes by default

_STAMP = r"(?m)^(?P<day>\d\d/\d\d/\d{4} \d\d:\d\d:\d\d)(?P<fraction>\.\d+)?"
_JOB = r"(?P<job>[\w-]+(?:\[\d+\])?)\.[^;\n]*"
_WHO = r"(?P<who>[^@\s]+)@\S+"
# The accounting is for root alone, but `log_events` does not thin it out.
_FOLDERS = {
    "server_logs": rf"{_STAMP};[^;\n]*;[^;\n]*;Job;{_JOB};Job (?P<kind>deleted|Rerun)"
    rf" at request of {_WHO}",
    "server_priv/accounting": rf"{_STAMP};(?P<kind>[DR]);{_JOB};(?:requestor={_WHO})?",
}
_SENTENCES = {
    causes.DELETED: "It was deleted.",
    causes.REQUEUED: "It was put back in the queue, as `qrerun` does.",
}


class _Request(NamedTuple):
    time: float
    cause: str
    who: str
    line: str


def ask_causes(ends: Sequence[RecordedEnd], patience: float) -> dict[RecordedEnd, Answer]:
    deadline = time.monotonic() + patience
    answers = {end: answer for end, answer in zip(ends, by_files(ends, mom.homes())) if answer}
    recent = (end for end in ends if end.ordered and time.time() - end.ended < _LISTED_FOR)
    with suppress(Failure):  # what is known by then still holds
        for end in recent:
            if end not in answers and (left := deadline - time.monotonic()) > 0:
                qstat = commands.beside("pbsnodes", "qstat")
                status = commands.run(
                    qstat, "-f", "-x", _name(end), empty_if=".*Unknown Job Id.*", patience=left
                )
                if answer := by_status(end, status):
                    answers[end] = answer
    return answers


def by_files(ends: Sequence[RecordedEnd], homes: Sequence[str]) -> list[Answer | None]:
    """The files are only on the server's host."""
    moments = (end.ended - before for end in ends for before in (0, _LONGEST_END))
    days = {time.strftime("%Y%m%d", time.localtime(moment)) for moment in moments}
    requests = defaultdict(list)
    for home in dict.fromkeys(homes):
        for job, request in _requests(home, days):
            requests[job].append(request)
    return [_by_requests(end, requests[_name(end)]) for end in ends]


def _by_requests(end: RecordedEnd, requests: list[_Request]) -> Answer | None:
    # A job that never ran may be deleted a moment after its end; that is not what ended it.
    if (end.exit_status or 0) < 0:
        return None
    latest = end.ordered + _CLOCK_SLACK if end.ordered else end.ended
    earliest = max(end.started, end.ended - _LONGEST_END)
    during = sorted(request for request in requests if earliest < request.time <= latest)
    if not during:
        return None
    cause = during[0].cause
    request = next((each for each in during if each.cause == cause and each.who), during[0])
    return Answer(cause, _SENTENCES[cause], "", f"server: {request.line}", request.who)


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


def by_status(end: RecordedEnd, status: str) -> Answer | None:
    """For a job that the MOM ended on the server's order. `status` is from `qstat -f -x`."""
    # Not by an XML parser: an account or a job's variable may hold a control character.
    fields = dict(re.findall(r"<(job_state|start_count|start_time|comp_time)>(\w+)<", status))
    state = fields.get("job_state", "")
    starts, started, completed = (
        int(fields.get(name, 0)) for name in ("start_count", "start_time", "comp_time")
    )
    if state in ("Q", "H", "W") or (starts > 1 and started > end.ended):
        return Answer(causes.REQUEUED, _SENTENCES[causes.REQUEUED], "", "qstat shows it requeued.")
    is_last_run = starts == 1 or started < int(end.ended)
    if state == "C" and is_last_run and abs(completed - end.ended) <= 2 * _CLOCK_SLACK:
        return Answer(
            causes.UNKNOWN,
            "It was deleted, or killed with `qsig`: only the server's files tell those apart.",
            "On the server's host, `tracejob` shows a deletion and who asked for it.",
            "qstat shows it completed with that run.",
        )
    return None


def _name(end: RecordedEnd) -> str:
    return f"{end.id}[{end.task}]" if end.task else end.id
