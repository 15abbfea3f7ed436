"""The server's word on jobs that are over, for `why` and `reap`."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.light_typing import Any
from jobreaper.schedulers import commands, inquiry, pbs
from jobreaper.schedulers.base import Answer, PastJob, RecordedEnd
from jobreaper.schedulers.openpbs import exits, server
from jobreaper.schedulers.openpbs.adapter import OPENPBS
from jobreaper.schedulers.pbs import history, requests
from jobreaper.schedulers.pbs.past_jobs import ASK_THE_SERVER, PastJobs, of_unexplained_exit
from jobreaper.spool import causes

_OVER = ("F", "X")  # a job, and a task of an array
_MOVED = "M"
_DELETED = "91"  # a substate


def look_up(label: str, job_id: str, task: str) -> PastJob | None:
    return history.look_up(OPENPBS, _status, label, job_id, task)


def ask_causes(ends: Sequence[RecordedEnd], patience: float) -> dict[RecordedEnd, Answer]:
    """Who deleted a job, by the server's files or else by its history."""
    deadline = time.monotonic() + patience
    # Its files have whole seconds.
    filed = requests.by_files([e._replace(started=e.started - 1) for e in ends], OPENPBS.homes())
    answers = {end: answer for end, answer in zip(ends, filed) if answer}
    suspect = (each for each in ends if each.ordered or each.exit_status in (None, exits.KILLED))
    with suppress(Failure):  # what is known by then still holds
        for end in (each for each in suspect if each not in answers):
            if (left := deadline - time.monotonic()) > 0:
                for fields in _statuses(left, requests.name_of(end)):
                    is_that_run = abs(int(fields["start_time"] or 0) - end.started) < 60
                    if is_that_run and fields["deleted"]:
                        answers[end] = _answer(fields)
    return answers


def _status(name: str) -> dict[str, str] | None:
    return next(iter(_statuses(commands.PATIENCE, name)), None)


def _statuses(patience: float, name: str) -> list[dict[str, str]]:
    """It has a finished job only with `job_history_enable`, and refuses `-x` without."""
    for history_option in (["-x"], []):
        try:
            options = ("-f", *history_option, name or "-t")
            jobs = server.ask("Jobs", "qstat", *options, patience=patience)
            return [_fields(k, job) for k, job in jobs.items() if job.get("job_state") != _MOVED]
        except Failure as failure:
            if "Unknown Job Id" in str(failure):
                break
            if "not configured to maintain job history" not in str(failure):
                raise
    return []


def _fields(label: str, job: Mapping[str, Any]) -> dict[str, str]:
    """By the names that `accounting.Entry.fields` gives them."""
    told = {name: value for name, value in job.items() if isinstance(value, str)}
    if not (state := told.get("job_state")):
        raise Failure("qstat's answer holds no job")
    deleter = re.search(r" and terminated by ([^@\s]+)@\S+$", told.get("comment", ""))
    return {
        **{name: told.get(name, "") for name in ("Job_Name", "queue", "exec_host")},
        "Job_Id": label,
        "euser": told.get("euser") or told.get("Job_Owner", "").partition("@")[0],
        "job_state": "C" if state in _OVER else state,
        "start_time": _seconds(told.get("stime", "")),
        "comp_time": _seconds(told.get("obittime") or told.get("mtime", "")),
        "exit_status": told.get("Exit_status", ""),
        "deleted": "yes" * (told.get("substate") == _DELETED),
        "deleted_by": deleter[1] if deleter else "",
        "kept": "yes",
    }


def _seconds(date: str) -> str:
    with suppress(ValueError, OverflowError):
        return str(int(time.mktime(time.strptime(date))))
    return ""


def _answer(fields: Mapping[str, str]) -> Answer:
    """The server's history tells a deletion. Its accounting has that in an entry of its own."""
    status = inquiry.number(fields["exit_status"])
    evidence = f"OpenPBS gives it the exit status {status}."
    if order := exits.by_status(status or 0):
        return Answer(order["cause"], order["text"], order["advice"], evidence, exit_status=status)
    if fields.get("deleted"):
        evidence = "The server's history has it as terminated on request."
        return Answer(causes.DELETED, "It was deleted.", "", evidence, fields["deleted_by"], status)
    if status is None:
        return Answer(causes.UNKNOWN, "OpenPBS has no exit status for it.", ASK_THE_SERVER)
    if status > pbs.BY_SIGNAL:
        senders = f"{'' if fields.get('kept') else 'qdel, '}qsig or somebody's `kill`"
        return inquiry.of_signal(status - pbs.BY_SIGNAL, senders, evidence, status)
    if status and fields.get("kept"):
        return inquiry.of_exit(status, f"{evidence} Its history shows no deletion.")
    return of_unexplained_exit(status, evidence)


PAST_JOBS = PastJobs(OPENPBS, _statuses, _answer)
