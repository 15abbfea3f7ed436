"""Whether the MOM may have killed processes of a job that no hook saw.

The MOM kills each of a job's sessions when its top process ends. A start hook makes two flags, the
starter raises them, and an end hook reads them. A flag is a pipe that nobody opens, so that the
owner can change its mode but store nothing in it. The flags decide no signal. They are format 1.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from jobreaper import files
from jobreaper.model import Job
from jobreaper.state import RUN_FOLDER, job_files

SESSION_SEEN = "seen"  # the script's session was empty at its end, or has had the stages
TASK_STARTED = "task"  # a session began with which no starter stays

_FOLDER = f"{RUN_FOLDER}/torque-flags"  # for OpenPBS too
_SCRIPT = "We could not look at the job's session at its end, so {} killed what was in it unseen."
_TASKS = "{} kills what a task leaves in its own session before any hook can look."


def prepare(job: Job) -> None:
    """As root, where the starter will run before each of the job's tasks."""
    files.make_folders(_FOLDER)
    names, keys = files.names_in(_FOLDER), job_files.keys()
    for name in (each for each in names if each.rpartition(".")[0] not in keys):
        files.remove(f"{_FOLDER}/{name}")  # its job had no epilogue
    for flag in (SESSION_SEEN, TASK_STARTED):
        with suppress(FileExistsError):  # a start of this same attempt has died
            os.mkfifo(_path(job, flag), 0)
        os.chown(_path(job, flag), job.uid, -1)


def raise_flag(job: Job, flag: str) -> None:
    with suppress(OSError):
        os.chmod(_path(job, flag), stat.S_IXUSR)


def take_reason(job: Job, scheduler: str) -> str:
    """As root, once. Empty only if all of the job's sessions on this node were seen."""
    was_seen, had_task = _take(job, SESSION_SEEN), _take(job, TASK_STARTED)
    if job.first_node and not was_seen:
        return _SCRIPT.format(scheduler)
    return "" if had_task is False else _TASKS.format(scheduler)


def _take(job: Job, flag: str) -> bool | None:
    try:
        mode = os.stat(_path(job, flag)).st_mode
    except FileNotFoundError:
        return None
    files.remove(_path(job, flag))
    return bool(mode & stat.S_IXUSR)


def _path(job: Job, flag: str) -> str:
    return f"{_FOLDER}/{job.key}.{flag}"
