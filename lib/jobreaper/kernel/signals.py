"""Send signals, to exactly the process that was meant.

`send` is the only call for a signal of our own to a user's process, and takes the gate's permit.
Each other call serves one narrow purpose.
"""

from __future__ import annotations

import os
import resource
import select
import signal
from contextlib import suppress

from jobreaper.kernel import proc
from jobreaper.light_typing import TYPE_CHECKING, NoReturn
from jobreaper.model import Permit, ProcessId

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


def send(permit: Permit, *numbers: int) -> bool:
    """False if the process is gone, its pid is another's by now, or we may not signal it."""
    return _deliver(permit.pid, lambda: _is_permitted_process(permit), numbers)


def pass_on(target: ProcessId, number: int) -> bool:
    """A signal that the scheduler, or the caller of `run`, means the job to have."""
    return _to(target, number)


def pass_on_to_group(pgid: int, number: int) -> None:
    """As the scheduler would signal a job, had we not taken its place."""
    _to_group(pgid, number)


def send_to_child(pid: int, number: int) -> None:
    """Our own child, whose pid cannot be reused until we have waited for it."""
    if pid > 1:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_own_command(pid: int) -> None:
    """A child of ours that leads a process group, with all in that group."""
    _to_group(pid, signal.SIGKILL)


def ask_to_reload(daemon: ProcessId) -> bool:
    """For `install`, which has changed that daemon's configuration."""
    return _to(daemon, signal.SIGHUP)


def ask_to_count_usage(daemon: ProcessId) -> bool:
    """CHLD, to a daemon that counts its jobs' usage whenever a child of its own has ended."""
    return _to(daemon, signal.SIGCHLD)


def stop_to_hold(target: ProcessId) -> bool:
    """For `control`, where it may not trace."""
    return _to(target, signal.SIGSTOP)


def let_go(target: ProcessId) -> bool:
    """Continues a process that we held, or a supervisor that a dead helper of ours left stopped."""
    return _to(target, signal.SIGCONT)


def probe(target: ProcessId) -> bool:
    """URG, which does nothing, to a supervisor or to a job's first process before it runs."""
    return _to(target, signal.SIGURG)


def may_signal(pid: int) -> bool:
    """Asks the kernel, and sends nothing."""
    return _deliver(pid, lambda: True, [0])


def exit_like(wait_status: int) -> NoReturn:
    """Ends this process as a child of it ended, so that our parent sees the same."""
    if not os.WIFSIGNALED(wait_status):
        os._exit(os.WEXITSTATUS(wait_status))
    number = os.WTERMSIG(wait_status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    os._exit(128 + number)


def _is_permitted_process(permit: Permit) -> bool:
    if permit.hidden_below:
        return permit.pid in proc.living_children(permit.hidden_below)
    if permit.stat_inode and proc.has_inode(permit.pid, permit.stat_inode):
        return True
    return proc.current(ProcessId(permit.pid, permit.start)) is not None


def _to(target: ProcessId, *numbers: int) -> bool:
    return _deliver(target.pid, lambda: proc.current(target), numbers)


def _to_group(pgid: int, number: int) -> None:
    if pgid > 1:
        with suppress(ProcessLookupError):
            os.killpg(pgid, number)


def _deliver(pid: int, is_meant: Callable[[], object], numbers: Sequence[int]) -> bool:
    """`is_meant` is asked once the pid has been pinned to its process."""
    if pid <= 1 or pid == os.getpid():
        return False
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return False
    except (AttributeError, OSError):
        handle = None  # before Linux 5.3: the pid could be reused between the check and the kill
    delivered = False
    try:
        if not _has_exited(pid, handle) and is_meant():
            for number in numbers:
                if handle is None:
                    os.kill(pid, number)
                else:
                    signal.pidfd_send_signal(handle, number)
                delivered = True
    except (ProcessLookupError, PermissionError):
        pass
    finally:
        if handle is not None:
            os.close(handle)
    return delivered


def _has_exited(pid: int, pidfd: int | None) -> bool:
    """A zombie would take a signal too, and the record would then say that it got one."""
    if pidfd is None:
        return (process := proc.basics(pid)) is not None and not process.alive
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(0))
