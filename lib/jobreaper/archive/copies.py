"""Which copies are of one record, and what they add up to.

A file's name does not tell: a node whose spool was wiped may use it again.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.spool import append, record


class Copy(NamedTuple):
    """A record's whole file."""

    path: str
    content: bytes
    state: str = ""  # as its own node sees it


class Header(NamedTuple):
    line: bytes
    format: int
    key: str  # stands for the attempt of the job, on that node and in that boot


def unpacked(row: Any) -> Copy:
    """From the archive's columns `path`, `content` and `state`."""
    try:
        return Copy(row.path, zlib.decompress(row.content), row.state)
    except zlib.error:
        raise Failure(f"the archive's copy of {row.path} is damaged; restore a backup") from None


def header_of(copy: Copy) -> Header | None:
    for line in copy.content.split(b"\n"):
        with suppress(ValueError, RecursionError):
            if record.is_event(event := json.loads(line)) and event["event"] == "record":
                return Header(line, event["format"], _key(event["job"]))
    return None


def _key(job: dict[str, Any]) -> str:
    fields = json.dumps([job[field] for field in append.JOB_FIELDS])
    return hashlib.sha256(fields.encode()).hexdigest()[:32]


def number_among(held: dict[int, Copy], header: Header) -> int | None:
    """Which of the records with that key a copy belongs to.

    If the spool is wiped while a job runs, its hooks begin a new file, which continues the old.
    """
    same = (number for number, each in held.items() if header.line in each.content)
    unfinished = (number for number, each in held.items() if each.state == record.RUNNING)
    return next(same, next(unfinished, None))


def merged(old: Copy, new: Copy) -> Copy:
    """Every line of both. Copies may come in any order, and an older one changes nothing."""
    if new.content == old.content:
        return old._replace(state=new.state) if new.state and old.state == record.RUNNING else old
    if new.content.startswith(old.content):
        return new._replace(path=old.path)
    if old.content.startswith(new.content):
        return old
    # The node has lost the file, or its end in a crash, and has then written on.
    known = set(old.content.split(b"\n"))
    if not (added := [line + b"\n" for line in new.content.split(b"\n") if line not in known]):
        return old
    content = b"".join([old.content.removesuffix(b"\n"), b"\n", *added])
    # The node's word on the state is of its own file, which lacks the lines that it lost.
    return Copy(old.path, content)
