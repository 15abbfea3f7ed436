"""What the qmaster and its accounting know of a job."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress

from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import accounts, proc
from jobreaper.light_typing import Any
from jobreaper.marks import strong
from jobreaper.model import Job, Process, mark
from jobreaper.schedulers import commands
from jobreaper.schedulers.past import Past
from jobreaper.schedulers.sge import NAME, marks, qconf
from jobreaper.search import Revise

_ACCOUNTED = (
    *("qname", "hostname", "owner", "jobname", "taskid"),
    *("qsub_time", "start_time", "end_time"),
)
_TIME_FORMATS = (
    "%a %b %d %H:%M:%S %Y",
    "%m/%d/%Y %H:%M:%S",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S",
)


def look_up(label: str, job_id: str, task: str) -> Past | None:
    if not job_id.isdigit() or not re.fullmatch(r"[\d.]+", label):
        return None
    qacct = commands.beside("qconf", "qacct")
    try:
        entries = [
            e
            for e in running()
            if e["jobnumber"] == job_id and e["taskid"] in ("", task or e["taskid"])
        ]
        doubt = ""
    except Failure as failure:
        entries, doubt = [], str(failure)
    is_running = None if doubt else bool(entries)
    if not (entries := entries or _accounted(qacct, job_id, task)):
        if doubt:
            raise Failure(doubt)
        return None
    last = entries[-1]
    if last["taskid"].isdigit() and not task:
        raise UsageError(f"job {job_id} is an array: name one task")
    if not last["taskid"].isdigit() and task not in ("", "1"):
        raise UsageError(f"job {job_id} is no array, and has no task {task}")
    task = task if last["taskid"].isdigit() else ""
    hosts = tuple(dict.fromkeys(entry["hostname"] for entry in entries))
    job = Job(
        NAME,
        job_id,
        accounts.uid_of(last["owner"]),
        "",
        0,
        task=task,
        label=f"{job_id}.{task}" if task else job_id,
        owner=last["owner"],
        name=last["jobname"],
        queue=last["qname"],
        nodes=hosts,
        marks=(marks.of_job(job_id, task),),
        hints=(mark("JOB_ID", job_id),),
    )
    places, gid_range = hosts, ""
    with suppress(Failure):
        gid_range = qconf.show("-sconf").get("gid_range", "")
        # The accounting names only the nodes on which Grid Engine itself started something.
        if last.get("granted_pe", "NONE") != "NONE":
            places = tuple(
                dict.fromkeys(
                    (*hosts, *commands.run(commands.beside("qconf", "qconf"), "-sel").split())
                )
            )
    started = min(_epoch(entry["start_time"]) for entry in entries)
    return Past(job, started, places, is_running, doubt=doubt, facts=gid_range)


def reviser(job: Job, gid_range: Any) -> Revise:
    """Nothing keeps a job's extra group id, but the processes that carry its mark still hold it."""
    ranges = [
        (int(low), int(high or low))
        for low, high in re.findall(r"(\d+)(?:-(\d+))?", gid_range or "")
    ]
    learnt: set[int] = set()
    lapsed: set[int] = set()

    def revise(jobs: list[Job], processes: list[Process]) -> list[Job]:
        for process in processes:
            groups = {g for g in process.groups if any(low <= g <= high for low, high in ranges)}
            found = strong(process.marks)
            if set(found) & set(job.marks):
                learnt.update(groups)
            elif groups and (found or _is_under_a_shepherd(process)):
                lapsed.update(groups)  # another job has had it since
        usable = sorted(learnt - lapsed) if jobs[0].trust_marks else []
        return jobs + [
            jobs[0]._replace(group=group, until=0, marks=(), hints=()) for group in usable
        ]

    return revise


def _is_under_a_shepherd(process: Process) -> bool:
    parent = proc.basics(process.ppid)
    return (
        parent.name == "sge_shepherd"
        if parent
        else process.ppid > 1 and proc.is_hidden(process.ppid)
    )


def running(patience: float = commands.PATIENCE) -> list[dict[str, str]]:
    """In the accounting's terms. `qstat -j` will not do: it exits 0 when the qmaster is down."""
    _refuse_hidden_filters()
    everything = ("-u", "*", "-q", "*", "-s", "rs", "-g", "t", "-xml")
    root = commands.xml(
        commands.beside("qconf", "qstat"), *everything, root="job_info", patience=patience
    )
    if root.find("queue_info") is None:
        raise Failure("qstat's answer holds no list")
    return [
        {
            "jobnumber": entry.findtext("JB_job_number", ""),
            "owner": entry.findtext("JB_owner", ""),
            "jobname": entry.findtext("JB_name", ""),
            "qname": entry.findtext("queue_name", "").partition("@")[0],
            "hostname": entry.findtext("queue_name", "").partition("@")[2],
            "taskid": entry.findtext("tasks", ""),
            "start_time": entry.findtext("JAT_start_time", ""),
        }
        for entry in root.iter("job_list")
    ]


def _refuse_hidden_filters() -> None:
    """qstat adds these files' options to ours. One that we cannot undo may hide a running job."""
    settings = commands.environment()
    cell = (
        f"{settings.get('SGE_ROOT', '/var/lib/gridengine')}/{settings.get('SGE_CELL', 'default')}"
    )
    for path in (f"{cell}/common/sge_qstat", os.path.expanduser("~/.sge_qstat")):
        with suppress(FileNotFoundError), open(path, "rb") as file:
            words = {word for line in file for word in line.partition(b"#")[0].split()}
            if filters := words & {b"-l", b"-pe", b"-U", b"-qs"}:
                raise Failure(f"{min(filters).decode()} in {path} hides jobs from qstat")


def _accounted(qacct: str, job_id: str, task: str) -> list[dict[str, str]]:
    text = commands.run(
        qacct, "-j", job_id, empty_if=r".*(not found|no jobs running since startup).*"
    )
    blocks = re.split(r"(?m)^=+$", text)[1:]
    entries = [dict(re.findall(r"(?m)^(\w+) +(.*?) *$", block)) for block in blocks]
    if lacking := [name for name in _ACCOUNTED for entry in entries if name not in entry]:
        raise Failure(f"qacct's answer has no {lacking[0]}")
    entries = [e for e in entries if not task or e["taskid"] == task or not e["taskid"].isdigit()]
    # Ids are reused. A job's tasks are accounted before the job itself, which gives its time.
    since = _epoch(entries[-1]["qsub_time"]) if entries else 0
    earliest = min(
        (_epoch(e["qsub_time"]) for e in entries if _epoch(e["end_time"]) >= since), default=0
    )
    return [entry for entry in entries if _epoch(entry["qsub_time"]) >= earliest]


def _epoch(text: str) -> float:
    for form in _TIME_FORMATS:
        with suppress(ValueError):
            return time.mktime(time.strptime(text.partition(".")[0], form))
    return 0.0
