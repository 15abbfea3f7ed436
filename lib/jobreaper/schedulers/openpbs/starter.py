"""What `hooks/openpbs_starter` calls, as the job's owner."""

from __future__ import annotations

from jobreaper.schedulers.openpbs import NAME
from jobreaper.schedulers.pbs import starter


def prepare(label: str, *, stay: bool) -> dict[bytes, bytes]:
    """Gives variables to add, in the process that is to become the task: with `stay`, a child."""
    if not (tracked := starter.own_attempt(NAME, label)):
        return {}
    if stay:
        starter.stay_above(tracked)
    return starter.variables_of(tracked)
