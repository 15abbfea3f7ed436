"""Which request had the MOM end a job, from the server's files, or else from `qstat`."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.schedulers import commands, inquiry
from jobreaper.schedulers.base import Answer, RecordedEnd
from jobreaper.schedulers.pbs.requests import CLOCK_SLACK, SENTENCES, by_files, name_of
from jobreaper.schedulers.torque import mom
from jobreaper.spool import causes

_LISTED_FOR = 3600  # `keep_completed` is five minutes by default


def ask_causes(ends: Sequence[RecordedEnd], patience: float) -> dict[RecordedEnd, Answer]:
    deadline = time.monotonic() + patience
    answers = {end: answer for end, answer in zip(ends, by_files(ends, mom.homes())) if answer}
    recent = (end for end in ends if end.ordered and time.time() - end.ended < _LISTED_FOR)
    with suppress(Failure):  # what is known by then still holds
        for end in recent:
            if end not in answers and (left := deadline - time.monotonic()) > 0:
                qstat = commands.beside("pbsnodes", "qstat")
                status = commands.run(
                    qstat, "-f", "-x", name_of(end), empty_if=".*Unknown Job Id.*", patience=left
                )
                if answer := by_status(end, status):
                    answers[end] = answer
    return answers


def by_status(end: RecordedEnd, status: str) -> Answer | None:
    """For a job that the MOM ended on the server's order. `status` is from `qstat -f -x`."""
    # Not by an XML parser: an account or a job's variable may hold a control character.
    fields = dict(re.findall(r"<(job_state|start_count|start_time|comp_time)>(\w+)<", status))
    state = fields.get("job_state", "")
    starts, started, completed = (
        inquiry.number(fields.get(name, "")) or 0
        for name in ("start_count", "start_time", "comp_time")
    )
    if state in ("Q", "H", "W") or (starts > 1 and started > end.ended):
        return Answer(causes.REQUEUED, SENTENCES[causes.REQUEUED], "", "qstat shows it requeued.")
    is_last_run = starts == 1 or started < int(end.ended)
    if state == "C" and is_last_run and abs(completed - end.ended) <= 2 * CLOCK_SLACK:
        return Answer(
            causes.UNKNOWN,
            "It was deleted, or killed with `qsig`: only the server's files tell those apart.",
            "On the server's host, `tracejob` shows a deletion and who asked for it.",
            "qstat shows it completed with that run.",
        )
    return None
