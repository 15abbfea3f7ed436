"""Run work that may hang in a child process, which can be left behind as a thread cannot."""

from __future__ import annotations

import fcntl
import marshal
import os
import select
import signal
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from jobreaper.errors import Failure
from jobreaper.kernel import proc, signals
from jobreaper.light_typing import Any, Generic, TypeVar

Result = TypeVar("Result")

_LIFETIME = 60  # seconds that a child gets once nobody waits for it
_LENGTH_BYTES = 4
_CHUNK = 1 << 16
_F_SETPIPE_SZ = 1031
_LARGEST_PIPE = 1 << 20
_LAST_WORD = 0.1  # a result that came just in time is not lost for want of its "done"

# Writes a fault of ours to the log. `report/log.py`, which lies above this module, sets it.
log_fault: Callable[[str], None] | None = None
_exiting: list[list[int]] = []  # for each `waiting_later` that has begun, its children's pids


class Fault(OSError):
    """A programming error in a child, which has logged it.

    It is an OSError so that callers go on without the result: the job must still be reaped.
    """


def fork(work: Callable[[], object]) -> int:
    """The child exits 0 when the work is done, or 1; it never returns into the caller."""
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def detach(
    work: Callable[[], object], lifetime: int = _LIFETIME, keep: Collection[int] = ()
) -> None:
    """Starts the work in a session of its own, as nobody's child. Lifetime 0 has no end."""

    def run() -> None:
        os.chdir("/")
        isolate(keep, lifetime)
        try:
            work()
        except (OSError, Failure):
            raise
        except Exception as error:
            _report(error)

    def leave() -> None:
        os.setsid()
        fork(run)

    with suppress(ChildProcessError):
        os.waitpid(fork(leave), 0)


@contextmanager
def waiting_later() -> Iterator[None]:
    """A child that has given its results is waited for only at the end of this block.

    Its exit takes some milliseconds, which a hook should not add to its scheduler's wait.
    """
    _exiting.append([])
    try:
        yield
    finally:
        _await_exit(_exiting.pop())


def _await_exit(pids: list[int]) -> None:
    if _exiting:
        _exiting[-1] += pids
        return
    for pid in pids:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


def within(seconds: float, work: Callable[[], Result], *, finish: bool = False) -> Result:
    """The work's result, of plain types. Raises TimeoutError, or OSError if the work failed.

    With `finish`, work that is late is left to complete rather than killed.
    """
    (result,) = stream(seconds, lambda: [work()], finish=finish)
    return result


def stream(
    seconds_each: float, work: Callable[[], Iterable[Result]], *, finish: bool = False
) -> Iterator[Result]:
    """As `within`, for work that gives one result after another."""
    return Background(work, seconds_each).results(seconds_each, finish=finish)


class Background(Generic[Result]):
    """Work that begins now, and whose results are fetched later."""

    def __init__(
        self, work: Callable[[], Iterable[Result]], seconds: float, keep: Collection[int] = ()
    ) -> None:
        self._unread = bytearray()
        self._reader, writer = os.pipe()

        def produce() -> None:
            isolate([writer, *keep], int(seconds) + _LIFETIME)
            try:
                for result in work():
                    _send(writer, ("result", result))
                _send(writer, ("done", None))
            except (OSError, Failure) as error:
                _send(writer, ("failed", f"{type(error).__name__}: {error}"))
            except Exception as error:
                with suppress(OSError):  # the caller may have gone
                    _send(writer, ("fault", f"{type(error).__name__}: {error}"))
                _report(error)

        try:
            self._pid = fork(produce)
        except OSError:
            os.close(self._reader)
            raise
        finally:
            os.close(writer)

    def results(self, seconds_each: float, *, finish: bool = False) -> Iterator[Result]:
        kind = "late"
        try:
            while True:
                kind, value = self._receive(time.monotonic() + seconds_each)
                if kind != "result":
                    break
                yield value
                seconds_each = max(seconds_each, _LAST_WORD)
        finally:
            os.close(self._reader)
            if kind in ("done", "failed"):
                _await_exit([self._pid])
            else:
                # After a fault the child is still writing to the log, and nobody waits for that.
                if not (finish or kind == "fault"):
                    signals.send_to_child(self._pid, signal.SIGKILL)
                with suppress(ChildProcessError):
                    os.waitpid(self._pid, os.WNOHANG)
        if kind != "done":
            raise Fault(value) if kind == "fault" else OSError(value)

    def run_ahead(self) -> None:
        """Lets the work go on for longer while nobody fetches its results."""
        with suppress(OSError):
            fcntl.fcntl(self._reader, _F_SETPIPE_SZ, _LARGEST_PIPE)

    def _receive(self, deadline: float) -> tuple[str, Any]:
        length = int.from_bytes(self._read(_LENGTH_BYTES, deadline), "big")
        message: tuple[str, Any] = marshal.loads(self._read(length, deadline))
        return message

    def _read(self, count: int, deadline: float) -> bytearray:
        while len(self._unread) < count:
            if not has_input(self._reader, deadline - time.monotonic()):
                raise TimeoutError("no answer in time")
            if not (chunk := os.read(self._reader, _CHUNK)):
                raise OSError("a child process died")
            self._unread += chunk
        content = self._unread[:count]
        del self._unread[:count]
        return content


def wait(pid: int, seconds: float) -> int | None:
    """A child's wait status. One that is late is killed, and gives None. CHLD must be blocked."""
    deadline = time.monotonic() + seconds
    while (remaining := deadline - time.monotonic()) > 0:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return status
        signal.sigtimedwait([signal.SIGCHLD], remaining)
    signals.send_to_child(pid, signal.SIGKILL)
    return None


def has_input(descriptor: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(max(0.0, seconds) * 1000))


def signal_on_input(descriptor: int) -> None:
    """Input raises IO, so that one `sigwaitinfo`, which names senders, can wait for all."""
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_ASYNC)


def open_standard_streams() -> None:
    """Some hooks start with 0, 1 or 2 closed; a file that we open must not take their place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def isolate(keep: Collection[int], lifetime: int) -> None:
    """A child that hangs must hold nobody's pipe or lock, nor hang for ever."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in {0, 1, 2}.difference(keep):
        os.dup2(null, descriptor)
    for descriptor in set(proc.own_descriptors()).difference(keep, (0, 1, 2)):
        with suppress(OSError):
            os.close(descriptor)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(lifetime)


def rename(name: str) -> None:
    """The name that `ps -e` gives this process."""
    with suppress(OSError), open("/proc/self/comm", "w") as file:
        file.write(name)


def retitle(title: str) -> None:
    """For a hook that stays with a job, which the common `pkill -f python` would end."""
    with suppress(OSError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        start, end = map(int, proc.read_file("/proc/self/stat").rpartition(b") ")[2].split()[45:47])
        memory.seek(start)
        memory.write(title.encode()[: end - start - 1].ljust(end - start, b"\0"))


def _report(error: Exception) -> None:
    """In the child, which has the traceback."""
    import syslog
    import traceback

    global log_fault
    write, log_fault = log_fault, None  # the log has children too, and theirs go to syslog
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    if write:
        write(text)
    else:
        syslog.openlog("jobreaper", 0, syslog.LOG_DAEMON)
        syslog.syslog(syslog.LOG_ERR, f"internal_error: {text!a}")


def _send(writer: int, message: tuple[str, Any]) -> None:
    body = marshal.dumps(message)
    unsent = len(body).to_bytes(_LENGTH_BYTES, "big") + body
    while unsent:
        unsent = unsent[os.write(writer, unsent) :]
