"""Command lines and environments. They lie in the process's memory, so a read can block for ever.

Each reader returns what it got in time; a process that is missing could not be read.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from jobreaper.kernel import children, ipc, proc
from jobreaper.light_typing import Generic, TypeVar
from jobreaper.model import PATH_NOTE, Process, ProcessId

Value = TypeVar("Value")

MAX_COMMAND_BYTES = 400
_MOST_BYTES = 65536
_BATCH = 200
_PATIENCE_EACH = 0.25
_PATIENCE_IN_ALL = 1.0


def commands(processes: Iterable[Process]) -> dict[ProcessId, str]:
    return _read_each(processes, _command)


class _Ahead(Generic[Value]):
    """Reads in a child from now on, in batches, while the caller does other work."""

    def __init__(self, read: Callable[[int], Value], pids: Sequence[int]) -> None:
        def batches() -> Iterator[dict[int, Value]]:
            for start in range(0, len(pids), _BATCH):
                values = ((pid, _attempt(read, pid)) for pid in pids[start : start + _BATCH])
                yield {pid: value for pid, value in values if value is not None}

        self._read = read
        self._began = proc.now_ticks()
        self._batches: Iterable[dict[int, Value]] = ()
        with suppress(OSError):  # as at the caller's limit of processes
            reader = children.Background(batches, _PATIENCE_IN_ALL)
            reader.run_ahead()
            self._batches = reader.results(_PATIENCE_EACH)

    def of(self, processes: Sequence[Process]) -> dict[ProcessId, Value]:
        """Those that are younger, or that lie behind one that blocked, are read one by one."""
        by_pid: dict[int, Value] = {}
        with suppress(OSError):
            for batch in self._batches:
                by_pid.update(batch)
        found, missed = {}, []
        for process in processes:
            if process.pid in by_pid and process.start < self._began:
                found[process.id] = by_pid[process.pid]
            else:
                missed.append(process)
        found.update(_read_each(missed, self._read))
        return found


class CommandsAhead(_Ahead[str]):
    def __init__(self, pids: Sequence[int]) -> None:
        super().__init__(_command, pids)


def _command(pid: int) -> str:
    descriptor = os.open(f"/proc/{pid}/cmdline", os.O_RDONLY)
    try:
        content = os.read(descriptor, MAX_COMMAND_BYTES + 1)
    finally:
        os.close(descriptor)
    content = content or _by_another_thread(pid, "cmdline")
    words = content[:MAX_COMMAND_BYTES].rstrip(b"\0").replace(b"\0", b" ")
    return words.decode(proc.ENCODING, "surrogateescape") + "..." * (
        len(content) > MAX_COMMAND_BYTES
    )


def _by_another_thread(pid: int, name: str) -> bytes:
    """A main thread that has exited has no memory, although its process lives on."""
    with suppress(FileNotFoundError, PermissionError, ProcessLookupError):
        for thread in proc.threads(pid):
            if thread != pid:
                return proc.read_file(f"/proc/{pid}/task/{thread}/{name}")
    return b""


def environments(
    processes: Iterable[Process], variables: Collection[str]
) -> dict[ProcessId, dict[str, str]]:
    """Only these variables of each."""
    return _read_each(listed, _reader_of(variables)) if (listed := list(processes)) else {}


class EnvironmentsAhead(_Ahead[dict[str, str]]):
    def __init__(self, pids: Sequence[int], variables: Collection[str]) -> None:
        super().__init__(_reader_of(variables), pids)


def _reader_of(variables: Collection[str]) -> Callable[[int], dict[str, str]]:
    # A search is several times faster than splitting each environment into its entries.
    entry = re.compile(rf"\0({'|'.join(map(re.escape, variables))})=([^\0]*)")

    def read(pid: int) -> dict[str, str]:
        try:
            content = proc.read_file(f"/proc/{pid}/environ")
        except (PermissionError, ProcessLookupError):  # not ours to see, or it has no memory
            content = b""
        content = content or _by_another_thread(pid, "environ")
        return dict(entry.findall("\0" + content.decode(proc.ENCODING, "surrogateescape")))

    return read


def shared(processes: Iterable[Process]) -> dict[ProcessId, list[str]]:
    """What each holds: `shm ID`, `file INODE` for a file directly in /dev/shm, and `path PATH` for
    all that it has open, mapped, bound or entered there, in /tmp or in /var/tmp.
    """
    sockets = cache(ipc.bound_sockets)

    def read(pid: int) -> list[str]:
        held, paths = set(), {proc.working_folder(pid)}
        with open(f"/proc/{pid}/maps", "rb") as maps:
            for row in (os.fsdecode(line).split(None, 5) for line in maps if b" /" in line):
                paths.add(path := row[5].removesuffix("\n"))
                if path.startswith(("/SYSV", f"{ipc.FILES}/")):
                    held.add(f"{'shm' if path.startswith('/SYSV') else 'file'} {row[4]}")
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                path = os.readlink(link := f"/proc/{pid}/fd/{name}")
                paths.add(sockets().get(path, "") if path.startswith("socket:") else path)
                if os.path.dirname(path) == ipc.FILES:
                    held.add(f"file {os.stat(link).st_ino}")
        common = tuple(f"{each}/" for each in ipc.common_folders())
        return [*held, *(PATH_NOTE + each for each in paths if each.startswith(common))]

    return _read_each(processes, read)


def _attempt(read: Callable[[int], Value], pid: int) -> Value | None:
    try:
        return read(pid)
    except OSError:
        return None


def _read_each(
    processes: Iterable[Process], read: Callable[[int], Value]
) -> dict[ProcessId, Value]:
    waiting = sorted(processes, key=lambda process: process.state == "D")  # likely blockers last
    values: dict[ProcessId, Value] = {}
    deadline = time.monotonic() + _PATIENCE_IN_ALL
    while waiting and time.monotonic() < deadline:
        answered = 0
        with suppress(OSError):
            reading = partial(map, partial(_attempt, read), [process.pid for process in waiting])
            for value in children.stream(_PATIENCE_EACH, reading):
                if value is not None:
                    values[waiting[answered].id] = value
                answered += 1
        waiting = waiting[answered + 1 :]  # a new reader goes on behind the one that blocked
    return values


def arguments(pid: int) -> list[str]:
    """May block for ever."""
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        return os.fsdecode(file.read(_MOST_BYTES)).removesuffix("\0").split("\0")


def descriptors(pid: int) -> dict[int, str]:
    """What each is open on. The files are not touched. Raises OSError where we may not look."""
    paths = {}
    for name in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            paths[int(name)] = os.readlink(f"/proc/{pid}/fd/{name}").removesuffix(" (deleted)")
    return paths


def all_arguments(processes: Iterable[Process]) -> dict[ProcessId, list[str]]:
    """`commands` gives only their beginning."""
    return _read_each(processes, arguments)


def open_paths(pid: int) -> set[str]:
    return set(descriptors(pid).values())


def group(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as file:
        return int(file.read().partition(b"\nGid:")[2].split()[0])


def own_libraries() -> list[str]:
    """The shared libraries that this process has loaded."""
    mapped = (line.partition(b" /")[2] for line in proc.read_file("/proc/self/maps").splitlines())
    return [os.fsdecode(b"/" + path) for path in mapped if b".so" in path]
