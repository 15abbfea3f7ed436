"""What the controller and the accounting know of jobs and nodes, and how a node is drained."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import DRAIN_NOTE, WHOLE_NODE, NodeState, PastJob, Queue
from jobreaper.schedulers.slurm import adapter
from jobreaper.schedulers.slurm.adapter import SLURM
from jobreaper.schedulers.slurm.conf import expand_hostlist

NOTE = DRAIN_NOTE
ENDING = "COMPLETING"  # Slurm has begun to end the job, and still holds its nodes
# A job's name may hold any text, also a line break, but cannot foresee this.
FIELD_END = f"|{os.urandom(8).hex()}|"
_EVERY_JOB = ("--all", "--local", "--states=all")

# The controller remembers such a job for a while. In any other state, known or not, it is live.
ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


class Row(NamedTuple):
    id: str
    label: str
    uid: str
    owner: str
    partition: str
    state: str
    start: str
    nodes: str
    name: str


def look_up(label: str, job_id: str, task: str) -> PastJob | None:
    row = find(label) if adapter.is_id(label) else None
    if not row or not row.nodes or row.nodes.startswith(("None", "(")):
        return None
    nodes = tuple(hosts(row.nodes))
    job = SLURM.past_job(
        job_id,
        "",
        job_id,
        uid=int(row.uid),
        owner=row.owner,
        nodes=nodes,
        name=row.name,
        queue=row.partition,
    )
    started = 0.0
    with suppress(ValueError):
        started = time.mktime(time.strptime(row.start, "%Y-%m-%dT%H:%M:%S"))
    runs = _holds_nodes(row.state) and row.state != ENDING
    return PastJob(SLURM.with_marks(job), started, nodes, running=runs)


def find(label: str, patience: float = commands.PATIENCE) -> Row | None:
    """Asked for one part of an array or of a heterogeneous job, Slurm may list them all."""
    count = len(Row._fields)
    try:
        fields = "".join(f"%{letter}{FIELD_END}" for letter in "AiUuPTSNj")
        options = (*_EVERY_JOB, f"--format={fields}", "--array")
        text = ask("squeue", *options, "-j", label, patience=patience)
        if not text.startswith("JOBID"):
            raise Failure("squeue's answer is no list of jobs")
        rows = rows_in("squeue", text, count)[1:]
    except Failure as failure:
        if "Invalid job id" not in str(failure):
            raise
        rows = []
    if not rows:  # the controller forgets a job some minutes after its end
        fields = "JobIDRaw,JobID,UID,User,Partition,State,Start,NodeList,JobName"
        with suppress(Failure):  # a site need keep no accounts
            question = ("-nXp", f"--delimiter={FIELD_END}", "-o", fields, "-j", label)
            rows = rows_in("sacct", ask("sacct", *question, patience=patience), count)
    whole = (Row(*row) for row in rows if adapter.is_id(row[2]))
    return next((row for row in whole if label in (row.id, row.label)), None)


def rows_in(source: str, text: str, count: int) -> list[list[str]]:
    """Of `count` fields each, which end with FIELD_END. The first is a job's id."""
    *fields, rest = text.split(FIELD_END)
    if rest.strip() or len(fields) % count:
        raise Failure(f"{source}'s answer is no list of jobs")
    starts = range(0, len(fields), count)
    return [[fields[start].strip(), *fields[start + 1 : start + count]] for start in starts]


def queued_jobs(patience: float) -> Queue:
    """A task gives its own number and its array's. Raises Failure on any doubt."""
    rows = jobs("%A|%F|%T", patience=patience)
    return Queue({n for *numbers, state in rows if state not in ENDED for n in numbers})


def node_states() -> dict[str, NodeState]:
    """Nodes first: one that was drained by then has got no job since."""
    text = ask("sinfo", "--all", "--local", "-hN", "-O", "NodeList:|,StateComplete:|,Reason:")
    counts = Counter(name for nodes in on_nodes().values() for name in nodes)
    by_node = {}
    for name, state, reason in (line.split("|", 2) for line in text.splitlines() if "|" in line):
        flags = set(state.lower().split("+"))
        # A node that is down takes no job either, and `resume` would bring it back.
        is_closed = not flags.isdisjoint(("drain", "down", "fail"))
        busy = counts[name] or int("completing" in flags)
        # With no slurmdbd, Slurm 24.11 leaves the reason on a node that it has resumed.
        note = reason if is_closed and reason != "none" else ""
        by_node[name] = NodeState(WHOLE_NODE, WHOLE_NODE if is_closed else frozenset(), busy, note)
    if not by_node:
        raise Failure("sinfo lists no node")
    return by_node


def hosts_of_nodes() -> dict[str, str]:
    """Each NodeName's NodeHostname. A node that is in no partition is not listed."""
    text = ask("sinfo", "--all", "--local", "-hN", "-O", "NodeList:|,NodeHost:")
    rows = (line.strip().partition("|") for line in text.splitlines())
    return {name: host for name, _, host in rows if host}


def drain(node: str, parts: Collection[str], node_state: NodeState) -> None:
    ask("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={NOTE}")


def resume(node: str, parts: Collection[str], node_state: NodeState) -> None:
    ask("scontrol", "update", f"NodeName={node}", "State=RESUME")


def set_note(node: str, note: str) -> None:
    ask("scontrol", "update", f"NodeName={node}", f"Reason={note}")


def ask(program: str, *arguments: str, patience: float = commands.PATIENCE) -> str:
    """Without the variables by which an admin's own defaults would hide jobs or nodes."""
    prefixes = (f"{program.upper()}_", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT")
    hidden = [f"--unset={name}" for name in commands.environment() if name.startswith(prefixes)]
    command = (commands.beside("scontrol", program), *arguments)
    try:
        return commands.run(*(("env", *hidden) if hidden else ()), *command, patience=patience)
    except Failure as failure:
        if "Could not establish a configuration source" in str(failure):
            raise commands.NotInstalled(f"{program} finds no slurm.conf") from None
        raise Failure(
            str(failure) if program in str(failure) else f"{program}: {failure}"
        ) from None


def jobs(fields: str, *choice: str, patience: float = commands.PATIENCE) -> list[Sequence[str]]:
    """A row for each. Asked for some states only, squeue omits a job that is being signalled.

    No field may be a user's text: that needs `rows_in`.
    """
    options = (*_EVERY_JOB, f"--format={fields}")
    heading, *lines = ask("squeue", *options, *choice, patience=patience).splitlines() or [""]
    rows: list[Sequence[str]] = [line.split("|", fields.count("|")) for line in lines]
    # The heading tells an empty list from no answer.
    are_whole = all(row[0].isdigit() and len(row) > fields.count("|") for row in rows)
    if not heading.startswith("JOBID") or not (choice or are_whole):
        raise Failure("squeue's answer is no list of jobs")
    return rows


def _holds_nodes(state: str) -> bool:
    """Its Epilog runs while it is completing."""
    return state.partition(" ")[0] not in (*ENDED, "PENDING")


def on_nodes(patience: float = commands.PATIENCE) -> dict[str, list[str]]:
    """The jobs that may have processes, with their nodes."""
    rows = jobs("%A|%T|%N", patience=patience)
    return {job: hosts(nodes) for job, state, nodes in rows if _holds_nodes(state)}


def hosts(nodes: str) -> list[str]:
    try:
        return expand_hostlist(nodes)
    except ValueError as error:
        raise Failure(f"Slurm's list of nodes cannot be read: {error}") from None
