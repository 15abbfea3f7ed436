"""Add to an open record, as it is read, what this node shows of an end that no hook has seen.

A job may be dead for hours while its supervisor hangs, or after that has died. Where a scheduler
has no end hook, each job's record stays open until the next sweep.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from jobreaper.kernel import children, proc
from jobreaper.model import Job
from jobreaper.schedulers import base
from jobreaper.spool.record import ENDED, RUNNING, Record
from jobreaper.state import job_files

_PATIENCE = 3.0


def added_to(record: Record) -> Record:
    """It keeps its state, as nothing has been reaped. Raises OSError if the job's files hang."""
    if record.state() == ENDED or record.of_kind("end") or record.job["node"] != proc.node_name():
        return record
    job = Job.from_json({**record.job, "start": 0})
    tracked_jobs = [
        t for t in job_files.parts_of(job) if not t.job.part and t.job.boot_id == job.boot_id
    ]
    if not tracked_jobs or not (scheduler := base.find(job.scheduler)):
        return record
    events = children.within(_PATIENCE, lambda: scheduler.events_of_unseen_end(tracked_jobs[0]))
    if (events or record.state() != RUNNING) and os.geteuid() == 0:
        from jobreaper.lifecycle import kernel_events  # most listings have no use for it

        events = [*kernel_events.gather(tracked_jobs[0]), *events]
    merged = sorted([*record.events, *events], key=lambda event: event["uptime"])
    return record._replace(events=merged, known_state=record.state())


def added_to_each(records: Iterable[Record]) -> Iterator[Record]:
    """For a listing, which waits for a scheduler's files only once."""
    silent = set()
    for record in records:
        completed = record
        if record.job["scheduler"] not in silent:
            try:
                completed = added_to(record)
            except OSError:
                silent.add(record.job["scheduler"])
        yield completed
