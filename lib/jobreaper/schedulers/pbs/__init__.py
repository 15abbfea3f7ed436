"""What Torque and OpenPBS have kept of the PBS that both come from. It is no adapter itself.

Every hook loads this file.
"""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

from jobreaper.light_typing import NamedTuple
from jobreaper.model import Job, TrackedJob, mark
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Name

OPENPBS_CONF = "/etc/pbs.conf"
OPENPBS_PROGRAM = "pbs_rstat"
BY_SIGNAL = 256  # the MOM adds this to the signal that ended a job; its own reasons are negative


def cookie_mark(cookie: str) -> str:
    return mark("PBS_JOBCOOKIE", cookie)


def run_mark(label: str, cookie: str) -> str:
    """OpenPBS's cookie alone names no job: MOMs that start in one second draw the same ones."""
    return mark("PBS_RUN", f"{label} {cookie}")


def job_mark(label: str) -> str:
    """For a process that has the job's id and any cookie. We may not know the job's own cookie."""
    return mark("PBS_JOB", label)


class Details(NamedTuple):
    """What is kept of a tracked job that only these schedulers have. An adapter may add fields."""

    mom_priv: str
    leader: Sequence[int] | None  # pid and start of the MOM's fork that became the job


def details_of(tracked: TrackedJob) -> Details:
    return Details(*tracked.details[: len(Details._fields)])


def openpbs_settings() -> dict[str, str]:
    return _settings(OPENPBS_CONF)


@cache
def _settings(path: str) -> dict[str, str]:
    """Shells read that file too, so a value may have quotes."""
    with suppress(OSError), open(path, "rb") as file:
        lines = (os.fsdecode(line).partition("#")[0].partition("=") for line in file)
        return {name.strip(): value.strip().strip("\"'") for name, _, value in lines}
    return {}


def is_openpbs_node() -> bool:
    """Jobs have the same variables under both, so only the node tells whose a job is."""
    return openpbs_settings().get("PBS_START_MOM", "").lower() in ("1", "true", "yes")


class Pbs(base.Scheduler):
    title: str  # its name in a sentence

    execution_daemons = ("pbs_mom",)
    forwarded = ("PBS_JOBCOOKIE", "PBS_JOBID")
    hints = ("PBS_JOBID",)
    run_variables = ("PBS_JOBCOOKIE", "PBS_RUN")
    needs_root_ssh = True

    @abstractmethod
    def homes(self) -> list[str]:
        """Where it may keep its files on this host, likeliest first."""

    def may_run_here(self) -> bool:
        return is_openpbs_node() == (self.program == OPENPBS_PROGRAM)

    def marks_of(self, environment: Mapping[str, str]) -> tuple[str, ...]:
        if not (cookie := environment.get("PBS_JOBCOOKIE")):
            return ()
        if not (label := environment.get("PBS_JOBID")):
            return (cookie_mark(cookie),)
        return cookie_mark(cookie), job_mark(label), run_mark(label, cookie)

    def job_named(self, environment: Mapping[str, str]) -> Name | None:
        label = environment.get("PBS_JOBID", "") if environment.get("PBS_JOBCOOKIE") else ""
        found = re.fullmatch(r"(\d[\w-]{0,20})(?:\[(\d{1,10})\])?\.[\w.-]{1,200}", label, re.ASCII)
        if not found or not self.may_run_here():
            return None
        return Name(self.name, found[1], found[2] or "", label, job_mark(label))

    def mark_of(self, job: Job) -> str:
        return job_mark(job.label)

    def hints_of(self, job: Job) -> tuple[str, ...]:
        return (mark("PBS_JOBID", job.label),)

    def has_files_of(self, name: Name) -> bool:
        from jobreaper.schedulers.pbs import running_jobs

        return running_jobs.has_files_of(name, self.homes())
