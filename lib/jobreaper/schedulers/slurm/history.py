"""What the controller and the accounting know of a job."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jobreaper.errors import Failure
from jobreaper.model import Job, mark
from jobreaper.schedulers.commands import NotInstalled
from jobreaper.schedulers.past import Past
from jobreaper.schedulers.slurm import NAME, controller, hostlist, marks

_ON_NODES = controller.ON_NODES.split(",")


def look_up(label: str, job_id: str, task: str) -> Past | None:
    if not marks.is_id(label) or not (row := _find(label)):
        return None
    _, uid, owner, partition, state, start, nodes, name = row
    if not nodes or nodes.startswith(("None", "(")):
        return None
    hosts = tuple(hostlist.expand(nodes))
    job = Job(
        NAME,
        job_id,
        int(uid),
        "",
        0,
        label=job_id,
        owner=owner,
        name=name,
        queue=partition,
        nodes=hosts,
        marks=(marks.of_job(job_id),),
        hints=(mark("SLURM_JOB_ID", job_id),),
    )
    started = 0.0
    with suppress(ValueError):
        started = time.mktime(time.strptime(start, "%Y-%m-%dT%H:%M:%S"))
    return Past(job, started, hosts, running=state in _ON_NODES)


def own_id(label: str) -> str:
    """Hooks are told only the number that each task of an array has for itself."""
    rows = _rows(label)
    if len(rows) != 1:
        raise Failure(f"Slurm does not know job {label}: give the task's own SLURM_JOB_ID")
    return rows[0][0]


def reviser(job: Job, facts: Any) -> None:
    """Slurm leaves no evidence that only the processes themselves could give."""


def _find(job_id: str) -> Sequence[str] | None:
    """An array's number gives all of its tasks; the last of them has that number itself."""
    return next((row for row in reversed(_rows(job_id)) if row[0] == job_id), None)


def _rows(label: str) -> list[Sequence[str]]:
    """The controller forgets a job some minutes after its end."""
    try:
        rows = controller.jobs("%A|%U|%u|%P|%T|%S|%N|%j", "-t", "all", "-j", label)
    except NotInstalled:
        raise
    except Failure as failure:
        if "Invalid job id" not in str(failure):
            raise
        rows = []
    if not rows:
        fields = "JobIDRaw,UID,User,Partition,State,Start,NodeList,JobName"
        with suppress(Failure):  # a site need keep no accounts
            text = controller.ask("sacct", "-nXP", "-o", fields, "-j", label)
            rows = [line.split("|", 7) for line in text.splitlines()]
    return [row for row in rows if len(row) == 8 and row[1].isdigit()]
