"""A job's own processes, among those that `proctrack/linuxproc` lost when Slurm ended the job."""

from __future__ import annotations

from collections.abc import Sequence

from jobreaper.kernel import memory
from jobreaper.model import Process
from jobreaper.spool import entries

_TASK = "SLURM_TASK_PID"


def in_steps_session(processes: Sequence[Process]) -> list[int]:
    """As TaskEpilog judges. A process that is still in its task's group shows that session.

    The owner can set the variable, so this only decides what counts as a leak.
    """
    read = memory.environments(processes[: entries.MAX_LEFTOVERS], (_TASK,))
    sessions = {p.sid for p in processes if read.get(p.id, {}).get(_TASK) == str(p.pgid)}
    return [each.pid for each in processes if each.sid in sessions]
