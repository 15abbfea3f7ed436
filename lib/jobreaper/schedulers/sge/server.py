"""What the qmaster and its accounting know of jobs and hosts, and how a host is drained."""

from __future__ import annotations

import re
import time
from collections.abc import Collection
from contextlib import suppress

from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import accounts, proc
from jobreaper.light_typing import Any
from jobreaper.model import Job, Process
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import NodeState, PastJob, Queue, Revise
from jobreaper.schedulers.marks import strong
from jobreaper.schedulers.sge import accounting_file, qmaster
from jobreaper.schedulers.sge.adapter import GRID_ENGINE

NOTE = ""  # Grid Engine keeps no word of who disabled a queue, or why

# Options of qstat that hide jobs, and that no option of ours undoes.
_FILTERS = {b"-l", b"-pe", b"-qs", b"-U"}
_ACCOUNTED = (
    *("qname", "hostname", "owner", "jobname", "jobnumber", "taskid"),
    *("qsub_time", "start_time", "end_time"),
)
_TIME_FORMATS = (
    "%a %b %d %H:%M:%S %Y",
    "%m/%d/%Y %H:%M:%S",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S",
)


def look_up(label: str, job_id: str, task: str) -> PastJob | None:
    if not job_id.isdigit() or not re.fullmatch(r"[\d.]+", label):
        return None
    commands.beside("qconf", "qacct")  # raises NotInstalled, which is no doubt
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
    if not (entries := entries or _accounted(job_id, task)):
        if doubt:
            raise Failure(doubt)
        return None
    last = entries[-1]
    check_task(job_id, last["taskid"], task)
    task = task if last["taskid"].isdigit() else ""
    hosts = tuple(dict.fromkeys(entry["hostname"] for entry in entries))
    job = GRID_ENGINE.past_job(
        job_id,
        task,
        f"{job_id}.{task}" if task else job_id,
        uid=accounts.uid_of(last["owner"]),
        owner=last["owner"],
        nodes=hosts,
        name=last["jobname"],
        # Its tasks or its earlier runs may have been in a queue that is not enforced.
        queue=last["qname"] if len({entry["qname"] for entry in entries}) == 1 else "",
    )
    places, gid_range = hosts, ""
    with suppress(Failure):
        gid_range = qconf("-sconf").get("gid_range", "")
        # The accounting names only the nodes on which Grid Engine itself started something.
        if last.get("granted_pe", "NONE") != "NONE":
            exec_hosts = commands.run(commands.beside("qconf", "qconf"), "-sel").split()
            places = tuple(dict.fromkeys((*hosts, *exec_hosts)))
    started = min(epoch(entry["start_time"]) for entry in entries)
    return PastJob(
        GRID_ENGINE.with_marks(job), started, places, is_running, doubt=doubt, facts=gid_range
    )


def check_task(job_id: str, own: str, asked: str) -> None:
    if own.isdigit() and not asked:
        raise UsageError(f"job {job_id} is an array: name one task")
    if not own.isdigit() and asked not in ("", "1"):
        raise UsageError(f"job {job_id} is no array, and has no task {asked}")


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
            if set(found) & set(job.tracking.marks):
                learnt.update(groups)
            elif groups and (found or _is_under_a_shepherd(process)):
                lapsed.update(groups)  # another job has had it since
        usable = sorted(learnt - lapsed) if jobs[0].tracking.trust_marks else []
        return jobs + [
            jobs[0].tracked_by(group=group, until=0, marks=(), hints=()) for group in usable
        ]

    return revise


def _is_under_a_shepherd(process: Process) -> bool:
    parent = proc.basics(process.ppid)
    if parent:
        return parent.name == "sge_shepherd"
    return process.ppid > 1 and proc.is_hidden(process.ppid)


def running(patience: float = commands.PATIENCE) -> list[dict[str, str]]:
    return listed(patience, "-q", "*", "-s", "rs")


def listed(patience: float, *choice: str) -> list[dict[str, str]]:
    """In the accounting's terms. `qstat -j` will not do: it exits 0 when the qmaster is down."""
    _refuse_filters(_FILTERS)
    everything = ("-u", "*", *choice, "-g", "t", "-xml")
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
            "state": entry.findtext("state", ""),
            "master": entry.findtext("master", ""),
            "start_time": entry.findtext("JAT_start_time", ""),
        }
        for entry in root.iter("job_list")
    ]


def _refuse_filters(filters: set[bytes]) -> None:
    """qstat adds these files' options to ours. One that we cannot undo may hide a job."""
    settings = commands.environment()
    root = settings.get("SGE_ROOT", "/var/lib/gridengine")
    cell = settings.get("SGE_CELL", "default")
    _, home = accounts.own()  # as qstat does: `sudo -E` keeps another's HOME
    for path in (f"{root}/{cell}/common/sge_qstat", f"{home}/.sge_qstat"):
        with suppress(FileNotFoundError), open(path, "rb") as file:
            words = {word for line in file for word in line.partition(b"#")[0].split()}
            if found := filters & words:
                raise Failure(f"{min(found).decode()} in {path} hides jobs from qstat")


def qacct(*choice: str, empty_if: str, patience: float = commands.PATIENCE) -> list[dict[str, str]]:
    program = commands.beside("qconf", "qacct")
    text = commands.run(program, *choice, empty_if=empty_if, patience=patience)
    blocks = re.split(r"(?m)^=+$", text)[1:]
    if text.strip() and not blocks:
        raise Failure("qacct's answer is no list of jobs")
    entries = [dict(re.findall(r"(?m)^(\w+) +(.*?) *$", block)) for block in blocks]
    if lacking := [name for name in _ACCOUNTED for entry in entries if name not in entry]:
        raise Failure(f"qacct's answer has no {lacking[0]}")
    return entries


def _accounted(job_id: str, task: str) -> list[dict[str, str]]:
    if accounting_file.is_json(path := accounting_file.path_in(qmaster.common_folder())):
        try:
            found = accounting_file.latest_first(path, "jobnumber", job_id, commands.PATIENCE)
            entries = list(found)[::-1]
        except OSError as error:
            raise Failure(f"cannot read {path}: {error.strerror}") from None
    else:
        entries = qacct("-j", job_id, empty_if=r".*(not found|no jobs running since startup).*")
    entries = [e for e in entries if not task or e["taskid"] == task or not e["taskid"].isdigit()]
    # Ids are reused. A job's tasks are accounted before the job itself, which gives its time.
    since = epoch(entries[-1]["qsub_time"]) if entries else 0
    earliest = min(
        (epoch(e["qsub_time"]) for e in entries if epoch(e["end_time"]) >= since), default=0
    )
    return [entry for entry in entries if epoch(entry["qsub_time"]) >= earliest]


def epoch(text: str) -> float:
    if re.fullmatch(r"[0-9]{10}([0-9]{3})?", text):  # as in the file; Univa's has milliseconds
        return float(text[:10])
    for form in _TIME_FORMATS:
        with suppress(ValueError):
            return time.mktime(time.strptime(text.partition(".")[0], form))
    return 0.0


def queued_jobs(patience: float) -> Queue:
    """Raises Failure on any doubt."""
    # `-q '*'` would not undo a `-q` here: it hides the pending jobs that no queue can take.
    _refuse_filters({*_FILTERS, b"-q"})
    everything = ("-u", "*", "-s", "a", "-xml")
    qstat = commands.beside("qconf", "qstat")
    root = commands.xml(qstat, *everything, root="job_info", patience=patience)
    numbers = {entry.findtext("JB_job_number", "") for entry in root.iter("job_list")}
    has_both_lists = root.find("queue_info") is not None and root.find("job_info") is not None
    if not has_both_lists or not all(map(str.isdigit, numbers)):
        raise Failure("qstat's answer is no list of jobs")
    return Queue(numbers)


def node_states() -> dict[str, NodeState]:
    """Of all hosts: asked for one by a wrong name, qhost shows no jobs and exits 0."""
    root = commands.xml(commands.beside("qconf", "qhost"), "-q", "-j", "-xml", root="qhost")
    by_node = {}
    for host in (each for each in root.iter("host") if each.get("name") != "global"):
        states = {
            queue.get("name", ""): queue.findtext("queuevalue[@name='state_string']", "")
            for queue in host.iter("queue")
        }
        closed = frozenset(queue for queue, state in states.items() if "d" in state)
        jobs = {job.get("name") for job in host.iter("job")}
        by_node[host.get("name", "")] = NodeState(frozenset(states), closed, len(jobs))
    if not by_node:
        raise Failure("qhost lists no host")
    return by_node


def drain(node: str, queues: Collection[str], node_state: NodeState) -> None:
    _modify("-d", node, queues)


def resume(node: str, queues: Collection[str], node_state: NodeState) -> None:
    _modify("-e", node, queues)


def set_note(node: str, note: str) -> None:
    raise Failure("Grid Engine keeps no note on a node")


def _modify(flag: str, node: str, queues: Collection[str]) -> None:
    commands.run(
        commands.beside("qconf", "qmod"), flag, ",".join(f"{q}@{node}" for q in sorted(queues))
    )


def qconf(*arguments: str, empty_if: str | None = None) -> dict[str, str]:
    """What `qconf` shows, by setting."""
    text = re.sub(r"\s*\\\n\s*", " ", commands.run("qconf", *arguments, empty_if=empty_if))
    lines = (line.split(None, 1) for line in text.split("\n") if not line.startswith("#"))
    return {line[0]: line[1].strip() for line in lines if len(line) == 2}
