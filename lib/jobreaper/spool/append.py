"""Where a record lies, and how a line is added to it.

This module stays small, as the wrapper that lives as long as a job loads it.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from jobreaper.kernel import children, proc
from jobreaper.light_typing import Any
from jobreaper.model import Event, Job, file_name

FORMAT = 1
SUFFIX = ".jsonl"
APPEND_FLAGS = os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW
# What the first line of a record says of its job.
JOB_FIELDS = {
    "scheduler": str,
    "id": str,
    "task": str,
    "attempt": str,
    "label": str,
    "uid": int,
    "owner": str,
    "name": str,
    "queue": str,
    "node": str,
    "boot_id": str,
}
_LIFETIME = 60


def stamped(kind: str, **fields: Any) -> Event:
    # The uptime orders events and gives their distances, whatever is done to the clock.
    return {
        "event": kind,
        "time": round(time.time(), 3),
        "uptime": round(proc.uptime(), 4),
        **fields,
    }


def of_part(event: Event, part: str) -> Event:
    return {**event, "part": part} if part else event


def write_events(descriptor: int, events: list[Event]) -> None:
    write_lines(descriptor, as_lines(events))


def as_lines(events: list[Event]) -> list[str]:
    import json

    return list(map(json.JSONEncoder(separators=(",", ":")).encode, events))


def write_lines(descriptor: int, lines: list[str]) -> None:
    """All or none, in one write, so that writers do not mix. A line torn by a crash stays alone."""
    size = os.fstat(descriptor).st_size
    torn = size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"
    content = ("\n" * torn + "\n".join(lines) + "\n").encode()
    if (written := os.write(descriptor, content)) < len(content):
        end = os.lseek(descriptor, 0, os.SEEK_CUR)
        if os.fstat(descriptor).st_size == end:  # or another writer has come after us
            os.ftruncate(descriptor, end - written)
        raise OSError("the disk is full")


def add_to_index(spool: str, lines: list[str]) -> None:
    with open(os.open(index_path(spool), APPEND_FLAGS | os.O_CREAT, 0o644), "rb") as index:
        os.fchmod(index.fileno(), 0o644)
        write_lines(index.fileno(), lines)


def in_background(path: str, event: Event) -> None:
    """To a record that has begun. The caller must reap the child that does it."""

    def write() -> None:
        children.isolate(keep=(), lifetime=_LIFETIME)
        with suppress(OSError):
            record = os.open(path, APPEND_FLAGS)
            if os.fstat(record).st_size:
                write_events(record, [event])
                return
        from jobreaper.spool import waiting  # only this child loads it

        waiting.keep(waiting.Batch(path, [event]))

    children.fork(write)


def home_spool() -> str:
    return os.path.abspath(os.path.expanduser("~/.jobreaper"))


def job_folder(spool: str, job_id: str) -> str:
    return f"{spool}/jobs/{file_name(job_id)}"


def record_name(job: Job) -> str:
    """Relative to the spool, as the index has it. All parts of an attempt share one record."""
    name = "_".join(map(file_name, (job.task or "0", job.scheduler, job.attempt)))
    return f"{job_folder('.', job.id)}/{name}{SUFFIX}".removeprefix("./")


def index_path(spool: str) -> str:
    """One line for each record, oldest first: the owner's uid, a space, the record's name."""
    return f"{spool}/index"
