"""Watches: what one hook leaves for the next about a job that is not yet done with.

They are kept in /run, so that a full spool cannot stop a reap, and are root's word alone.
"""

from __future__ import annotations

import binascii
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from jobreaper import files
from jobreaper.kernel import folders, proc
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Job, ProcessId, Stage, file_name

FOLDER = "/run/jobreaper"
_WATCHES = f"{FOLDER}/jobs"
_LOCKS = f"{FOLDER}/locks"

RUNNING = "running"
TERMINATED = "terminated"  # the stages have run, but the scheduler is not done with it
ENDING = "ending"  # its end hook has come, and is at work
WAITING = "waiting"  # a part that has ended; its leftovers are its job's until that ends too
ENDED = "ended"  # kept for as long as something of it lives

RELEASED = "released"  # a note: the tick from which the scheduler may run the job's id again


class Watch(NamedTuple):
    job: Job
    mode: str
    stages: tuple[Stage, ...]
    launchers: tuple[str, ...]
    spool: str
    notes: dict[str, Any]  # the scheduler adapter's own
    ssh_timeout: float = 0.0  # 0 leaves the job's other nodes alone
    state: str = RUNNING
    stuck: tuple[ProcessId, ...] = ()
    left_behind: bool = False  # seen at termination; the owner is told at the end
    has_spread: bool = False  # its other nodes have been called
    unreached: tuple[str, ...] = ()  # other nodes, which `sweep` tries again


def save(watch: Watch) -> None:
    if os.geteuid() == 0:
        files.make_folders(_WATCHES)
        content = json.dumps({**watch._asdict(), "job": watch.job.to_json()})
        files.replace(f"{_WATCHES}/{watch.job.key}", content.encode())


def forget(watch: Watch) -> None:
    if os.geteuid() == 0:
        files.remove(f"{_WATCHES}/{watch.job.key}")


def load(key: str) -> Watch | None:
    try:
        stored = json.loads(proc.read_file(f"{_WATCHES}/{key}"))
    except FileNotFoundError:
        return None
    return Watch(
        Job.from_json(stored["job"]),
        stored["mode"],
        tuple(Stage(*stage) for stage in stored["stages"]),
        tuple(stored["launchers"]),
        stored["spool"],
        stored["notes"],
        stored["ssh_timeout"],
        stored["state"],
        tuple(ProcessId(*each) for each in stored["stuck"]),
        stored["left_behind"],
        stored["has_spread"],
        tuple(stored["unreached"]),
    )


def load_all(prefix: str = "") -> list[Watch]:
    """Those whose key starts so, oldest first."""
    keys = os.listdir(_WATCHES) if os.path.isdir(_WATCHES) else []
    watches = (load(key) for key in keys if key.startswith(prefix) and not key.startswith("."))
    return sorted(filter(None, watches), key=lambda watch: watch.job.start)


def of_job(scheduler: str, job_id: str, task: str) -> list[Watch]:
    """Every attempt and part of it."""
    prefix = "_".join(map(file_name, filter(None, (scheduler, job_id, task))))
    return [w for w in load_all(f"{prefix}_") if w.job.identity[:3] == (scheduler, job_id, task)]


def parts_of(job: Job) -> list[Watch]:
    """The watches on every part of this attempt."""
    return [watch for watch in of_job(*job.identity[:3]) if watch.job.attempt == job.attempt]


@contextmanager
def claim(names: Iterable[str], patience: float = 0.0) -> Iterator[set[str]]:
    """Gives those of the names that no other holder has claimed."""
    if os.geteuid() != 0:  # she changes no watch
        yield set(names)
        return
    files.make_folders(FOLDER)
    locks = os.open(_LOCKS, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + patience
    try:
        yield {name for name in sorted(set(names)) if _lock(locks, name, deadline)}
    finally:
        os.close(locks)


def _lock(locks: int, name: str, deadline: float) -> bool:
    # One byte of one file for each name: nothing to clean up, and a dead holder lets go.
    while not folders.lock_byte(locks, binascii.crc32(name.encode())):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)
    return True
