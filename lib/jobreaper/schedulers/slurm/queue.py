"""Every job in Slurm's queue, pending and held ones too."""

from __future__ import annotations

from jobreaper.schedulers.queues import Queue
from jobreaper.schedulers.slurm import controller


def read(patience: float) -> Queue:
    """A task gives its own number and its array's. Raises Failure on any doubt."""
    rows = controller.jobs("%A|%F|%T", patience=patience)
    return Queue({n for *numbers, state in rows if state not in controller.ENDED for n in numbers})
