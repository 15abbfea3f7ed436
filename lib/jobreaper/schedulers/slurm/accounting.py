"""What the controller and the accounting say of recorded jobs: their names, and how they ended."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers import inquiry
from jobreaper.schedulers.base import Answer, RecordedEnd
from jobreaper.schedulers.slurm import adapter, server, statuses
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.schedulers.slurm.statuses import SENTENCES, Status
from jobreaper.spool import causes

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"
NO_NODES = ("", "None assigned")

_CAUSES = {
    "CANCELLED": causes.DELETED,
    "TIMEOUT": causes.TIME_LIMIT,
    "DEADLINE": causes.TIME_LIMIT,
    "OUT_OF_MEMORY": causes.OOM,
    "PREEMPTED": causes.PREEMPTED,
    "REQUEUED": causes.REQUEUED,
    "NODE_FAIL": causes.NODE_FAILURE,
}
_OF_A_REQUEUE = (causes.PREEMPTED, causes.REQUEUED, causes.NODE_FAILURE)
_SQUEUE = "JobID JobArrayID UserID State StartTime EndTime exit_code TimeLimit NodeList Name"
_SACCT = "JobIDRaw JobID UID State Start End ExitCode Timelimit NodeList JobName"
_FOLDED_AT = 128
_CLOCKS_DIFFER = 5.0  # seconds, between a node and the controller
# From Slurm's order to the Epilog. By default, a requeued job waits twice that before it reruns.
_TIME_TO_DIE = 60.0


class Run(NamedTuple):
    """One attempt of a job, as `source` lists it."""

    source: str
    id: str
    label: str
    uid: str
    state: str
    start: str
    end: str
    code: str
    limit: str
    nodes: str
    name: str

    @property
    def cause(self) -> str:
        return _CAUSES.get(self.state.partition(" ")[0], "")


def ask_causes(ends: Sequence[RecordedEnd], patience: float) -> dict[RecordedEnd, Answer]:
    """One question to the controller, and one to the accounting for what that leaves open."""
    deadline = time.monotonic() + patience
    ends = [end for end in ends if adapter.is_id(end.id)]
    known = listed(patience, *_these(ends)) if ends else []
    runs = {end: run for end in ends if (run := _run_of(end, known))}
    # Only the accounting has earlier attempts, and says who cancelled.
    if rest := [end for end in ends if end not in runs or runs[end].cause == causes.DELETED]:
        kept = []
        with suppress(Failure):  # a site need keep no accounts, and the controller's word holds
            kept = accounted(max(deadline - time.monotonic(), 0), *_these(rest))
        for end in rest:
            if run := _run_of(end, kept):
                # It may list a cancelled job with 0, where the controller has the script's status.
                runs[end] = run._replace(code=runs.get(end, run).code)
    conf = adapter.local_conf() if runs else None
    answers = {end: explain(end, run, conf) for end, run in runs.items()}
    # A later attempt still has the job's name.
    by_job = {(run.id, run.uid): run for run in known}
    for end in (each for each in ends if each not in answers):
        if run := by_job.get((end.id, str(end.uid))):
            answers[end] = Answer("", "", name=run.name, label=run.label)
    return answers


def _these(ends: Sequence[RecordedEnd]) -> tuple[str, str]:
    return "-j", ",".join({end.id for end in ends})


def listed(patience: float, *choice: str) -> list[Run]:
    """By the controller."""
    fields = ",".join(f"{field}:{server.FIELD_END}" for field in _SQUEUE.split())
    options = ("--noheader", "--all", "--local", "--states=all", "--array", f"--Format={fields}")
    try:
        return _runs("squeue", server.ask("squeue", *options, *choice, patience=patience))
    except Failure as failure:
        if "Invalid job id" not in str(failure):
            raise
        return []


def accounted(patience: float, *choice: str) -> list[Run]:
    fields = ",".join(_SACCT.split())
    options = ("-nXp", f"--delimiter={server.FIELD_END}", "--duplicates", "-o", fields)
    runs = _runs("sacct", server.ask("sacct", *options, *choice, patience=patience))
    return [run._replace(code=_either_status(run.code)) for run in runs]


def _either_status(code: str) -> str:
    """sacct takes 128 off any status that is as large: it lists `exit 137` as 9:0."""
    if not (found := re.fullmatch(r"([1-9][0-9]{0,2}):0", code)) or int(found[1]) >= _FOLDED_AT:
        return code
    return f"{found[1]} or {int(found[1]) + _FOLDED_AT}"


def _runs(source: str, text: str) -> list[Run]:
    return [Run(source, *row) for row in server.rows_in(source, text, len(Run._fields) - 1)]


def _run_of(end: RecordedEnd, runs: Sequence[Run]) -> Run | None:
    """The very attempt: a job may be requeued, and Slurm's ids come round again."""
    # After a late Prolog, the record may begin only at the Epilog.
    earliest_end = min(end.started - _CLOCKS_DIFFER, end.ended - _TIME_TO_DIE)
    same = [
        run
        for run in runs
        if (run.id, run.uid) == (end.id, str(end.uid))
        and run.nodes not in NO_NODES
        and 0 < seconds(run.start) <= end.ended + _CLOCKS_DIFFER
        and not 0 < seconds(run.end) < earliest_end
        and (end.cause != causes.REQUEUED or run.cause in _OF_A_REQUEUE)
    ]
    return min(same, key=lambda run: abs(seconds(run.end) - end.ended), default=None)


def explain(end: RecordedEnd, run: Run, conf: Conf | None) -> Answer:
    status = statuses.of_text(run.code)
    evidence = f"{run.source} lists it as {run.state}."
    is_killed = run.state == "FAILED" and status.signal == "KILL"
    if not end.cause or (is_killed and statuses.polls_memory(conf)):  # only the node's log can tell
        answer = Answer("", "")
    elif run.cause:
        answer = _of_order(end, run, status, conf)
    elif run.state == "COMPLETED" or (
        run.state == "FAILED" and status.number and not status.signal
    ):
        number = status.number if run.state == "FAILED" else 0
        answer = Answer(causes.EXIT, f"It exited with status {number}.", exit_status=number)
    elif run.state == "FAILED" and " or " in run.code:
        answer = Answer(causes.EXIT, f"It exited with status {run.code}: sacct lists both alike.")
    elif run.state == "FAILED" and status.signal not in ("", "HUP"):  # see OF_CONTROLLER
        answer = Answer(causes.SIGNAL, f"It died of {status.signal}.", exit_status=status.number)
        if status.signal not in statuses.NO_WARNINGS:
            evidence += _time_left(run)
            answer = answer._replace(text=f"{answer.text} Slurm sends that as {statuses.WARNING}.")
    else:
        answer = Answer("", "")
    return answer._replace(
        evidence=" ".join(filter(None, (evidence, answer.evidence))) if answer.cause else "",
        name=run.name,
        label=run.label,
    )


def _of_order(end: RecordedEnd, run: Run, status: Status, conf: Conf | None) -> Answer:
    """For a job that Slurm has ended, 0 is also what it lists when it has heard no status."""
    is_scripts = status.number and status.signal != "HUP" and run.cause != causes.NODE_FAILURE
    answer = Answer(
        run.cause,
        SENTENCES[run.cause],
        statuses.ADVICE.get(run.cause, ""),
        exit_status=status.number if is_scripts else None,
    )
    uid, evidence = None, ""
    if run.cause == causes.DELETED:
        uid, evidence = _who_cancelled(run, conf)
        # A node that polls a job's memory cancels it as root. Only that node's log says so.
        if (
            statuses.polls_memory(conf)
            and not uid
            and end.cause != causes.DELETED
            and status.signal != "TERM"
        ):
            text = "It was cancelled: on request, or by Slurm for passing its memory limit."
            return Answer(causes.UNKNOWN, text)
    if status.signal == "KILL" and run.cause != causes.OOM:
        evidence += " It died of KILL, which Slurm sends to a job that still runs after KillWait."
    return answer._replace(
        evidence=evidence.strip(), cancelled_by="" if uid is None else inquiry.name_of(uid)
    )


def _who_cancelled(run: Run, conf: Conf | None) -> tuple[int | None, str]:
    """The uid, and a line of the controller's log if that was what told."""
    if named := re.fullmatch(r"CANCELLED by (\d{1,10})", run.state):
        return int(named[1]), ""
    text = ""
    with suppress(OSError):  # it is on the controller's host, and for root alone
        text = files.read_log(conf.value("SlurmctldLogFile"), follow=True) if conf else ""
    # It logs every request, also refused ones and those for another signal.
    moments = "|".join(
        time.strftime(TIME_FORMAT, time.localtime(seconds(run.end) - before)) for before in (0, 1)
    )
    names = "|".join(map(re.escape, (run.id, run.label, re.split("[_+]", run.label)[0])))
    then = rf"^\[(?:{moments})[^]]*\] "
    request = rf"({then}\w+: REQUEST_KILL_JOB JobId=(?:{names}) uid (\d{{1,10}}))$"
    refusal = rf"{then}error: Security violation, .* JobId=(?:{names})\b.* from uid (\d+)$"
    refused = re.findall(refusal, text, re.MULTILINE)
    asked = {uid: line for line, uid in re.findall(request, text, re.MULTILINE)}
    found = [(int(uid), f"slurmctld: {line}") for uid, line in asked.items() if uid not in refused]
    return found[0] if len(found) == 1 else (None, "")


def _time_left(run: Run) -> str:
    if not (limit := re.fullmatch(r"(?:(\d{1,9})-)?(?:(\d\d?):)?(\d\d?):(\d\d?)", run.limit)):
        return " It had no time limit to be warned of." if run.limit == "UNLIMITED" else ""
    days, hours, minutes, rest = (int(each or 0) for each in limit.groups())
    allowed = ((days * 24 + hours) * 60 + minutes) * 60 + rest
    left = allowed - (seconds(run.end) - seconds(run.start))
    return f" That was {left:.0f} s before its time limit of {run.limit}." if left >= 0 else ""


def seconds(moment: str) -> float:
    """0 for `Unknown`, `None` and the like."""
    with suppress(ValueError, OverflowError):
        return time.mktime(time.strptime(moment, TIME_FORMAT))
    return 0.0
