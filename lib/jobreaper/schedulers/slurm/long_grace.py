"""How the Epilog holds the node for a long grace.

hooks/slurm_epilog gives Python a fixed time, in case it hangs. If there is then a file `ID.hold`,
it waits for the lock on that, for at most the seconds on its one line. That is format 1.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from jobreaper import files
from jobreaper.kernel import clock
from jobreaper.schedulers.slurm import task_notes

_PAUSE = 0.2


@contextmanager
def node_held(job_id: str, seconds: float) -> Iterator[None]:
    """For at most so many seconds more than usual."""
    files.make_folders(task_notes.FOLDER)
    files.replace(_path(job_id), f"{seconds:.1f}\n".encode(), 0o600)
    with open(_path(job_id), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            files.remove(_path(job_id))
            fcntl.flock(file, fcntl.LOCK_UN)  # a child may have the file open too


def seconds_held(job_id: str) -> float:
    try:
        return float(files.read_plain(_path(job_id), 32))
    except (OSError, ValueError):
        return 0.0


def ends_within(job_id: str, seconds: float) -> bool:
    deadline = clock.now() + seconds
    while os.path.exists(_path(job_id)):
        if clock.now() >= deadline:
            return False
        clock.sleep(_PAUSE)
    return True


def _path(job_id: str) -> str:
    return f"{task_notes.FOLDER}/{job_id}.hold"
