"""Send signals, to exactly the process that was meant."""

from __future__ import annotations

import os
import resource
import signal
from contextlib import suppress

from jobreaper.kernel import proc
from jobreaper.light_typing import TYPE_CHECKING, NoReturn
from jobreaper.model import ProcessId

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


def send(target: ProcessId, *numbers: int) -> bool:
    """False if the process is gone, its pid is another's by now, or we may not signal it."""
    return send_if(target.pid, lambda _: proc.current(target), numbers)


def send_if(pid: int, is_meant: Callable[[int], object], numbers: Sequence[int]) -> bool:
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
        if is_meant(pid):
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


def send_to_child(pid: int, number: int) -> None:
    """A child's pid cannot be reused until we have waited for it."""
    if pid > 1:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def send_to_group(pgid: int, number: int) -> None:
    """As a scheduler signals a job. Only for doing so in its place."""
    if pgid > 1:
        with suppress(ProcessLookupError):
            os.killpg(pgid, number)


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
