"""Every job in Slurm's queue, pending and held ones too."""

from __future__ import annotations

import re

from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.queues import Queue

_FILTERS = {
    "SLURM_CLUSTERS",
    "SQUEUE_ACCOUNT",
    "SQUEUE_LICENSES",
    "SQUEUE_NAMES",
    "SQUEUE_PARTITION",
    "SQUEUE_QOS",
    "SQUEUE_USERS",
}
# The controller remembers these for a while. Any other state, known or not, is in the queue.
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


def read(patience: float) -> Queue:
    """A task gives its own number and its array's. Raises Failure on any doubt."""
    if filters := _FILTERS & commands.environment().keys():
        raise Failure(f"{min(filters)} hides jobs from squeue; unset it")
    text = commands.run("squeue", "--all", "--states=all", "--format=%A %F %T", patience=patience)
    head, *lines = text.splitlines() or [""]
    rows = [re.fullmatch(r"([0-9]+) ([0-9]+) (\S+)", line) for line in lines]
    if not head.startswith("JOBID ") or not all(rows):
        raise Failure("squeue's answer is no list of jobs")
    return Queue({n for row in rows if row and row[3] not in _ENDED for n in row.group(1, 2)})
