"""What a process's environment says of its job, in a form that can be stored but not read back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jobreaper.model import mark

# What only a job has. ssh forwards these, and a login that has them claims that job.
FORWARDED = ("SGE_JOB_SPOOL_DIR", "PBS_JOBCOOKIE", "PBS_JOBID")
# Variables that people export in their own shells too.
_HINTS = ("JOB_ID", "PBS_JOBID")
VARIABLES = (*FORWARDED, *_HINTS, "SGE_TASK_ID")


class Name(NamedTuple):
    scheduler: str
    id: str
    task: str
    label: str
    mark: str


def of(environment: Mapping[str, str]) -> tuple[str, ...]:
    found = [mark(name, environment[name]) for name in _HINTS if name in environment]
    _, is_folder, job = environment.get("SGE_JOB_SPOOL_DIR", "").rpartition("/active_jobs/")
    if is_folder:  # each node and task has a folder of its own, under the same job's name
        found.append(of_sge_job(*job.partition("/")[0].partition(".")[::2]))
    if cookie := environment.get("PBS_JOBCOOKIE"):
        found.append(mark("PBS_JOBCOOKIE", cookie))
        if label := environment.get("PBS_JOBID"):
            found.append(of_torque_job(label))
    return tuple(found)


def job_named(environment: Mapping[str, str]) -> Name | None:
    """Its owner's word."""
    folder = environment.get("SGE_JOB_SPOOL_DIR", "").rpartition("/active_jobs/")[2]
    if sge := re.fullmatch(r"(\d{1,10})\.(\d{1,10})(/.*)?", folder, re.ASCII):
        is_array = sge[2] != "1" or environment.get("SGE_TASK_ID") == "1"
        label = f"{sge[1]}.{sge[2]}" if is_array else sge[1]
        return Name("sge", sge[1], sge[2], label, of_sge_job(sge[1], sge[2]))
    label = environment.get("PBS_JOBID", "") if environment.get("PBS_JOBCOOKIE") else ""
    if torque := re.fullmatch(
        r"(\d[\w-]{0,20})(?:\[(\d{1,10})\])?\.[\w.-]{1,200}", label, re.ASCII
    ):
        return Name("torque", torque[1], torque[2] or "", label, of_torque_job(label))
    return None


def of_sge_job(job_id: str, task: str) -> str:
    return mark("SGE_JOB_SPOOL_DIR", f"{job_id}.{task or 1}")


def of_torque_job(label: str) -> str:
    """Its id beside any cookie: for when the cookie is not known, or no longer."""
    return mark("PBS_JOB", label)


def strong(marks: Iterable[str]) -> tuple[str, ...]:
    return tuple(each for each in marks if each.partition("=")[0] not in _HINTS)
