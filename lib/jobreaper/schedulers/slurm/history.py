"""What the controller and the accounting know of a job."""

from __future__ import annotations

import time
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Job, mark
from jobreaper.schedulers import commands
from jobreaper.schedulers.past import Past
from jobreaper.schedulers.slurm import NAME, controller, marks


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


def look_up(label: str, job_id: str, task: str) -> Past | None:
    row = find(label) if marks.is_id(label) else None
    if not row or not row.nodes or row.nodes.startswith(("None", "(")):
        return None
    hosts = tuple(controller.hosts(row.nodes))
    job = Job(
        NAME,
        job_id,
        int(row.uid),
        "",
        0,
        label=job_id,
        owner=row.owner,
        name=row.name,
        queue=row.partition,
        nodes=hosts,
        marks=(marks.of_job(job_id),),
        hints=(mark("SLURM_JOB_ID", job_id),),
    )
    started = 0.0
    with suppress(ValueError):
        started = time.mktime(time.strptime(row.start, "%Y-%m-%dT%H:%M:%S"))
    return Past(job, started, hosts, running=controller.holds_nodes(row.state))


def own_id(label: str) -> str:
    """Hooks are told only the number that each task of an array has for itself."""
    if not (row := find(label)):
        raise Failure(f"Slurm does not know job {label}: give the task's own SLURM_JOB_ID")
    return row.id


def reviser(job: Job, facts: Any) -> None:
    """Slurm leaves no evidence that only the processes themselves could give."""


def find(label: str, patience: float = commands.PATIENCE) -> Row | None:
    """Asked for one part of an array or of a heterogeneous job, Slurm may list them all."""
    try:
        fields = "%A|%i|%U|%u|%P|%T|%S|%N|%j"
        rows = controller.jobs(fields, "--array", "-j", label, patience=patience)
    except Failure as failure:
        if "Invalid job id" not in str(failure):
            raise
        rows = []
    if not rows:  # the controller forgets a job some minutes after its end
        fields = "JobIDRaw,JobID,UID,User,Partition,State,Start,NodeList,JobName"
        with suppress(Failure):  # a site need keep no accounts
            text = controller.ask("sacct", "-nXP", "-o", fields, "-j", label, patience=patience)
            rows = [line.split("|", fields.count(",")) for line in text.splitlines()]
    whole = (Row(*row) for row in rows if len(row) == len(Row._fields) and marks.is_id(row[2]))
    return next((row for row in whole if label in (row.id, row.label)), None)
