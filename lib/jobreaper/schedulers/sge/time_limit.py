"""How long a job has until its `h_rt`. Its folder does not say, so the qmaster is asked."""

from __future__ import annotations

import re
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.model import Job
from jobreaper.schedulers import commands
from jobreaper.schedulers.sge.folder import JobFolder

_PATIENCE = 3.0
_TIME = r"(\d{1,20}(?::\d{1,20}){0,2})(?![^,\s])"
# The owner's text could add a line to qstat's, and so shorten her own grace.
_REQUESTED = rf"(?m)^hard[ _]resource_list: +(?:.*,)?h_rt={_TIME}"
_OF_QUEUE = rf"(?m)^h_rt +{_TIME}"


def time_left(job: Job, folder: JobFolder) -> float | None:
    """None if it has no limit, or none that this host is told. A task is not asked about."""
    if job.part:
        return None
    limits = []
    with suppress(Failure, OSError):
        limits += re.findall(_REQUESTED, _ask("qstat", "-j", job.id))
        limits += re.findall(
            _OF_QUEUE, _ask("qconf", "-sq", f"{job.queue}@{folder.config['host']}")
        )
    elapsed = proc.uptime() - job.start / proc.TICKS_PER_SECOND
    return min(map(_seconds, limits)) - elapsed if limits else None


def _ask(program: str, *arguments: str) -> str:
    return commands.run(commands.beside("qconf", program), *arguments, patience=_PATIENCE)


def _seconds(text: str) -> int:
    return sum(int(count) * 60**place for place, count in enumerate(reversed(text.split(":"))))
