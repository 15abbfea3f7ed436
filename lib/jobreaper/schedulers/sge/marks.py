"""What an environment says of a Grid Engine job."""

from __future__ import annotations

import re
from collections.abc import Mapping

from jobreaper.marks import Name
from jobreaper.model import mark
from jobreaper.schedulers.sge import NAME


def of(environment: Mapping[str, str]) -> tuple[str, ...]:
    """Each node and task has a folder of its own, under the same job's name."""
    _, is_folder, job = environment.get("SGE_JOB_SPOOL_DIR", "").rpartition("/active_jobs/")
    return (of_job(*job.partition("/")[0].partition(".")[::2]),) if is_folder else ()


def job_named(environment: Mapping[str, str]) -> Name | None:
    folder = environment.get("SGE_JOB_SPOOL_DIR", "").rpartition("/active_jobs/")[2]
    if not (found := re.fullmatch(r"(\d{1,10})\.(\d{1,10})(/.*)?", folder, re.ASCII)):
        return None
    job_id, task = found[1], found[2]
    is_array = task != "1" or environment.get("SGE_TASK_ID") == "1"
    return Name(
        NAME, job_id, task, f"{job_id}.{task}" if is_array else job_id, of_job(job_id, task)
    )


def of_job(job_id: str, task: str) -> str:
    return mark("SGE_JOB_SPOOL_DIR", f"{job_id}.{task or 1}")
