"""Copies of records in their owner's home, which she can read on any host.

Many nodes write here at once, over NFS. So each copy is a file that only its own node replaces,
and there is no index and no lock. Only the owner's rights are used here: root never reads a copy.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from jobreaper import files
from jobreaper.model import Event, file_name
from jobreaper.spool import append, reading
from jobreaper.spool.record import Record

MAX_COPY_BYTES = 256 << 10
# These two bound each folder. So the many nodes of one job push out no other job's cause.
MAX_COPIES = 200
MAX_FOLDER_BYTES = 10 << 20
_OF_FIRST_NODES = "copies/first-node"
_OF_OTHER_NODES = "copies/other-nodes"

_NAME_FIELDS = ("id", "task", "scheduler", "attempt", "node")
# A copy, or the draft that a writer left when it was killed.
_OURS = re.compile(rf"\.?[\w%.-]+_[\w%.-]*(_[\w%.-]*){{3}}\{append.SUFFIX}(\.\d+)?", re.ASCII)
# What a copy that is too large loses, the last first.
_BY_WORTH = ("received", "witnessed", "signal", "shared", "temporary", "leftover")
_REPLACED_BY_LATER = ("use", "snapshot")
_ROOM_FOR_NOTE = 300


def write(home_spool: str, record: Record) -> None:
    folder = f"{home_spool}/{_OF_FIRST_NODES if record.is_of_first_node else _OF_OTHER_NODES}"
    name = "_".join(file_name(record.job[field]) for field in _NAME_FIELDS) + append.SUFFIX
    for each in (home_spool, os.path.dirname(folder), folder):  # never a home that is not mounted
        with suppress(FileExistsError):
            os.mkdir(each, 0o700)
    files.replace(f"{folder}/{name}", _within_bound(record), 0o600)


def remove_oldest(home_spool: str) -> None:
    for folder in _folders(home_spool):
        total = 0
        for count, (path, size) in enumerate(newest_first(folder, _OURS.fullmatch), 1):
            total += size
            if count > MAX_COPIES or total > MAX_FOLDER_BYTES:
                with suppress(OSError):  # another node was faster
                    os.unlink(path)


def newest_first(folder: str, is_wanted: Callable[[str], object]) -> list[tuple[str, int]]:
    """The paths and sizes of files that other nodes may be removing meanwhile."""
    found = []
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in (each for each in entries if is_wanted(each.name)):
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                found.append((status.st_mtime, entry.path, status.st_size))
    return [(path, size) for _, path, size in sorted(found, reverse=True)]


def of_jobs(labels: Collection[str], complain: reading.Complain) -> list[Record]:
    """The caller's own. Root has none."""
    if others := {label.strip() for label in labels if reading.is_other_label(label)}:
        copies = every(complain)  # only one of a task's nodes may have learnt that label
        ids = {each.job["id"] for each in copies if each.summary()["job"] in others}
        return [each for each in copies if each.job["id"] in ids]
    wanted = set(map(reading.split_label, labels))
    return [
        each
        for each in _read(tuple(f"{file_name(job_id)}_" for job_id, _ in wanted), complain)
        if wanted
        & {(each.job["id"], task) for task in (None, each.job["task"] or _sole_task(each))}
    ]


def every(complain: reading.Complain) -> list[Record]:
    return list(_read(("",), complain))


def _sole_task(record: Record) -> str:
    """Grid Engine calls a job that is no array `ID.1` as well."""
    return "1" if record.job["scheduler"] == "sge" else ""


def _read(prefixes: tuple[str, ...], complain: reading.Complain) -> Iterator[Record]:
    me = os.geteuid()
    for folder in _folders(append.home_spool()) if me != 0 else ():
        try:
            names = filter(_OURS.fullmatch, files.names_in(folder))
        except OSError as error:
            complain(str(error))
            continue
        paths = (f"{folder}/{name}" for name in names if name.startswith(prefixes))
        yield from (each for each in reading.read_all(paths, complain) if each.job["uid"] == me)


def _folders(home_spool: str) -> list[str]:
    return [f"{home_spool}/{name}" for name in (_OF_FIRST_NODES, _OF_OTHER_NODES)]


def _within_bound(record: Record) -> bytes:
    """Whole events, and a note if any had to be left out."""

    def beside(event: Event, kind: str, **fields: object) -> Event:
        return {"event": kind, "time": event["time"], "uptime": event["uptime"], **fields}

    def rank(position: int) -> int:
        kind = record.events[position]["event"]
        if kind in _REPLACED_BY_LATER:
            return len(_BY_WORTH) + len(record.events) - position
        return _BY_WORTH.index(kind) if kind in _BY_WORTH else -1 - (kind in ("end", "answer"))

    header = _line(beside(record.events[0], "record", format=append.FORMAT, job=record.job))
    lines = list(map(_line, record.events))
    room, kept = MAX_COPY_BYTES - _ROOM_FOR_NOTE - len(header), []
    for position in sorted(range(len(lines)), key=rank):
        if len(lines[position]) <= room:
            room -= len(lines[position])
            kept.append(position)
    content = header + b"".join(lines[position] for position in sorted(kept))
    if omitted := len(lines) - len(kept):
        reason = f"This copy omits {omitted} events, for its size. The node's record has them."
        content += _line(beside(record.events[-1], "unchecked", reason=reason))
    return content


def _line(event: Event) -> bytes:
    return json.dumps(event, separators=(",", ":")).encode() + b"\n"
