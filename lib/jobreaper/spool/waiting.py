"""Events that the spool has refused wait here, one file for each write, until it takes them.

A file is a JSON object: `format`, and the fields of `Batch`. The first folder outlasts a reboot.
The second is for a node on which the first shares the spool's disk.
"""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Event, digest

MAX_BYTES = 16 << 20  # in each folder
_LASTING_FOLDER = "/var/lib/jobreaper/waiting-events"
_RUN_FOLDER = "/run/jobreaper/waiting-events"
_FORMAT = 1
_PAGE_BYTES = 4096


class Batch(NamedTuple):
    path: str  # the record's
    events: list[Event]
    header: Event | None = None  # its first line, should it be new
    late_start: Event | None = None  # should it have no start for this part


def keep(batch: Batch) -> None:
    """Raises OSError if neither folder has room."""
    content = json.dumps({"format": _FORMAT, **batch._asdict()}).encode()
    name = f"{_prefix(batch.path)}{proc.uptime():015.4f}-{os.urandom(4).hex()}"
    try:
        _put(_LASTING_FOLDER, name, content)
    except OSError:
        _put(_RUN_FOLDER, name, content)


def _put(folder: str, name: str, content: bytes) -> None:
    files.make_folders(os.path.dirname(folder))
    files.make_folders(folder, 0o700)
    if weak := files.writable_by_others(folder):
        raise OSError(f"{folder} refused, as others than root can write to {weak}")
    sizes = [len(content)]
    for other in files.names_in(folder):
        with suppress(FileNotFoundError):
            sizes.append(os.path.getsize(f"{folder}/{other}"))
    if sum(size + -size % _PAGE_BYTES for size in sizes) > MAX_BYTES:
        raise OSError(f"{folder} has reached its limit of {MAX_BYTES >> 20} MiB")
    files.replace(f"{folder}/{name}", content, 0o600)


def notes(record: str = "") -> list[str]:
    """The paths of the files that wait, each record's oldest first.

    A file names the path that root will write to, so none is taken from where others could put it.
    """
    prefix = _prefix(record) if record else ""
    folders = (each for each in _folders() if not files.writable_by_others(each))
    found = [
        f"{f}/{name}" for f in folders for name in files.names_in(f) if name.startswith(prefix)
    ]
    return sorted(found, key=os.path.basename)


def records_in(folder: str, since: float) -> set[str]:
    """The names of those in a job's folder for which an event of that time, or later, waits."""
    names = set()
    for note in notes() if os.geteuid() == 0 else ():
        if os.path.basename(note).startswith(_of_folder(folder)):
            with suppress(OSError, Failure):
                batch = _parse(files.read_plain(note, MAX_BYTES), note)
                if any(event.get("time", 0) >= since for event in batch.events):
                    names.add(os.path.basename(batch.path))
    return names


def was_used_since(moment: float) -> bool:
    """If so, the spool may lack what a hook has written since."""
    return any(files.names_in(each) or os.stat(each).st_mtime >= moment for each in _folders())


def _folders() -> list[str]:
    return list(filter(os.path.isdir, (_LASTING_FOLDER, _RUN_FOLDER)))


@contextmanager
def taken(note: str) -> Iterator[Batch | None]:
    """The file is removed unless the block raises. None if another process has written it."""
    try:
        descriptor = os.open(note, os.O_RDONLY)
    except FileNotFoundError:
        yield None
        return
    with open(descriptor, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield _parse(file.read(MAX_BYTES), note) if os.path.exists(note) else None
        files.remove(note)


def _parse(content: bytes, note: str) -> Batch:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads(content)
        batch = Batch(*(stored[field] for field in Batch._fields))
        events = [*batch.events, *filter(None, (batch.header, batch.late_start))]
        is_whole = isinstance(batch.path, str) and all(each["event"] for each in events)
        if stored["format"] == _FORMAT and is_whole:
            return batch
    raise Failure(f"{note} is damaged, or needs a later jobreaper: upgrade, or remove it")


def _prefix(record: str) -> str:
    return f"{_of_folder(os.path.dirname(record))}{digest(record):016x}-"


def _of_folder(folder: str) -> str:
    return f"{digest(folder):016x}-"
