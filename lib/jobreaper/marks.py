"""What a process's environment says of its job, in a form that can be stored but not read back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from jobreaper.model import mark

# What only a job has. ssh forwards these, and a login that has them claims that job.
FORWARDED = ("SGE_JOB_SPOOL_DIR", "PBS_JOBCOOKIE", "PBS_JOBID")
# Variables that people export in their own shells too.
_HINTS = ("JOB_ID", "PBS_JOBID")
VARIABLES = (*FORWARDED, *_HINTS)


def of(environment: Mapping[str, str]) -> tuple[str, ...]:
    found = [mark(name, environment[name]) for name in _HINTS if name in environment]
    _, is_folder, job = environment.get("SGE_JOB_SPOOL_DIR", "").rpartition("/active_jobs/")
    if is_folder:  # each node and task has a folder of its own, under the same job's name
        found.append(mark("SGE_JOB_SPOOL_DIR", job.partition("/")[0]))
    if cookie := environment.get("PBS_JOBCOOKIE"):
        found.append(mark("PBS_JOBCOOKIE", cookie))
        if label := environment.get("PBS_JOBID"):
            found.append(of_torque_job(label))
    return tuple(found)


def of_torque_job(label: str) -> str:
    """Its id beside any cookie: for when the cookie is not known, or no longer."""
    return mark("PBS_JOB", label)


def strong(marks: Iterable[str]) -> tuple[str, ...]:
    return tuple(each for each in marks if each.partition("=")[0] not in _HINTS)
