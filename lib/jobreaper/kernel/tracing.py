"""Trace a supervisor, to stop it just before it KILLs a process group.

A traced process stops at each signal, even one that it ignores, until its tracer lets it go on.
Its children are not traced. If the tracer dies, it runs on by itself, or dies too if so asked.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from jobreaper.kernel import libc, proc

WITH_THREADS = 0x40000000  # __WALL: before Linux 4.7, a wait reports no traced thread without it

_CONT = 7
_DETACH = 17
_SYSCALL = 24
_SEIZE = 0x4206
_INTERRUPT = 0x4207
_LISTEN = 0x4208
_MARK_SYSTEM_CALLS = 1  # PTRACE_O_TRACESYSGOOD
_DIE_WITH_TRACER = 1 << 20  # PTRACE_O_EXITKILL
_AT_SYSTEM_CALL = signal.SIGTRAP | 0x80
_STOP_PATIENCE = 1.0
_INT = 1 << 32
_LARGEST_PID = 1 << 22


def seize(thread: int, *, dies_with_us: bool = False) -> Tracee:
    """Raises OSError where tracing is forbidden, or another traces it."""
    options = _MARK_SYSTEM_CALLS | (_DIE_WITH_TRACER if dies_with_us else 0)
    libc.call("ptrace", _SEIZE, thread, 0, options)
    return Tracee(thread)


@contextmanager
def other_threads_held(pid: int) -> Iterator[None]:
    """One that is very slow to stop is still traced afterwards, and `waitpid` reports it."""
    with ExitStack() as stack:
        for thread in set(proc.threads(pid)) - {pid}:
            with suppress(OSError):  # it has ended
                tracee = seize(thread)
                stack.callback(tracee.release)
                tracee.interrupt()
        yield


class Tracee:
    """Its stops come from `waitpid`. Tell `stopped` of each, then call `resume` or `release`."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._stop: int | None = None

    def stopped(self, wait_status: int) -> None:
        self._stop = wait_status

    @property
    def given(self) -> int:
        """The signal that it is being given, if that is why it has stopped."""
        if self._stop is None or self._stop >> 16 or os.WSTOPSIG(self._stop) == _AT_SYSTEM_CALL:
            return 0
        return os.WSTOPSIG(self._stop)

    def group_to_kill(self) -> int:
        """The group, if it has stopped at `kill(-group, SIGKILL)`; else 0.

        The call's number differs by machine, so it is known by its arguments.
        """
        if self._stop is None or os.WSTOPSIG(self._stop) != _AT_SYSTEM_CALL:
            return 0
        arguments = proc.read_file(f"/proc/{self.pid}/syscall").split()[1:3]
        target, number = (int(each, 16) % _INT for each in arguments)
        group = _INT - target
        return group if number == signal.SIGKILL and 1 < group <= _LARGEST_PID else 0

    def resume(self, *, to_next_system_call: bool) -> None:
        assert self._stop is not None
        # What STOP has stopped must stay so until CONT.
        if self._stop >> 16 and os.WSTOPSIG(self._stop) != signal.SIGTRAP:
            request = _LISTEN
        else:
            request = _SYSCALL if to_next_system_call else _CONT
        libc.call("ptrace", request, self.pid, 0, self.given)
        self._stop = None

    def interrupt(self) -> None:
        libc.call("ptrace", _INTERRUPT, self.pid, 0, 0)

    def release(self) -> bool:
        """Only a stopped tracee can be let go. False if it is yet to stop: call again then."""
        with suppress(OSError):
            if self._stop is None:
                self.interrupt()
                if not self._await_stop():
                    return False
            libc.call("ptrace", _DETACH, self.pid, 0, self.given)
        return True

    def _await_stop(self) -> bool:
        """Not by `waitpid`, which would take its exit status too."""
        deadline = time.monotonic() + _STOP_PATIENCE
        while time.monotonic() < deadline:
            if found := os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | WITH_THREADS):
                self._stop = found.si_status << 8 | 0x7F
                return True
            time.sleep(0.001)
        return False
