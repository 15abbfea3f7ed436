"""What TaskProlog is told of a job: its tag on one line, and its scratch folder on the next.
A third line `TMPDIR` has it set that variable too.

Slurm may run no Prolog for a rerun that comes soon after its requeue. So the requeue's Epilog
leaves a spare tag, with the rerun's restart count on a third line.

That is format 1. It has no version, as TaskProlog is a shell script that reads it by line. A note
that cannot be understood holds no spare tag.

Beside it, an empty `ID.late` tells the Epilog that the Prolog passed its deadline, and
`ID.failed` holds the status of a Prolog of the site's that failed. hooks/slurm_prolog writes that.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from jobreaper import files, state
from jobreaper.kernel import scan, tag
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Process, eldest_first

FOLDER = f"{state.RUN_FOLDER}/slurm"
_SPARE_LIFETIME = 3600  # a rerun that comes later has its Prolog


class Spare(NamedTuple):
    tag: int
    restarts: int


def write(job_id: str, *lines: object) -> None:
    files.make_folders(FOLDER)
    state.write_in_run(f"{FOLDER}/{job_id}", os.fsencode("".join(f"{line}\n" for line in lines)))


def tag_of(job_id: str) -> int:
    """0 if there is no note."""
    with suppress(OSError, ValueError), open(f"{FOLDER}/{job_id}", "rb") as file:
        return int(file.readline())
    return 0


def remove(job_id: str) -> None:
    files.remove(f"{FOLDER}/{job_id}")


def mark_late(job_id: str) -> None:
    """hooks/slurm_prolog does the same, for a Python that does not even get this far."""
    write(f"{job_id}.late")


def take_late_mark(job_id: str) -> bool:
    was_late = os.path.exists(f"{FOLDER}/{job_id}.late")
    remove(f"{job_id}.late")
    return was_late


def take_failed_prolog(job_id: str) -> int:
    """Its status, or 0."""
    with suppress(OSError, ValueError), open(f"{FOLDER}/{job_id}.failed", "rb") as file:
        remove(f"{job_id}.failed")
        return int(file.read())
    return 0


def spare_of(job_id: str) -> Spare | None:
    with suppress(OSError, ValueError), open(f"{FOLDER}/{job_id}", "rb") as file:
        number, _, restarts = file.read().splitlines()
        return Spare(int(number), int(restarts))
    return None


def eldest_holder(spare: Spare, restarts: int, uid: int) -> Process | None:
    """Of the owner's processes with this tag, if it was left for the run with that restart count.

    Anybody can read the tag and take it.
    """
    found = scan.processes({uid}) if spare.restarts == restarts else []
    return min((each for each in found if each.tag == spare.tag), key=eldest_first, default=None)


def spares() -> dict[str, Spare]:
    """By job id."""
    names = filter(str.isdigit, files.names_in(FOLDER))
    return {name: spare for name in names if (spare := spare_of(name))}


def leave_spare(job_id: str, attempt: str, restarts: int) -> None:
    write(job_id, tag.for_key(f"rerun of {job_id} after {attempt}"), "", restarts)


def remove_unused_spares() -> None:
    """Most reruns go to other nodes."""
    with suppress(OSError):
        long_ago = time.time() - _SPARE_LIFETIME
        old = {i: s for i, s in spares().items() if os.path.getmtime(f"{FOLDER}/{i}") < long_ago}
        in_use = {process.tag for process in scan.processes()} if old else set()
        for job_id, spare in old.items():
            if spare.tag not in in_use and spare_of(job_id) == spare:
                remove(job_id)
