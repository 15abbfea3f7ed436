"""Which of Torque's jobs are on this node, for `ps` and `sweep`."""

from __future__ import annotations

import re

from jobreaper.errors import Failure
from jobreaper.model import Job, TrackedJob
from jobreaper.schedulers import commands, pbs
from jobreaper.schedulers.base import Listed
from jobreaper.schedulers.pbs.running_jobs import lost, state_of, untracked
from jobreaper.schedulers.torque import mom

__all__ = ["listing", "lost", "state_of", "untracked"]


def holds_attempt(tracked: TrackedJob, job: Job) -> bool:
    """A sister that could not be told of a job's end keeps its files, with that run's cookie."""
    cookie = mom.job_file(pbs.details_of(tracked).mom_priv, tracked.job.label).cookie
    return bool(cookie) and pbs.cookie_mark(cookie) in job.tracking.marks


def listing(patience: float) -> dict[str, Listed]:
    """By `mark_of`. One question; not by `qstat`, whose silence may mean no job or no answer."""
    text = commands.run(commands.beside("pbsnodes", "pbsnodes"), "-x", patience=patience)
    if "<Node>" not in text or not text.rstrip().endswith("</Data>"):
        raise Failure("pbsnodes gave no list of nodes")
    jobs: dict[str, Listed] = {}
    for node in text.split("<Node>")[1:]:
        name = re.search("<name>([^<]*)<", node)
        slots = re.search("<jobs>([^<]*)<", node)
        if name and slots:
            for label in set(re.findall(r"/([^,\s]+)", slots[1])):
                key = pbs.job_mark(label)
                jobs[key] = Listed(label, (*jobs.get(key, Listed("", ())).nodes, name[1]))
    return jobs
