"""What the waiter runs when a job's script has left processes in its session."""

from __future__ import annotations

import time
from contextlib import suppress

from jobreaper.model import TrackedJob
from jobreaper.schedulers import pbs
from jobreaper.schedulers.pbs import moms, session
from jobreaper.schedulers.torque import mom


def main() -> int:
    return session.warn(_asked_grace, _time_left)


def _asked_grace(tracked: TrackedJob) -> str:
    return mom.job_file(pbs.details_of(tracked).mom_priv, tracked.job.label).asked_grace


def _time_left(tracked: TrackedJob) -> float | None:
    """Until the MOM would end the job for its walltime, and so change its exit status."""
    mom_priv = pbs.details_of(tracked).mom_priv
    told = mom.job_file(mom_priv, tracked.job.label)
    if told.walltime is None or not told.start_time:
        return None
    allowed = float(told.walltime)
    with suppress(ValueError, ZeroDivisionError):
        allowed /= float(moms.setting(moms.read_config(mom_priv), "wallmult"))
    return told.start_time + allowed - time.time()
