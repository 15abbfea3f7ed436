"""Grid Engine's word on a job that has no record: from `qstat`, and then from the accounting.

`qacct` serves where the cell's folder has no accounting file.
"""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, takewhile

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.schedulers import base, commands, inquiry
from jobreaper.schedulers.base import Accounted, Answer, RecordedEnd
from jobreaper.schedulers.sge import NAME, accounting_file, qmaster, server
from jobreaper.schedulers.sge.accounting_file import Entry
from jobreaper.spool import causes

_DAY = 86400
_LONGEST_NAME = 256
_FOR_PARALLEL_TASKS = 2.0  # seconds
# Values of `failed`; see sge_status(5).
_HOOKS = {"8": "prolog", "10": "start_proc_args", "13": "stop_proc_args", "15": "epilog"}
_NEVER_STARTED = {
    "26": "its output or error file could not be opened",
    "27": "its shell was not found",
    "28": "its working directory could not be entered",
}


def find(label: str, job_id: str, task: str, patience: float) -> Accounted | None:
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,10})?", label):
        return None
    _require_cell()
    asking = inquiry.Inquiry(patience)
    jobs = asking.ask(lambda left: _queued(job_id, task, left), 1 / 2)
    jobs = jobs or asking.ask(lambda left: _accounted(job_id, task, left))
    if jobs:
        server.check_task(job_id, jobs[0].label.partition(".")[2], task)
    return asking.latest(jobs)


def latest_failure(uid: int, since: float, patience: float) -> Accounted | None:
    _require_cell()
    owner, deadline = inquiry.name_of(uid), time.monotonic() + patience
    choice = ("-o", owner, "-d", str(math.ceil((time.time() - since) / _DAY)), "-j")
    for entry in _entries("owner", owner, patience, *choice):
        ended = server.epoch(entry["end_time"])  # 0 if it failed to start
        if 0 < ended < since - _DAY:  # nodes may report late
            break
        is_recent = (ended or server.epoch(entry["qsub_time"])) >= since
        has_failed = (_code(entry, "failed"), _code(entry, "exit_status")) != ("0", "0")
        if entry["owner"] == owner and is_recent and has_failed and not _is_parallel_task(entry):
            jobs = _accounted(entry["jobnumber"], _task(entry), deadline - time.monotonic())
            if job := next(inquiry.failures(jobs, uid, 0), None):  # unless its rerun went well
                return job
    return None


def _require_cell() -> None:
    """Debian's package leaves that file empty on a host that belongs to no cell."""
    path = f"{qmaster.common_folder()}/act_qmaster"
    with suppress(FileNotFoundError):
        if files.read_plain(path, _LONGEST_NAME, follow=True).strip():
            return
    raise commands.NotInstalled(f"{path} names no qmaster")


def _queued(job_id: str, task: str, patience: float) -> list[Accounted]:
    listed = server.listed(patience, "-s", "prs")
    own = [e for e in listed if e["jobnumber"] == job_id and _has_task(e["taskid"], task)]
    # One in an error state has failed, and only the accounting says how.
    if not own or "E" in own[0]["state"]:
        return []
    own.sort(key=lambda entry: entry["master"] != "MASTER")
    # The tasks that wait are listed together, as 1-9:2.
    first = {**own[0], "taskid": own[0]["taskid"] and (task or "1")}
    return [_job(first, own, base.LIVE if first["hostname"] else base.WAITING)]


def _has_task(tasks: str, task: str) -> bool:
    ranges = re.findall(r"([0-9]{1,10})(?:-([0-9]{1,10}):([1-9][0-9]{0,9}))?", tasks)
    return not (task and ranges) or any(
        int(task) in range(int(low), int(high or low) + 1, int(step or 1))
        for low, high, step in ranges
    )


def _accounted(job_id: str, task: str, patience: float) -> list[Accounted]:
    """Ids come round again. A job's own entry follows those of its parallel tasks."""

    def entries(seconds: float) -> Iterator[Entry]:
        found = _entries("jobnumber", job_id, seconds, "-j", job_id)
        return (e for e in found if e["jobnumber"] == job_id and _has_task(e["taskid"], task))

    deadline = time.monotonic() + patience
    if not (own := next((e for e in entries(patience) if not _is_parallel_task(e)), None)):
        return []
    tasks: list[Entry] = []
    if own.get("granted_pe", "NONE") != "NONE":
        # Nothing marks a job's first task, so the search takes those that it finds in time.
        with suppress(Failure):
            seconds = min(deadline - time.monotonic(), _FOR_PARALLEL_TASKS)
            earlier = dropwhile(lambda entry: entry != own, entries(seconds))
            next(earlier, None)
            tasks.extend(takewhile(_is_parallel_task, earlier))
    job = _job(own, [own, *reversed(tasks)], base.OVER)
    job = job._replace(ended=server.epoch(own["end_time"]))
    return [job._replace(answer=_answer(job, own))]


def _entries(name: str, value: str, patience: float, *choice: str) -> Iterator[Entry]:
    """Latest first. They include all in which a field has that value, as `choice` tells qacct."""
    if os.path.exists(path := accounting_file.path_in(qmaster.common_folder())):
        return accounting_file.latest_first(path, name, value, patience)
    try:
        return reversed(server.qacct(*choice, empty_if=".*not found.*", patience=patience))
    except Failure as failure:
        if "no jobs running since startup" not in str(failure):
            raise
        raise Failure(f"this host has no {path}") from None


def _is_parallel_task(entry: Entry) -> bool:
    return entry.get("pe_taskid", "NONE") != "NONE"


def _task(entry: Entry) -> str:
    return entry["taskid"] if entry["taskid"].isdecimal() else ""


def _code(entry: Entry, name: str) -> str:
    """qacct adds words to the number."""
    return entry.get(name, "").partition(" ")[0]


def _job(own: Entry, on_nodes: Iterable[Entry], state: str) -> Accounted:
    label = ".".join(filter(None, (own["jobnumber"], _task(own))))
    nodes = tuple(dict.fromkeys(filter(None, (entry["hostname"] for entry in on_nodes))))
    uid, started = inquiry.uid_of(own["owner"]), server.epoch(own["start_time"])
    return Accounted(NAME, label, uid, own["owner"], own["jobname"], state, nodes, started)


def _answer(job: Accounted, entry: Entry) -> Answer:
    failed, status = _code(entry, "failed"), inquiry.number(_code(entry, "exit_status"))
    evidence = f"The accounting has `failed {failed}` and `exit_status {status}`."
    end = RecordedEnd(entry["jobnumber"], _task(entry), job.uid, job.started, job.ended, status, "")
    if stated := qmaster.as_accounting_states(end, entry, evidence):
        return stated._replace(exit_status=status) if stated.cancelled_by else stated
    if job.started and (deleted := qmaster.deletion(end)):
        return deleted._replace(evidence=f"{evidence} {deleted.evidence}", exit_status=status)
    if failed == accounting_file.NO_FAILURE and accounting_file.may_have_lost_status(entry):
        text = "Its status is not known, as this scheduler may account 0 for any parallel job."
        return Answer(causes.UNKNOWN, text, evidence=evidence)
    if failed == accounting_file.NO_FAILURE and status is not None:
        return inquiry.of_exit(status, evidence)
    if failed == accounting_file.BY_SIGNAL and status and status > inquiry.SHELLS_SIGNAL:
        senders = "qdel, a limit, the kernel's OOM killer, or somebody's `kill`"
        return inquiry.of_signal(status - inquiry.SHELLS_SIGNAL, senders, evidence, status)
    if failed == accounting_file.RESCHEDULED:
        return Answer(causes.REQUEUED, "It was put back in the queue.", evidence=evidence)
    if failed == accounting_file.MIGRATED:
        return Answer(causes.PREEMPTED, "It was ended in order to migrate.", evidence=evidence)
    if failed in _HOOKS:
        return Answer(causes.HOOK_FAILED, f"The site's {_HOOKS[failed]} failed.", evidence=evidence)
    if failed in _NEVER_STARTED:
        return Answer(causes.UNKNOWN, f"It did not start: {_NEVER_STARTED[failed]}.", "", evidence)
    advice = "`man sge_status` explains that value of `failed`."
    return Answer(causes.UNKNOWN, "The accounting does not tell what ended it.", advice, evidence)
