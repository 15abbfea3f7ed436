"""The pipe by which the starter, as the owner, tells root that the job's script has ended.

The prologue leaves a process that reads it. The starter writes one byte when it starts, and a
second if the script has left processes in its session. It then waits until the reader has gone.
Jobs outlast upgrades, so the path and the bytes must stay as they are. They are format 1.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import children, proc
from jobreaper.model import Job, ProcessId
from jobreaper.state import RUN_FOLDER

_FOLDER = f"{RUN_FOLDER}/torque"  # for OpenPBS too
_STARTER_PATIENCE = 600  # a site's prologue runs first
_LOOK_AGAIN = 1.0
# A shell waits in a fraction of Python's memory, and holds nothing that an upgrade replaces.
# Its `read` would take in a line of any length that the owner sent.
_WAITER = ("jobreaper-waiter", "-c", '[ "$(/usr/bin/head -c 1)" = e ] && exec "$@"', "sh")


def listen(job: Job) -> int:
    """As root, before the job starts."""
    files.make_folders(_FOLDER)
    with suppress(FileExistsError):  # a start of this same attempt has died
        os.mkfifo(_path(job), 0o600)
    os.chown(_path(job), job.uid, -1)
    return os.open(_path(job), os.O_RDONLY | os.O_NONBLOCK)


def become_waiter(job: Job, pipe: int, leader: ProcessId, helper: str) -> None:
    """`helper` is the Python code that warns. Returns only if the starter does not come."""
    lifetime = signal.alarm(0)
    deadline = time.monotonic() + _STARTER_PATIENCE
    try:
        while not children.has_input(pipe, _LOOK_AGAIN):
            if not proc.current(leader) or time.monotonic() > deadline:
                return
    finally:
        signal.alarm(lifetime)
        files.remove(_path(job))
    if os.read(pipe, 1):
        signal.alarm(0)
        os.set_blocking(pipe, True)
        os.dup2(pipe, 0)
        os.execve("/bin/sh", [*_WAITER, sys.executable, "-I", "-c", helper, job.key], {})


def connect(job: Job) -> int | None:
    """As the owner. None if nobody reads, as for a job whose prologue was of an earlier release."""
    with suppress(OSError):
        pipe = os.open(_path(job), os.O_WRONLY | os.O_NONBLOCK)
        os.write(pipe, b"s")
        return pipe
    return None


def decline(job: Job) -> None:
    """As the owner, for a starter that does not stay: the reader leaves, unless one stays."""
    with suppress(OSError):
        os.close(os.open(_path(job), os.O_WRONLY | os.O_NONBLOCK))


def report_leftovers(pipe: int, patience: float) -> None:
    """As the owner. Returns when root has dealt with them, or has failed to."""
    os.write(pipe, b"e")
    poller = select.poll()
    poller.register(pipe, 0)  # the loss of its reader is always reported
    poller.poll(patience * 1000)


def _path(job: Job) -> str:
    return f"{_FOLDER}/{job.key}"
