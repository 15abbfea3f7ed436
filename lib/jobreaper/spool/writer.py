"""Append events to a job's record. A full or hung disk holds up nothing."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.kernel import children
from jobreaper.light_typing import Any
from jobreaper.model import Event, Job
from jobreaper.spool import append

_MOST_READ_BYTES = 32 << 20


class RecordWriter:
    def __init__(self, spool: str, job: Job, patience: float = 0.5) -> None:
        self.events: list[Event] = []
        self.fault = ""
        self.has_lost = False  # some events could not even wait for the spool
        self.is_late = False  # the spool is slow, and may not have the events yet
        self.lost_start: Callable[[], Event] | None = None  # for a record that has yet to begin
        self._spool = spool
        self._job = job
        self._flushed = 0
        self._patience = patience

    def add(self, kind: str, **fields: Any) -> None:
        self.add_stamped([append.stamped(kind, **fields)])

    def add_stamped(self, events: Iterable[Event]) -> None:
        self.events += (append.of_part(event, self._job.part) for event in events)

    def flush(self) -> None:
        batch, self._flushed = self.events[self._flushed :], len(self.events)
        if not batch:
            return
        try:
            fault, has_lost = children.within(
                self._patience, lambda: self._append_or_keep(batch), finish=True
            )
        except TimeoutError:
            self._patience = 0.0  # the writers go on by themselves
            self.is_late = True
            return
        except OSError as error:  # the child could not start, or has died
            fault, has_lost = str(error), not self._keep_in_child(batch)
        self.fault = fault or self.fault
        self.has_lost |= has_lost

    def write_now(self) -> None:
        """As `flush`, for a caller that is itself a child under a deadline. Raises OSError.

        The record stays open until that child exits.
        """
        batch, self._flushed = self.events[self._flushed :], len(self.events)
        fault, has_lost = self._append_or_keep(batch)
        if has_lost:
            raise OSError(fault)

    def _header(self) -> Event:
        job = {name: getattr(self._job, name) for name in append.JOB_FIELDS}
        return append.stamped("record", format=append.FORMAT, job=job)

    def _append_or_keep(self, events: list[Event]) -> tuple[str, bool]:
        """Gives the spool's fault, and whether the events are lost.

        One child does both, as nobody may be waiting for it by the time that the spool refuses.
        """
        try:
            self._append(events)
        except OSError as error:
            return f"{type(error).__name__}: {error}", not self._keep(events)
        return "", False

    def _keep(self, events: list[Event]) -> bool:
        """Whether they now wait for the spool."""
        from jobreaper.spool import waiting

        if os.geteuid() != 0:
            return False
        late_start = self._late_start() if self._may_lack_start() else None
        try:
            waiting.keep(waiting.Batch(self._path(), events, self._header(), late_start))
        except OSError:
            return False
        return True

    def _keep_in_child(self, events: list[Event]) -> bool:
        try:
            return children.within(self._patience, lambda: self._keep(events), finish=True)
        except OSError as error:
            return isinstance(error, TimeoutError)  # it goes on by itself

    def _path(self) -> str:
        return f"{self._spool}/{append.record_name(self._job)}"

    def _may_lack_start(self) -> bool:
        return self.lost_start is not None and all(e["event"] != "start" for e in self.events)

    def _late_start(self) -> Event | None:
        return append.of_part(self.lost_start(), self._job.part) if self.lost_start else None

    def _append(self, events: list[Event]) -> None:
        path = self._path()
        if self._may_lack_start() and not _has_start(path, self._job.part):
            from jobreaper.spool import waiting

            for note in waiting.notes(path) if os.geteuid() == 0 else ():
                with suppress(Failure):  # `sweep` tells of a damaged one
                    write_waiting(note)
            if not _has_start(path, self._job.part):
                events = [*filter(None, [self._late_start()]), *events]
        _append(path, self._header(), events)


def write_waiting(note: str) -> str:
    """Gives the record's path, if it has grown. Raises OSError, and then the events wait on."""
    from jobreaper.spool import waiting

    with waiting.taken(note) as batch:
        if not batch:
            return ""
        path, events, header, late_start = batch
        if late_start and not _has_start(path, late_start.get("part", "")):
            events = [late_start, *events]
        # A writer that was killed may have got as far as to write them.
        there = set(_lines_of(path))
        events = [e for e, line in zip(events, append.as_lines(events)) if line not in there]
        if events and (header or there):
            _append(path, header, events)
            os.utime(os.path.dirname(os.path.dirname(path)))  # so that `collect` looks at it
            return path
        if events and waiting.notes(path)[0] != note:
            raise OSError("the record has yet to begin")
    return ""


def _lines_of(path: str) -> list[str]:
    try:
        return os.fsdecode(files.read_plain(path, _MOST_READ_BYTES)).split("\n")[:-1]
    except FileNotFoundError:
        return []


def _has_start(path: str, part: str) -> bool:
    import json

    for line in (each for each in _lines_of(path) if each.startswith('{"event":"start"')):
        with suppress(ValueError, RecursionError):
            if json.loads(line).get("part", "") == part:
                return True
    return False


def _append(path: str, header: Event | None, events: list[Event]) -> None:
    """The record stays open until the calling child exits."""
    shared = os.geteuid() == 0
    spool = path.rsplit("/", 3)[0]
    files.make_folders(spool, 0o755 if shared else 0o700)
    if shared and (weak := files.writable_by_others(spool)):
        raise OSError(f"spool refused, as others than root can write to {weak}")
    files.make_folders(os.path.dirname(path))
    record = os.open(path, append.APPEND_FLAGS | os.O_CREAT, 0o600)
    if os.fstat(record).st_size or not header:
        append.write_events(record, events)
        return
    if shared:
        _let_read(record, header["job"]["uid"])
    append.write_events(record, [header, *events])
    append.add_to_index(spool, [f"{header['job']['uid']} {path.removeprefix(f'{spool}/')}"])


def _let_read(descriptor: int, uid: int) -> None:
    """By an ACL: were the file hers, she could write to it. With no ACLs it is root's alone."""
    nobody = 0xFFFFFFFF
    owner, user, group, mask, other = 0x01, 0x02, 0x04, 0x10, 0x20
    entries = [(owner, 6, nobody), (user, 4, uid), (group, 0, nobody), (mask, 4, nobody)]
    entries.append((other, 0, nobody))
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    with suppress(OSError):
        os.setxattr(descriptor, "system.posix_acl_access", acl)
