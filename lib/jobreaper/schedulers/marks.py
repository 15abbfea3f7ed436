"""What a process's environment says of its job, in a form that can be stored but not read back."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from jobreaper.model import mark
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Name, Scheduler

# What only a job has. ssh forwards these, and a login that has them claims that job.
FORWARDED = base.gathered(lambda each: each.forwarded)
# Variables that people export in their own shells too.
_HINTS = base.gathered(lambda each: each.hints)
# Variables that differ from one run of a job to the next.
RUN_VARIABLES = base.gathered(lambda each: each.run_variables)
VARIABLES = (*FORWARDED, *_HINTS, *base.gathered(lambda each: each.variables))


def of(environment: Mapping[str, str]) -> tuple[str, ...]:
    hints = [mark(name, environment[name]) for name in _HINTS if name in environment]
    # Schedulers that have the same variables give the same marks.
    readers = {(each.forwarded, each.variables): each for each in _readers(environment)}
    return (*hints, *(each for reader in readers.values() for each in reader.marks_of(environment)))


def job_named(environment: Mapping[str, str]) -> Name | None:
    """The job that an environment says it is of. The owner can forge it."""
    names = (reader.job_named(environment) for reader in _readers(environment))
    return next(filter(None, names), None)


def strong(marks: Iterable[str]) -> tuple[str, ...]:
    """Without the hints."""
    return tuple(each for each in marks if variable_of(each) not in _HINTS)


def variable_of(mark: str) -> str:
    return mark.partition("=")[0]


def are_of_another_run(found: Collection[str], jobs: Collection[str]) -> bool:
    """A script that keeps a child job's id in a variable still has its own job's cookie."""
    runs, known = ({m for m in each if variable_of(m) in RUN_VARIABLES} for each in (found, jobs))
    return bool(runs and known) and runs.isdisjoint(known)


def name_job(found: Collection[str], jobs: Collection[str]) -> bool:
    return not set(found).isdisjoint(jobs) and not are_of_another_run(found, jobs)


def name_another_job(found: Collection[str], jobs: Collection[str]) -> bool:
    return bool(strong(found)) and not name_job(found, jobs)


def _readers(environment: Mapping[str, str]) -> list[Scheduler]:
    """The schedulers of which the environment has any variable."""
    return [
        scheduler
        for scheduler in (base.every() if environment else ())
        if any(environment.get(name) for name in (*scheduler.forwarded, *scheduler.variables))
    ]
