"""Append events to a job's record. A full or hung disk loses events, and holds up nothing."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import children
from jobreaper.light_typing import Any
from jobreaper.model import Event, Job
from jobreaper.spool import append


class RecordWriter:
    def __init__(self, spool: str, job: Job, patience: float = 0.5) -> None:
        self.events: list[Event] = []
        self.fault = ""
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
            children.within(self._patience, lambda: self._append(batch), finish=True)
        except TimeoutError:
            self._patience = 0.0  # the writers go on by themselves
            self.is_late = True
        except OSError as error:
            self.fault = str(error)

    def write_now(self) -> None:
        """As `flush`, for a caller that is itself a child under a deadline. Raises OSError.

        The record stays open until that child exits.
        """
        batch, self._flushed = self.events[self._flushed :], len(self.events)
        self._append(batch)

    def _header(self) -> Event:
        job = {name: getattr(self._job, name) for name in append.JOB_FIELDS}
        return append.stamped("record", format=append.FORMAT, job=job)

    def _append(self, batch: list[Event]) -> None:
        shared = os.geteuid() == 0
        name = append.record_name(self._job)
        path = f"{self._spool}/{name}"
        files.make_folders(self._spool, 0o755 if shared else 0o700)
        if shared and (weak := files.writable_by_others(self._spool)):
            raise OSError(f"spool refused, as others than root can write to {weak}")
        files.make_folders(os.path.dirname(path))
        record = os.open(path, append.APPEND_FLAGS | os.O_CREAT, 0o600)
        is_new = os.fstat(record).st_size == 0
        if is_new:
            if self.lost_start and all(event["event"] != "start" for event in self.events):
                batch = [append.of_part(self.lost_start(), self._job.part), *batch]
            batch = [self._header(), *batch]
            if shared:
                _let_read(record, self._job.uid)
        append.write_events(record, batch)
        if is_new:
            index = os.open(append.index_path(self._spool), append.APPEND_FLAGS | os.O_CREAT, 0o644)
            os.fchmod(index, 0o644)
            append.write_lines(index, [f"{self._job.uid} {name}"])


def _let_read(descriptor: int, uid: int) -> None:
    """By an ACL: were the file hers, she could write to it. With no ACLs it is root's alone."""
    nobody = 0xFFFFFFFF
    owner, user, group, mask, other = 0x01, 0x02, 0x04, 0x10, 0x20
    entries = [(owner, 6, nobody), (user, 4, uid), (group, 0, nobody), (mask, 4, nobody)]
    entries.append((other, 0, nobody))
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    with suppress(OSError):
        os.setxattr(descriptor, "system.posix_acl_access", acl)
