"""`jobreaper sweep`: do what no hook came to do. steps.py has the order of its work."""

from __future__ import annotations

from jobreaper.config.policy import Policy
from jobreaper.model import Job
from jobreaper.ps.table import ProcessTable
from jobreaper.state.last_sweep import Action, LastSweep


class Sweep:
    """What the steps of one sweep share."""

    def __init__(
        self, policy: Policy, table: ProcessTable, last: LastSweep, *, dry_run: bool
    ) -> None:
        self.policy = policy
        self.table = table
        self.last = last  # the steps change it, and it is saved for the next sweep
        self.dry_run = dry_run
        self.actions: list[Action] = []
        # Finished jobs that had a login from a node of which their start hook was not told.
        self.with_unknown_nodes: list[Job] = []

    def tell(self, job: Job | None, what: str, *, undone: bool = False) -> None:
        self.actions.append(Action(job.label if job else None, what, undone))
