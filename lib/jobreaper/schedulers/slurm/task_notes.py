"""What TaskProlog is told of a job: its tag on one line, and its scratch folder on the next.

Slurm may run no Prolog for a rerun that comes soon after its requeue. So the requeue's Epilog
leaves a spare tag, with the rerun's restart count on a third line.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import scan, tag
from jobreaper.light_typing import NamedTuple
from jobreaper.spool import live

_FOLDER = f"{live.FOLDER}/slurm"
_SPARE_LIFETIME = 3600  # a rerun that comes later has its Prolog


class Spare(NamedTuple):
    tag: int
    restarts: int


def write(job_id: str, *lines: object) -> None:
    files.make_folders(_FOLDER)
    files.replace(f"{_FOLDER}/{job_id}", os.fsencode("".join(f"{line}\n" for line in lines)))


def remove(job_id: str) -> None:
    files.remove(f"{_FOLDER}/{job_id}")


def spare_of(job_id: str) -> Spare | None:
    with suppress(OSError, ValueError), open(f"{_FOLDER}/{job_id}", "rb") as file:
        number, _, restarts = file.read().splitlines()
        return Spare(int(number), int(restarts))
    return None


def spares() -> dict[str, Spare]:
    """By job id."""
    names = filter(str.isdigit, os.listdir(_FOLDER) if os.path.isdir(_FOLDER) else ())
    return {name: spare for name in names if (spare := spare_of(name))}


def leave_spare(job_id: str, attempt: str, restarts: int) -> None:
    write(job_id, tag.for_key(f"rerun of {job_id} after {attempt}"), "", restarts)


def remove_unused_spares() -> None:
    """Most reruns go to other nodes."""
    with suppress(OSError):
        long_ago = time.time() - _SPARE_LIFETIME
        old = {i: s for i, s in spares().items() if os.path.getmtime(f"{_FOLDER}/{i}") < long_ago}
        in_use = {process.tag for process in scan.processes()} if old else set()
        for job_id, spare in old.items():
            if spare.tag not in in_use and spare_of(job_id) == spare:
                remove(job_id)
