"""Whether Slurm has begun to end a job. Only the controller knows."""

from __future__ import annotations

import re
import time
from contextlib import suppress

from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers.slurm import server


class Progress(NamedTuple):
    is_ending: bool = False
    ending_for: float = 0.0  # seconds, if it is ending
    seconds_left: float | None = None  # to its time limit, if it runs and has one


def of_job(job_id: str, patience: float) -> Progress:
    """Raises Failure."""
    rows = server.jobs("%A|%T|%L|%e", "-j", job_id, patience=patience)
    for _, state, left, ended in (row for row in rows if row[0] == job_id and len(row) == 4):
        if state == server.ENDING:
            return Progress(is_ending=True, ending_for=_seconds_since(ended))
        return Progress(seconds_left=_seconds(left))
    return Progress()


def ending_jobs(patience: float) -> set[str]:
    """Raises Failure."""
    rows = server.jobs("%A|%T", patience=patience)
    return {job_id for job_id, state in rows if state == server.ENDING}


def _seconds(left: str) -> float | None:
    if left == "INVALID":  # the limit has passed
        return 0
    if not (found := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", left)):
        return None
    return sum(int(count or 0) * unit for count, unit in zip(found.groups(), (86400, 3600, 60, 1)))


def _seconds_since(moment: str) -> float:
    with suppress(ValueError):
        return max(0.0, time.time() - time.mktime(time.strptime(moment, "%Y-%m-%dT%H:%M:%S")))
    return 0.0
