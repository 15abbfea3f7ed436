"""What this node, or else its schedd, knows of a job."""

from __future__ import annotations

import re
import time

from jobreaper.errors import Failure
from jobreaper.kernel import accounts, proc
from jobreaper.light_typing import Any
from jobreaper.model import Job, Process
from jobreaper.reaping.search import without_dead_anchor
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import PastJob, Queue, Revise
from jobreaper.schedulers.htcondor import ad, running_jobs, schedd
from jobreaper.schedulers.htcondor.adapter import HTCONDOR

_FIELDS = ("JobStatus", "JobCurrentStartDate", "Owner", "RemoteHost", "LastRemoteHost")
# Running, transferring output, suspended; and removed, while it is still in the queue.
_MAY_RUN = ("2", "6", "7", "3")
_PATIENCE = 3.0
_OTHER_SCHEDD = "_CONDOR_SCHEDD_"  # HOST, NAME or ADDRESS_FILE, in any letter case


def look_up(label: str, job_id: str, task: str) -> PastJob | None:
    name = f"{job_id}.{task}"
    if found := ad.split_global_id(label):
        return _from_its_schedd(found.schedd, label, job_id, task)
    if here := _here(name):
        running = any(map(running_jobs.runs, here))
        job = max(here, key=lambda job: (running_jobs.runs(job), job.start))
        started = proc.moment_of(min(each.start for each in here))["time"]
        return PastJob(job.tracked_by(marks=()), started, job.nodes, running, facts=running)
    queue, history = (
        commands.beside(HTCONDOR.program, each) for each in ("condor_q", "condor_history")
    )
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
    job = HTCONDOR.past_job(
        job_id, task, name, uid=accounts.uid_of(owner), owner=owner, nodes=nodes
    )
    running = bool(queued) and status in _MAY_RUN
    return PastJob(job, float(date), nodes, running, facts=running)


def _from_its_schedd(name: str, global_id: str, job_id: str, task: str) -> PastJob | None:
    """For a job that an ssh login names. It may have run on any node, for any schedd."""
    told = dict(schedd.jobs_of(name, {global_id}, time.monotonic() + _PATIENCE)).get(global_id, {})
    status, started = told.get("JobStatus"), told.get("JobCurrentStartDate")
    if not isinstance(status, int) or not isinstance(started, int):
        return None
    # With no slot it is of the local universe, which runs beside its schedd.
    place = str(told.get("RemoteHost") or told.get("LastRemoteHost") or name)
    nodes, owner = (place.rpartition("@")[2],), str(told.get("Owner", ""))
    job = HTCONDOR.past_job(
        job_id, task, f"{job_id}.{task}", uid=accounts.uid_of(owner), owner=owner, nodes=nodes
    )
    # A job is held at once, but keeps its slot for as long as it takes to vacate.
    running = schedd.IS_QUEUED in told and (str(status) in _MAY_RUN or "RemoteHost" in told)
    return PastJob(HTCONDOR.with_marks(job._replace(name=global_id)), started, nodes, running)


def node_names() -> set[str]:
    slots = commands.run(commands.beside(HTCONDOR.program, "condor_status"), "-af", "Name")
    return {slot.rpartition("@")[2] for slot in slots.split()}


def reviser(job: Job, facts: Any) -> Revise:
    """Adds the evidence of runs that no sweep has seen. `facts` is true if it is known to run."""
    if sum(each.uid == job.uid and running_jobs.runs(each) for each in _here(job.label)) > 1:
        raise Failure(f"two schedds each run a job {job.label} here: use `condor_rm -name SCHEDD`")
    unseen = [
        job.tracked_by(
            tag=each.tracking.tag,
            outer_tag=each.tracking.outer_tag,
            anchor=each.tracking.anchor,
            supervisors=each.tracking.supervisors,
        )
        for each in (run.job for run in running_jobs.untracked_runs())
        if (each.label, each.uid) == (job.label, job.uid) and (facts or each.tracking.until)
    ]

    def revise(jobs: list[Job], processes: list[Process]) -> list[Job]:
        every = map(without_dead_anchor, (*jobs, *unseen))
        return [each if running_jobs.runs(each) else each.tracked_by(marks=()) for each in every]

    return revise


def _here(label: str) -> list[Job]:
    return [job for job in running_jobs.jobs_here() if job.label == label]


def queued_jobs(patience: float) -> Queue:
    """By cluster. Raises Failure on any doubt."""
    for name in commands.environment():
        if name.upper().startswith(_OTHER_SCHEDD):
            raise Failure(f"{name} may send condor_q to another schedd; unset it")
    # In XML alone an empty queue differs from silence.
    everything = ("-allusers", "-xml", "-attributes", "ClusterId,ProcId")
    root = commands.xml("condor_q", *everything, root="classads", patience=patience)
    numbers = {ad.findtext("a[@n='ClusterId']/i", "") for ad in root}
    if not all(map(str.isdigit, numbers)):
        raise Failure("condor_q gave a job with no ClusterId")
    return Queue(numbers)
