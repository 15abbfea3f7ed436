"""The watches on a Torque job, whose hooks are told its id but not which attempt this is."""

from __future__ import annotations

from jobreaper.schedulers.torque import NAME, arguments
from jobreaper.spool import live
from jobreaper.spool.live import Watch


def running(label: str) -> list[Watch]:
    """Oldest first. There are several where an attempt got no epilogue."""
    watches = live.of_job(NAME, *arguments.split_label(label))
    return [each for each in watches if each.job.label == label and each.state == live.RUNNING]
