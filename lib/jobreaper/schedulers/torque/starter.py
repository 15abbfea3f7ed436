"""`$job_starter`, as the owner: tags a task, and keeps the job's session for its grace."""

from __future__ import annotations

from jobreaper.kernel import tag
from jobreaper.schedulers.pbs import script_end, starter, unseen_kills
from jobreaper.schedulers.torque import NAME


def prepare(label: str, *, stay: bool) -> dict[bytes, bytes]:
    """Gives variables to add, in the process that is to become the task: with `stay`, a child."""
    if not (tracked := starter.own_attempt(NAME, label)):
        return {}
    tag.apply(0, tracked.job.tracking.tag or tag.for_key(tracked.job.key), replacing=True)
    if not stay:
        unseen_kills.raise_flag(tracked.job, unseen_kills.TASK_STARTED)
        script_end.decline(tracked.job)
    else:
        starter.stay_above(tracked)
    return starter.variables_of(tracked)
