"""What a process's environment says of its job, in a form that can be stored but not read back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import ModuleType

from jobreaper import schedulers
from jobreaper.light_typing import NamedTuple
from jobreaper.model import mark

# What only a job has. ssh forwards these, and a login that has them claims that job.
FORWARDED = schedulers.gathered("FORWARDED")
# Variables that people export in their own shells too.
_HINTS = schedulers.gathered("HINTS")
VARIABLES = (*FORWARDED, *_HINTS, *schedulers.gathered("VARIABLES"))


class Name(NamedTuple):
    scheduler: str
    id: str
    task: str
    label: str
    mark: str


def of(environment: Mapping[str, str]) -> tuple[str, ...]:
    hints = [mark(name, environment[name]) for name in _HINTS if name in environment]
    return (*hints, *(each for reader in _readers(environment) for each in reader.of(environment)))


def job_named(environment: Mapping[str, str]) -> Name | None:
    """Its owner's word."""
    names = (reader.job_named(environment) for reader in _readers(environment))
    return next(filter(None, names), None)


def of_sge_job(job_id: str, task: str) -> str:
    return str(schedulers.module("sge", "marks").of_job(job_id, task))


def of_torque_job(label: str) -> str:
    return str(schedulers.module("torque", "marks").of_job(label))


def strong(marks: Iterable[str]) -> tuple[str, ...]:
    return tuple(each for each in marks if each.partition("=")[0] not in _HINTS)


def _readers(environment: Mapping[str, str]) -> list[ModuleType]:
    """Of the schedulers of which it has any variable."""
    adapters = map(schedulers.module, schedulers.NAMES if environment else ())
    return [
        schedulers.module(adapter.NAME, "marks")
        for adapter in adapters
        if any(environment.get(name) for name in (*adapter.FORWARDED, *adapter.VARIABLES))
    ]
