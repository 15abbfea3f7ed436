"""What this node, or else its schedd, knows of a job."""

from __future__ import annotations

import re

from jobreaper.errors import Failure
from jobreaper.kernel import accounts, proc
from jobreaper.light_typing import Any
from jobreaper.model import Job, Process
from jobreaper.schedulers import commands
from jobreaper.schedulers.htcondor import NAME, PROGRAMS, ad, records, starters
from jobreaper.schedulers.past import Past
from jobreaper.search import Revise, without_dead_anchor

_FIELDS = ("JobStatus", "JobCurrentStartDate", "Owner", "RemoteHost", "LastRemoteHost")
# Running, transferring output, suspended; and removed, while it is still in the queue.
_MAY_RUN = ("2", "6", "7", "3")


def look_up(label: str, job_id: str, task: str) -> Past | None:
    name = f"{job_id}.{task}"
    if here := _here(name):
        running = any(map(starters.runs, here))
        job = max(here, key=lambda job: (starters.runs(job), job.start))
        started = proc.moment_of(min(each.start for each in here))["time"]
        return Past(job._replace(marks=()), started, job.nodes, running, facts=running)
    queue, history = (commands.beside(PROGRAMS[0], each) for each in ("condor_q", "condor_history"))
    if not re.fullmatch(ad.LABEL, name, re.ASCII):
        return None
    queued = commands.run(queue, name, "-allusers", "-af", *_FIELDS).split()
    fields = queued or commands.run(history, name, "-limit", "1", "-af", *_FIELDS).split()
    if len(fields) != len(_FIELDS):
        return None
    status, date, owner, *slots = fields
    nodes = tuple(slot.rpartition("@")[2] for slot in slots if slot != "undefined")[:1]
    if not date.isdigit():
        return None
    nodes = nodes or (proc.node_name(),)  # the local universe
    job = Job(
        NAME, job_id, accounts.uid_of(owner), "", 0, task=task, label=name, owner=owner, nodes=nodes
    )
    running = bool(queued) and status in _MAY_RUN
    return Past(job, float(date), nodes, running, facts=running)


def reviser(job: Job, facts: Any) -> Revise:
    """Adds the evidence of runs that no sweep has seen. `facts` is true if it is known to run."""
    if sum(each.uid == job.uid and starters.runs(each) for each in _here(job.label)) > 1:
        raise Failure(f"two schedds each run a job {job.label} here: use `condor_rm -name SCHEDD`")
    unseen = [
        job._replace(
            tag=each.tag, outer_tag=each.outer_tag, anchor=each.anchor, supervisors=each.supervisors
        )
        for each in (run.job for run in records.unwatched())
        if (each.label, each.uid) == (job.label, job.uid) and (facts or each.until)
    ]

    def revise(jobs: list[Job], processes: list[Process]) -> list[Job]:
        every = map(without_dead_anchor, (*jobs, *unseen))
        return [each if starters.runs(each) else each._replace(marks=()) for each in every]

    return revise


def _here(label: str) -> list[Job]:
    return [job for job in records.jobs_here() if job.label == label]
