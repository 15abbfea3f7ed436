"""Warns what a job's script has left in its session, while the starter keeps the MOM waiting.

It runs as root, in a fresh interpreter, with the job's key as its argument.
"""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable

from jobreaper import config
from jobreaper.kernel import proc, signals
from jobreaper.lifecycle import before_kill, job_end, job_start
from jobreaper.model import Process, ProcessId, TrackedJob
from jobreaper.schedulers import pbs
from jobreaper.schedulers.pbs import moms, unseen_kills
from jobreaper.state import job_files

_LIFETIME = 30  # until the job's own deadline is known
_MOM_PATIENCE = 5.0


def warn(
    asked_grace: Callable[[TrackedJob], str], time_left: Callable[[TrackedJob], float | None]
) -> int:
    """Gives an exit status. `time_left` lasts until the MOM would end the job for its walltime."""
    signal.alarm(_LIFETIME)
    policy, _ = config.load_for_hook()  # the end hook tells of a broken one
    tracked = None
    try:
        tracked = job_files.load(sys.argv[1])
        if tracked and tracked.state == job_files.RUNNING and (starter := _starter(tracked)):
            tracked, _ = job_start.with_grace(tracked, asked_grace(tracked))  # a hook records it
            signal.alarm(int(job_start.deadline(tracked)))
            if not job_end.observes(tracked, policy):
                _have_usage_counted(tracked)
            before_kill.warn(
                tracked,
                policy,
                lambda each: moms.is_left_in_session(each, starter.pid),
                by="job_starter",
                time_left=lambda: time_left(tracked),
            )
            unseen_kills.raise_flag(tracked.job, unseen_kills.SESSION_SEEN)
    except Exception as error:
        job_start.note_fault(tracked, policy, "hook_failed", f"the script's end: {error!r}")
        return 1
    return 0


def _starter(tracked: TrackedJob) -> Process | None:
    leader = pbs.details_of(tracked).leader
    return proc.current(ProcessId(*leader)) if leader else None


def _have_usage_counted(tracked: TrackedJob) -> None:
    """The MOM counts only processes that it sees, and keeps the highest count. CHLD makes it look.

    One that comes just before its `select` does not wake it, so it gets two.
    """
    if not (main_mom := moms.main_process(pbs.details_of(tracked).mom_priv)):
        return
    deadline = time.monotonic() + _MOM_PATIENCE
    for _ in range(2):
        signals.ask_to_count_usage(main_mom.id)
        while proc.is_busy_with(main_mom.pid, signal.SIGCHLD) and time.monotonic() < deadline:
            time.sleep(0.005)
