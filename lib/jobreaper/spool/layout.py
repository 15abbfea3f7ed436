"""Where records lie. Finding a job, or the newest ones, reads no other job's files."""

from __future__ import annotations

import os

from jobreaper.model import Job, file_name

FORMAT = 1
SUFFIX = ".jsonl"


def home_spool() -> str:
    return os.path.abspath(os.path.expanduser("~/.jobreaper"))


def job_folder(spool: str, job_id: str) -> str:
    return f"{spool}/jobs/{file_name(job_id)}"


def record_name(job: Job) -> str:
    """Relative to the spool, as the index has it. All parts of an attempt share one record."""
    name = "_".join(map(file_name, (job.task or "0", job.scheduler, job.attempt)))
    return f"{job_folder('.', job.id)}/{name}{SUFFIX}".removeprefix("./")


def index_path(spool: str) -> str:
    """One line for each record, oldest first: the owner's uid, a space, the record's name."""
    return f"{spool}/index"
