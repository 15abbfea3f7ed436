"""The starter, as the owner: it stays above the job's shell, to keep the session for its grace."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from jobreaper.config.policy import OBSERVE
from jobreaper.kernel import children, groups, scan, signals
from jobreaper.light_typing import NoReturn
from jobreaper.model import TrackedJob, scratch_variables
from jobreaper.schedulers.pbs import moms, script_end, unseen_kills

# The MOM's KILL comes after kill_delay. After a mere `qsig -s TERM` none does.
_LONGEST_GRACE = 300.0
_PAUSE = 0.1
_SLACK = 30.0  # what root may take beyond the stages' waits


def own_attempt(scheduler: str, label: str) -> TrackedJob | None:
    ours = [each for each in moms.running_attempts(scheduler, label) if each.job.uid == os.getuid()]
    return ours[-1] if ours else None


def variables_of(tracked: TrackedJob) -> dict[bytes, bytes]:
    variables = scratch_variables(tracked.scratch, is_tmpdir=tracked.scratch_is_tmpdir)
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


def stay_above(tracked: TrackedJob) -> None:
    """Returns in the process that is to become the shell, which may have all signals blocked."""
    if (pipe := script_end.connect(tracked.job)) is not None or tracked.mode != OBSERVE:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        if shell := os.fork():
            try:
                _outlast(shell, tracked, pipe)
            finally:
                os._exit(1)


def _outlast(shell: int, tracked: TrackedJob, pipe: int | None) -> NoReturn:
    """The MOM KILLs the session once its top process has gone, and TERM ends a shell at once."""
    children.isolate(keep=() if pipe is None else [pipe], lifetime=0)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    os.chdir("/")
    children.retitle("job_starter")
    while (ended := os.wait())[0] != shell:  # pbs_demux is a child too
        pass
    # The MOM signals the session in order of pid, so its TERM may be just about to reach us.
    term = signal.sigtimedwait([signal.SIGTERM], _PAUSE if os.WIFSIGNALED(ended[1]) else 0)
    if term and term.si_uid == 0:
        longest = max(_LONGEST_GRACE, _longest_end(tracked))
        deadline = time.monotonic() + (0 if tracked.mode == OBSERVE else longest)
        while time.monotonic() < deadline and _others_in_session():
            time.sleep(_PAUSE)
        pipe = None  # they have had the MOM's TERM
    with suppress(Exception):  # nothing may change the job's exit status
        _have_leftovers_warned(tracked, pipe)
    signals.exit_like(ended[1])


def _have_leftovers_warned(tracked: TrackedJob, pipe: int | None) -> None:
    me = os.getpid()
    if not any(moms.is_left_in_session(each, me) for each in groups.in_session(me)):
        unseen_kills.raise_flag(tracked.job, unseen_kills.SESSION_SEEN)
    elif pipe is not None:
        script_end.report_leftovers(pipe, _longest_end(tracked) + _SLACK)


def _longest_end(tracked: TrackedJob) -> float:
    """Only root's hooks settle what the job has asked for."""
    return tracked.longest_end + 2 * tracked.max_grace


def _others_in_session() -> bool:
    me = os.getpid()
    return any(each.sid == me and each.pid != me for each in scan.processes({os.getuid()}))
