"""What an environment says of a Torque job."""

from __future__ import annotations

import re
from collections.abc import Mapping

from jobreaper.marks import Name
from jobreaper.model import mark
from jobreaper.schedulers.torque import NAME


def of(environment: Mapping[str, str]) -> tuple[str, ...]:
    if not (cookie := environment.get("PBS_JOBCOOKIE")):
        return ()
    label = environment.get("PBS_JOBID")
    return (of_cookie(cookie), *([of_job(label)] if label else []))


def job_named(environment: Mapping[str, str]) -> Name | None:
    label = environment.get("PBS_JOBID", "") if environment.get("PBS_JOBCOOKIE") else ""
    found = re.fullmatch(r"(\d[\w-]{0,20})(?:\[(\d{1,10})\])?\.[\w.-]{1,200}", label, re.ASCII)
    return Name(NAME, found[1], found[2] or "", label, of_job(label)) if found else None


def of_cookie(cookie: str) -> str:
    return mark("PBS_JOBCOOKIE", cookie)


def of_job(label: str) -> str:
    """Its id beside any cookie: for when the cookie is not known, or no longer."""
    return mark("PBS_JOB", label)
