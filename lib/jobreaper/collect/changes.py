"""The file `changes` in a spool: in which order its records were seen to appear or to grow.

A scan compares the size and ctime of every record with this file, and gives the next number to
those that differ. So no clock matters, nor does the index, and hooks have nothing to keep up.

Its first line is JSON: the fields of `_Head`, and `format`. Each other line is a record's number,
its version and its name. A file that is damaged, or of another format, counts as missing.
"""

from __future__ import annotations

import fcntl
import heapq
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobreaper import files
from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple
from jobreaper.spool import append
from jobreaper.state import RUN_FOLDER

_FORMAT = 1
_TRACKED_JOBS = f"{RUN_FOLDER}/jobs"
_NAME = re.compile(rf"jobs/[\w%.-]+/[\w%.-]+{re.escape(append.SUFFIX)}", re.ASCII)
# A scan of a large spool takes a second. It is left out while nothing hints at a change: no job has
# begun or ended, and the records that changed last are as they were.
_WATCHED = 500
_SCAN_AT_LEAST_EVERY = 1800.0
_TOKENS_KEPT = 1000
_MAX_HEAD_BYTES = 1 << 20

Position = tuple[int, str]  # a record's number and name


class _Head(NamedTuple):
    number: int = 0  # of the last scan that found a change
    # One at random for each such scan. A cursor bears one, and is void in a file that lacks it: one
    # that was made anew, or put back from a backup.
    tokens: tuple[str, ...] = ()
    scanned: float = 0.0  # as an uptime
    hints: str = ""
    watched: tuple[tuple[str, str], ...] = ()  # names and versions


class Changes:
    def __init__(self, spool: str) -> None:
        self._spool = spool
        self._path = f"{spool}/changes"
        self._head = _Head()
        self._records: dict[str, str] | None = None  # by name: its number, a space, its version
        with suppress(OSError, ValueError, LookupError, TypeError), open(self._path, "rb") as file:
            fields = json.loads(file.readline(_MAX_HEAD_BYTES))
            if fields.pop("format") == _FORMAT:
                self._head = _Head(**fields)
        self._saved = self._head

    @property
    def number(self) -> int:
        """The last one that is on disk. A later one may yet be given to other records."""
        return self._saved.number

    @property
    def tokens(self) -> tuple[str, ...]:
        return self._saved.tokens

    def may_be_outdated(self) -> bool:
        head = self._head
        return (
            len(head.watched) < _WATCHED
            or head.hints != self._hints()
            or not 0 <= proc.uptime() - head.scanned < _SCAN_AT_LEAST_EVERY
            or any(_version(f"{self._spool}/{name}") != version for name, version in head.watched)
        )

    def scan(self, *, save: bool) -> None:
        hints, records = self._hints(), self._read()
        number, tokens = self._head.number, self._head.tokens
        found, has_changed = {}, False
        for name in names_in(self._spool):
            if version := _version(f"{self._spool}/{name}"):
                noted = records.pop(name, "")
                is_same = noted.partition(" ")[2] == version
                found[name] = noted if is_same else f"{number + 1} {version}"
                has_changed |= not is_same
        if has_changed:
            number, tokens = number + 1, (*tokens, os.urandom(6).hex())[-_TOKENS_KEPT:]
        last = heapq.nlargest(_WATCHED, found, key=lambda name: _recency(found[name]))
        watched = tuple((name, found[name].partition(" ")[2]) for name in last)
        self._head, self._records = _Head(number, tokens, proc.uptime(), hints, watched), found
        if save and (has_changed or records or len(watched) == _WATCHED):
            self._save(found)

    def after(self, position: Position) -> list[Position]:
        if position[0] > self._head.number:
            return []
        every = ((int(noted.partition(" ")[0]), name) for name, noted in self._read().items())
        return sorted(each for each in every if each > position)

    def _read(self) -> dict[str, str]:
        if self._records is None:
            self._records = {}
            if self._head.number:
                with open(self._path, "rb") as file:
                    file.readline(_MAX_HEAD_BYTES)
                    texts = (line.decode(errors="replace") for line in files.lines_of(file))
                    lines = (
                        re.fullmatch(r"(\d+ \d+:\d+) (\S+)\n", line, re.ASCII) for line in texts
                    )
                    self._records = {line[2]: line[1] for line in lines if line}
        return self._records

    def _save(self, records: dict[str, str]) -> None:
        content = bytearray(
            json.dumps({"format": _FORMAT, **self._head._asdict()}).encode() + b"\n"
        )
        for name, noted in records.items():
            content += f"{noted} {name}\n".encode()
        with suppress(OSError):  # a full spool is collected all the same
            for draft in os.listdir(self._spool):
                if draft.startswith(".changes."):  # of an agent that was killed
                    files.remove(f"{self._spool}/{draft}")
            files.replace(self._path, bytes(content), 0o600, durable=True)
            self._saved = self._head

    def _hints(self) -> str:
        places = (append.index_path(self._spool), f"{self._spool}/jobs", _TRACKED_JOBS)
        return " ".join([proc.boot_id(), *map(_version, places)])


@contextmanager
def turn(spool: str) -> Iterator[bool]:
    """Two at once would void each other's cursors. False if the spool cannot be written."""
    try:
        lock = os.open(f"{spool}/changes.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError:
        yield False
        return
    with open(lock, "rb"):
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield True


def names_in(spool: str) -> Iterator[str]:
    """Of all its records."""
    for folder in files.names_in(f"{spool}/jobs"):
        with suppress(FileNotFoundError, NotADirectoryError):  # it has just expired
            names = (f"jobs/{folder}/{name}" for name in os.listdir(f"{spool}/jobs/{folder}"))
            yield from filter(_NAME.fullmatch, names)


def _version(path: str) -> str:
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return ""
    return f"{status.st_size}:{status.st_ctime_ns}"


def _recency(noted: str) -> tuple[int, int]:
    return int(noted.partition(" ")[0]), int(noted.partition(":")[2])
