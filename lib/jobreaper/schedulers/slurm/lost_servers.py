"""Tell the owner's other jobs of servers that Slurm has killed with this one."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from jobreaper.errors import Failure
from jobreaper.kernel import children, proc
from jobreaper.model import Event, Job, TrackedJob
from jobreaper.schedulers.slurm import NAME
from jobreaper.spool import append, reading, server_events
from jobreaper.spool.record import Record
from jobreaper.spool.writer import RecordWriter
from jobreaper.state import job_files

_PATIENCE = 2.0
_MOST_JOBS = 32


def tell_of_reported(tracked: TrackedJob, events: Sequence[Event]) -> None:
    """The events are her word, so they reach only her own jobs, of those that ran beside this."""

    def tell() -> None:
        labels = dict.fromkeys(
            label for each in events for label in each["to"] if label.isdecimal()
        )
        for label in islice(labels, server_events.MOST_JOBS):
            records = reading.of_job([tracked.spool], label, lambda complaint: None)
            for record in records[-1:]:
                theirs = [{**each, "to": [label]} for each in events if label in each["to"]]
                if _ran_since(record, proc.moment_of(tracked.job.start)["time"]):
                    _add(tracked, _job_of(record), theirs)

    with suppress(OSError):
        children.within(_PATIENCE, tell, finish=True)


def tell_of_unseen(tracked: TrackedJob, kill_wait: float) -> None:
    """At `scancel` or a limit, Slurm signals a job's whole cgroup before any hook runs."""

    def tell() -> None:
        running = [t.job for t in job_files.load_all(f"{NAME}_") if t.state != job_files.ENDED]
        # One that died with the server may have had its Epilog first.
        since = time.time() - kill_wait
        newest = reading.last_begun(tracked.spool, _MOST_JOBS, since)
        ended = [
            _job_of(each) for each in newest if each.of_kind("end") and _ran_since(each, since)
        ]
        hers = {job.key: job for job in (*ended, *running) if job.uid == tracked.job.uid}
        event = append.stamped(server_events.NEIGHBOUR_KILLED, job=tracked.job.label)
        for job in islice(hers.values(), _MOST_JOBS):
            _add(tracked, job, [event])

    with suppress(OSError, Failure):
        children.within(_PATIENCE, tell, finish=True)


def _ran_since(record: Record, moment: float) -> bool:
    return all(end["time"] >= moment for end in record.of_kind("end"))


def _job_of(record: Record) -> Job:
    return Job.from_json({**record.job, "start": 0})


def _add(tracked: TrackedJob, other: Job, events: Sequence[Event]) -> None:
    job = tracked.job
    if (other.uid, other.boot_id) == (job.uid, job.boot_id) and other.id != job.id:
        writer = RecordWriter(tracked.spool, other)
        writer.add_stamped(events)
        with suppress(OSError):
            writer.write_now()
