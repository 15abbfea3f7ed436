"""The files by which a job's Prolog, TaskEpilog and Epilog talk. All have format 1.

`ID.end` is root's, and holds the fields of `Terms`, one on a line, as a shell script reads it.

An empty `ID.unlogged` tells TaskProlog that slurmd has no log to show a failure of the site's.

`ID.steps` is a link to a file of the owner's, who can write anything there. That lies in /var, as a
full /run would stop every hook. Our scripts add these lines:

    group SESSION GROUP    the process group of the step whose slurmstepd leads that session
    grace VALUE            the job's JOBREAPER_GRACE
    site-prolog STATUS     the site's TaskProlog failed for the batch script; or `unseen`
    begun PID              that TaskEpilog has something to look at
    done PID JSON          what it found
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobreaper import files, state
from jobreaper.kernel import clock
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers.slurm import task_notes

# Values of ProctrackType. At a step's end Slurm kills its cgroup, its process group, or nothing.
CGROUP = "cgroup"
PGID = "pgid"
LINUXPROC = "linuxproc"

# What may cut a grace short, with its name in the record.
KILL_WAIT = "KillWait"
UNKILLABLE_TIMEOUT = "UnkillableStepTimeout"
TIME_LIMIT = "TimeLimit"
LIMITS = {
    KILL_WAIT: "Slurm's KillWait",
    UNKILLABLE_TIMEOUT: "Slurm's UnkillableStepTimeout, after which it would drain the node",
    TIME_LIMIT: "the job's time limit",
}

MAX_BYTES = 4 << 20
_OWNERS_FILES = f"{state.FOLDER}/slurm-steps"


class Terms(NamedTuple):
    proctrack: str
    patience: int  # seconds after which TaskEpilog has surely hung
    spool: str  # slurmd's
    kill_wait: int
    unkillable_timeout: int


def begin(job_id: str, uid: int, terms: Terms) -> None:
    remove(job_id)
    os.symlink(f"{_OWNERS_FILES}/{job_id}", _path(job_id, "steps"))
    state.write_in_run(_path(job_id, "end"), os.fsencode("".join(f"{each}\n" for each in terms)))
    with suppress(OSError):  # with a full disk there is still a warning, but no report of it
        files.make_folders(_OWNERS_FILES)
        files.replace(f"{_OWNERS_FILES}/{job_id}", b"", 0o600, owner=(uid, -1))


def mark_unlogged(job_id: str) -> None:
    files.replace(_path(job_id, "unlogged"), b"")


def remove(job_id: str) -> None:
    files.remove(_path(job_id, "unlogged"))
    files.remove(_path(job_id, "end"))
    files.remove(_path(job_id, "steps"))
    with suppress(OSError):  # a reboot leaves files with no link too
        for name in files.names_in(_OWNERS_FILES):
            if not os.path.lexists(_path(name, "steps")):
                files.remove(f"{_OWNERS_FILES}/{name}")


def terms_of(job_id: str) -> Terms:
    """Raises OSError or ValueError."""
    text = os.fsdecode(files.read_plain(_path(job_id, "end"), MAX_BYTES, follow=True))
    proctrack, patience, spool, kill_wait, unkillable_timeout = text.splitlines()
    return Terms(proctrack, int(patience), spool, int(kill_wait), int(unkillable_timeout))


def add(job_id: str, line: str) -> None:
    """As the owner. In one write, so that steps that end together do not mix."""
    with open(_path(job_id, "steps"), "ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def group_of(job_id: str, session: int) -> int | None:
    """As the owner."""
    content = b"\n" + files.read_plain(_path(job_id, "steps"), MAX_BYTES, tail=True, follow=True)
    _, is_there, rest = content.rpartition(f"\ngroup {session} ".encode())
    return int(rest.partition(b"\n")[0]) if is_there else None


def read(job_id: str) -> bytes | None:
    """One byte more than `MAX_BYTES` at most. None if the job has had no such file."""
    with suppress(OSError):
        return files.read_plain(_path(job_id, "steps"), MAX_BYTES + 1, follow=True)
    return None


@contextmanager
def locked(job_id: str, patience: float) -> Iterator[bool]:
    """Gives whether the lock was had. The TaskEpilog that ends a whole job holds it."""
    deadline = clock.now() + patience
    # Without O_NONBLOCK, a lease of the owner's would hold up root's open.
    with open(os.open(_path(job_id, "steps"), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        while not (is_ours := _lock(file.fileno())) and clock.now() < deadline:
            clock.sleep(0.05)
        yield is_ours


def _lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _path(job_id: str, kind: str) -> str:
    return f"{task_notes.FOLDER}/{job_id}.{kind}"
