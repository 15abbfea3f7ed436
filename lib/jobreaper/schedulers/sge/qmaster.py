"""Why the execd was told to kill a job, from the qmaster's messages and the accounting file.

Both are read where they lie, as many sites share them with every node. No command gives the
messages, and `qacct` reads the whole file for each job.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from jobreaper import files
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Answer, RecordedEnd
from jobreaper.schedulers.sge import accounting_file
from jobreaper.schedulers.sge.log_times import LINE_START, log_time
from jobreaper.spool import causes

_TAIL_BYTES = 8 << 20
_CLOCK_SLACK = 5.0  # between a node and the qmaster
_HEARTBEAT = 120.0  # it comes every 30 s, and NFS may show an old time for a minute

_STAMP = re.compile(LINE_START)
_JOB = r"(?P<id>\d+)(?:\.(?P<task>\d+))?"
_KIND_OF_JOB = r"(?:job|job-array task)"
# The first is logged only at log_info. Warnings and errors are logged at every level.
_PHRASES = (
    (causes.DELETED, rf"(?P<who>\S+) has registered the {_KIND_OF_JOB} {_JOB} for deletion"),
    (causes.DELETED, rf"(?:warning: )?(?P<who>\S+) forced the deletion of {_KIND_OF_JOB} {_JOB}"),
    (causes.REQUEUED, rf"job {_JOB} failed on host \S+ +rescheduling because: manual/auto .*"),
    (causes.REQUEUED, rf"rescheduling job {_JOB}"),
    (causes.UNKNOWN, rf"tightly integrated parallel task {_JOB} task \S+ failed - killing job"),
)
_PATTERNS = [(cause, re.compile(_STAMP.pattern + phrase)) for cause, phrase in _PHRASES]
_SENTENCES = {
    causes.DELETED: "It was deleted with qdel.",
    causes.REQUEUED: "It was rescheduled, as by `qmod -r` or when its node is not heard from.",
    causes.UNKNOWN: "The qmaster had it killed, as one of its parallel tasks had failed.",
}
_WHO_DELETED = "The qmaster's messages say who asked, at loglevel log_info."
_FAILED_TASK_ADVICE = "`jobreaper show` and the execd's messages on that task's node say how."


class _Message(NamedTuple):
    time: float
    task: str  # empty for all of a job
    cause: str
    who: str
    line: str


class _Entry(NamedTuple):
    """One run of a job in the accounting file; see accounting(5)."""

    submitted: int
    started: int
    ended: int
    fields: accounting_file.Entry


def ask_causes(ends: Sequence[RecordedEnd], patience: float) -> dict[RecordedEnd, Answer]:
    if not (ordered := [end for end in ends if end.ordered]):
        return {}
    answers = explain(ordered, common_folder())
    return {end: answer for end, answer in zip(ordered, answers) if answer}


def common_folder() -> str:
    settings = commands.environment()
    root = settings.get("SGE_ROOT", "/var/lib/gridengine")
    return f"{root}/{settings.get('SGE_CELL', 'default')}/common"


def deletion(end: RecordedEnd) -> Answer | None:
    """If the messages can be read, and have a request from before the end of that run."""
    spool = _spool_folder(common_folder())
    messages = _messages(_tail(f"{spool}/messages") if spool else [], {end.id})[end.id]
    requests = [
        each
        for each in messages
        if each.cause == causes.DELETED
        and each.task in ("", end.task or "1")
        and each.time < end.ended + 1  # the accounting's time is cut to whole seconds
    ]
    return _by_messages(end, requests)


def explain(ends: Sequence[RecordedEnd], common: str) -> list[Answer | None]:
    """For ends that the execd asked for. `common` is the cell's folder of that name."""
    ids, spool = {end.id for end in ends}, _spool_folder(common)
    lines = _tail(f"{spool}/messages") if spool else []
    messages = _messages(lines, ids)
    entries = _entries(_tail(accounting_file.path_in(common)), ids)
    # Open Cluster Scheduler has this setting. Its `failed 100` may be a limit too.
    marks_limits = not _bootstrap_setting(common, "reader_threads")
    first, last = _period(spool, lines)
    answers = []
    for end in ends:
        own = [each for each in messages[end.id] if each.task in ("", end.task or "1")]
        # With clocks that differ, a message that seems to be of another run may be of this one.
        is_silent = not own and first <= (end.ordered or end.ended) <= last
        answer = _by_messages(end, own)
        accounted = _by_accounting(end, entries[end.id, end.task], is_silent, marks_limits)
        if is_silent and end.log_was_read and not (accounted and accounted.cancelled_by):
            evidence = "Neither execd nor qmaster logged a limit, a failed task or rescheduling."
            answer = Answer(causes.DELETED, "It was deleted.", _WHO_DELETED, evidence)
        answers.append(answer or accounted)
    return answers


def _period(spool: str, lines: list[str]) -> tuple[float, float]:
    """The time that the messages cover. A former qmaster's folder has no new heartbeat."""
    first = next(map(log_time, filter(_STAMP.match, lines)), float("inf"))
    try:
        return first, os.path.getmtime(f"{spool}/heartbeat") + _HEARTBEAT
    except OSError:
        return first, 0.0


def _by_messages(end: RecordedEnd, messages: list[_Message]) -> Answer | None:
    """By the first order for this run. A job that has been deleted has no later one."""
    ordered = end.ordered or end.ended
    for message in messages:
        earliest = end.started - _CLOCK_SLACK
        if message.cause != causes.DELETED:
            earliest = max(int(end.started), ordered - 2 * _CLOCK_SLACK)
        if earliest <= message.time <= ordered + _CLOCK_SLACK:
            return Answer(
                message.cause,
                _SENTENCES[message.cause],
                advice=_FAILED_TASK_ADVICE if message.cause == causes.UNKNOWN else "",
                evidence=f"qmaster: {message.line}",
                cancelled_by=message.who,
            )
    return None


def _by_accounting(
    end: RecordedEnd, entries: list[_Entry], is_silent: bool, marks_limits: bool
) -> Answer | None:
    """`is_silent` says that the qmaster's messages were read, and tell of no failed task.

    `marks_limits` says that the accounting has another `failed` for a limit than for qdel.
    """
    runs = [entry for entry in entries if entry.submitted <= end.started + _CLOCK_SLACK]
    own = next((e for e in runs if int(end.started) - 1 <= e.started <= e.ended <= end.ended), None)
    if not own:
        # The entry of a run that was rescheduled has no times.
        was_clock_set = end.ended < end.started  # its own entry would then pass for a later one
        if not was_clock_set and any(entry.started > end.ended for entry in runs):
            evidence = "The accounting has a later run of it, and no end of this one."
            return Answer(causes.REQUEUED, _SENTENCES[causes.REQUEUED], evidence=evidence)
        return None
    failed, is_serial = own.fields["failed"], own.fields["granted_pe"] == "NONE"
    evidence = f"The accounting has `failed {failed}`."
    if stated := as_accounting_states(end, own.fields, evidence):
        return stated
    if failed == accounting_file.BY_SIGNAL and marks_limits and (is_silent or is_serial):
        return Answer(causes.DELETED, "It was deleted.", _WHO_DELETED, evidence)
    return None


def as_accounting_states(
    end: RecordedEnd, entry: accounting_file.Entry, evidence: str
) -> Answer | None:
    """If the entry itself names a limit, or who deleted the job."""
    if named := entry.get("deleted_by"):
        evidence += f" It has `deleted_by {named}`."
    if accounting_file.passed_hard_limit(entry):
        return _of_hard_limit(end, entry.get("category", ""), evidence)
    if who := accounting_file.deleted_by(entry):
        return Answer(causes.DELETED, _SENTENCES[causes.DELETED], "", evidence, cancelled_by=who)
    return None


def _of_hard_limit(end: RecordedEnd, requests: str, evidence: str) -> Answer:
    h_rt = re.search(r"\bh_rt=(\d{1,10})(?![^, ])", requests)
    if h_rt and (end.ordered or end.ended) - end.started >= int(h_rt[1]) - 1:
        text = "Grid Engine ended it for passing its h_rt limit."
        return Answer(causes.TIME_LIMIT, text, "Ask for more with `-l h_rt=...`.", evidence)
    text = "Grid Engine ended it for passing its h_rt, h_cpu or memory limit."
    return Answer(causes.UNKNOWN, text, "qacct shows what it had used.", evidence)


def _spool_folder(common: str) -> str:
    return _bootstrap_setting(common, "qmaster_spool_dir")


def _bootstrap_setting(common: str, name: str) -> str:
    for words in map(str.split, _tail(f"{common}/bootstrap")):
        if len(words) == 2 and words[0] == name:
            return words[1]
    return ""


def _tail(path: str) -> list[str]:
    try:
        content = files.read_plain(path, _TAIL_BYTES, tail=True, follow=True)
    except OSError:
        return []
    return os.fsdecode(content).split("\n")


def _messages(lines: list[str], ids: set[str]) -> dict[str, list[_Message]]:
    """By job id."""
    found = defaultdict(list)
    for line in lines:
        for cause, pattern in _PATTERNS:
            if (match := pattern.fullmatch(line)) and match["id"] in ids:
                who = match.groupdict().get("who", "")
                message = _Message(log_time(line), match["task"] or "", cause, who, line)
                found[match["id"]].append(message)
    return found


def _entries(lines: list[str], ids: set[str]) -> dict[tuple[str, str], list[_Entry]]:
    """By job id and array task; without the entries of parallel tasks."""
    found = defaultdict(list)
    for entry in map(accounting_file.parse, lines):
        if entry and entry["jobnumber"] in ids and entry["pe_taskid"] == "NONE":
            with suppress(ValueError):
                times = (int(entry[name]) for name in ("qsub_time", "start_time", "end_time"))
                submitted, started, ended = times
                run = _Entry(submitted, started, ended, entry)
                found[entry["jobnumber"], entry["taskid"]].append(run)
    return found
