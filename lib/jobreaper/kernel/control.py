"""The system calls that Python lacks: holding a process still, and adopting orphans."""

from __future__ import annotations

import ctypes
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobreaper.kernel import proc, signals
from jobreaper.model import ProcessId

_PTRACE_DETACH = 17
_PTRACE_SEIZE = 0x4206
_PTRACE_INTERRUPT = 0x4207
_PR_SET_CHILD_SUBREAPER = 36
_WALL = 0x40000000
_STOP_PATIENCE = 1.0

_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@contextmanager
def held(target: ProcessId) -> Iterator[None]:
    """Keeps a process from running.

    A tracer's hold is invisible to the process, and ends by itself if we die. Where tracing is
    forbidden it takes STOP and CONT, and the process sees the CONT.
    """
    stops: dict[int, int] = {}
    stopped = False
    try:
        try:
            for thread in proc.threads(target.pid) if proc.current(target) else []:
                with suppress(ProcessLookupError):
                    stops[thread] = _seize(thread)
        except OSError:
            stopped = signals.send(target, signal.SIGSTOP)
        yield
    finally:
        for thread, intercepted in stops.items():
            with suppress(OSError):
                call("ptrace", _PTRACE_DETACH, thread, 0, intercepted)
        if stopped:
            signals.send(target, signal.SIGCONT)


def _seize(thread: int) -> int:
    """Stops a thread. Returns the signal that it was just being given, to hand back later."""
    call("ptrace", _PTRACE_SEIZE, thread, 0, 0)
    call("ptrace", _PTRACE_INTERRUPT, thread, 0, 0)
    deadline = time.monotonic() + _STOP_PATIENCE
    while time.monotonic() < deadline:
        reported, status = os.waitpid(thread, os.WNOHANG | _WALL)
        if reported:
            return os.WSTOPSIG(status) if os.WIFSTOPPED(status) and not status >> 16 else 0
        time.sleep(0.001)
    return 0


def call(function: str, *arguments: int) -> int:
    if (result := getattr(_libc, function)(*map(ctypes.c_long, arguments))) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)
