"""The system calls that Python lacks: holding a process still, and adopting orphans."""

from __future__ import annotations

import _ctypes  # the core of ctypes, which loads in a fraction of the time
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from jobreaper.kernel import proc, signals
from jobreaper.model import Permit, ProcessId

_PTRACE_DETACH = 17
_PTRACE_SEIZE = 0x4206
_PTRACE_INTERRUPT = 0x4207
_PR_SET_CHILD_SUBREAPER = 36
_WALL = 0x40000000
_STOP_PATIENCE = 1.0

_libc = _ctypes.dlopen(None, os.RTLD_LOCAL)  # type: ignore[arg-type]


class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "i"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = _Int


def adopt_orphans() -> None:
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def held(permit: Permit) -> AbstractContextManager[None]:
    """A process of a job that is being ended."""
    return _held(ProcessId(permit.pid, permit.start))


def supervisor_held(supervisor: ProcessId) -> AbstractContextManager[None]:
    return _held(supervisor)


@contextmanager
def _held(target: ProcessId) -> Iterator[None]:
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
            stopped = signals.stop_to_hold(target)
        yield
    finally:
        for thread, intercepted in stops.items():
            with suppress(OSError):
                call("ptrace", _PTRACE_DETACH, thread, 0, intercepted)
        if stopped:
            signals.let_go(target)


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
    result = _Function(_ctypes.dlsym(_libc, function))(*map(_Long, arguments))
    if result == -1:
        raise OSError(_ctypes.get_errno(), os.strerror(_ctypes.get_errno()))
    return int(result)
