"""Which of OpenPBS's jobs are on this node, for `ps` and `sweep`."""

from __future__ import annotations

from jobreaper.model import Job, TrackedJob
from jobreaper.schedulers import pbs
from jobreaper.schedulers.base import Listed
from jobreaper.schedulers.openpbs import job_file, server
from jobreaper.schedulers.pbs.running_jobs import lost, state_of, untracked

__all__ = ["listing", "lost", "state_of", "untracked"]


def listing(patience: float) -> dict[str, Listed]:
    jobs: dict[str, Listed] = {}
    for host, vnodes in server.vnodes_by_host(patience).items():
        for label in server.jobs_on(vnodes):
            key = pbs.job_mark(label)
            jobs[key] = Listed(label, (*jobs.get(key, Listed("", ())).nodes, host))
    return jobs


def holds_attempt(tracked: TrackedJob, job: Job) -> bool:
    """A sister that could not be told of a job's end keeps its files, with that run's cookie."""
    cookie = job_file.attribute(pbs.details_of(tracked).mom_priv, tracked.job.label, "cookie")
    return bool(cookie) and pbs.run_mark(tracked.job.label, cookie) in job.tracking.marks
