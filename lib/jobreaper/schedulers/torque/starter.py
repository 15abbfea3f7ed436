"""`$job_starter`, as the owner: tags a task, and keeps a deleted job's session for its grace."""

from __future__ import annotations

import os
import signal
import time

from jobreaper.kernel import children, memory, scan, signals, tag
from jobreaper.light_typing import NoReturn
from jobreaper.model import SCRATCH_VARIABLE
from jobreaper.policy import OBSERVE
from jobreaper.schedulers.torque import watches

# Torque's KILL comes after kill_delay. After a mere `qsig -s TERM` none does.
_LONGEST_GRACE = 300.0
_PAUSE = 0.1


def prepare(label: str, *, stay: bool) -> dict[bytes, bytes]:
    """Gives variables to add, in the process that is to become the task: with `stay`, a child."""
    ours = [watch for watch in watches.running(label) if watch.job.uid == os.getuid()]
    if not ours:
        return {}
    tag.apply(0, ours[-1].job.tag or tag.for_key(ours[-1].job.key))
    if stay and ours[-1].mode != OBSERVE:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        if shell := os.fork():
            try:
                _outlast(shell)
            finally:
                os._exit(1)
    folder = ours[-1].notes.get("scratch")
    return {os.fsencode(SCRATCH_VARIABLE): os.fsencode(folder)} if folder else {}


def _outlast(shell: int) -> NoReturn:
    """Torque KILLs the session once its top process has gone, and TERM ends a shell at once."""
    children.isolate(keep=(), lifetime=0)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    os.chdir("/")
    memory.retitle("job_starter")
    while (ended := os.wait())[0] != shell:  # pbs_demux is a child too
        pass
    # The MOM signals the session in order of pid, so its TERM may be just about to reach us.
    term = signal.sigtimedwait([signal.SIGTERM], _PAUSE if os.WIFSIGNALED(ended[1]) else 0)
    if term and term.si_uid == 0:
        deadline = time.monotonic() + _LONGEST_GRACE
        while _others_in_session() and time.monotonic() < deadline:
            time.sleep(_PAUSE)
    signals.exit_like(ended[1])


def _others_in_session() -> bool:
    me = os.getpid()
    return any(each.sid == me and each.pid != me for each in scan.processes({os.getuid()}))
