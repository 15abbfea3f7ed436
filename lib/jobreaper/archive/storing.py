"""Put records into the archive, and expire them. Each step can be killed, or done twice."""

from __future__ import annotations

import hashlib
import json
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from sqlalchemy import Table, func, select
from sqlalchemy.engine import Connection

from jobreaper import files
from jobreaper.archive import schema
from jobreaper.archive.database import Database
from jobreaper.archive.schema import contents, jobs, nodes
from jobreaper.errors import Failure, UsageError
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.spool import append, reading, record

_AT_ONCE = 500  # an older SQLite takes 999 values in one statement
_BYTES_AT_ONCE = 8 << 20
# A record's optional fields are not checked when it is read, and may hold anything.
_ODD_FIELD = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Copy(NamedTuple):
    """A record's whole file."""

    path: str
    content: bytes
    state: str = ""  # as its own node sees it


class Stored:
    """How many records were new, had grown, were known already, or were too old to keep."""

    def __init__(self) -> None:
        self.new = self.grown = self.known = self.expired = 0
        self.refused: list[str] = []


class LaterFormat(Failure):
    """Nothing was stored and the cursor has not moved, so an upgrade here finds the records."""


def store(db: Database, copies: Iterable[Copy], *, node: str = "", cursor: str = "") -> Stored:
    """In one transaction with the node's cursor. A damaged record is refused, and stops nothing."""
    stored = Stored()
    with db.writing() as connection:
        for batch in _batches(copies):
            _store_batch(connection, batch, _oldest_kept(db), stored, has_cursor=bool(node))
        if node:
            _note(connection, {node: {"cursor": cursor, "heard": time.time(), "problem": ""}})
    return stored


def load(db: Database, spool: str) -> Stored:
    """A copy of a spool. Its index is not needed."""
    if not os.path.isdir(f"{spool}/jobs"):
        raise UsageError(f"{spool}: not a spool, as it has no folder named jobs")
    stored = Stored()
    for batch in _batches(_read_all(os.path.abspath(spool), stored.refused)):
        with db.writing() as connection:
            _store_batch(connection, batch, _oldest_kept(db), stored, has_cursor=False)
    return stored


def note_heard(db: Database, cursors: Mapping[str, str]) -> None:
    fields = {"heard": time.time(), "problem": ""}
    with db.writing() as connection:
        _note(connection, {node: {**fields, "cursor": each} for node, each in cursors.items()})


def note_unreached(db: Database, reasons: Mapping[str, str]) -> None:
    with db.writing() as connection:
        _note(connection, {node: {"problem": reason} for node, reason in reasons.items()})


def expire(db: Database) -> int:
    """Gives the number of records removed. Other writers get their turns in between."""
    oldest_kept, count = _oldest_kept(db), 0
    old = select(jobs.c.record).where(jobs.c.last_event < oldest_kept)
    while True:
        with db.writing() as connection:
            ids = (
                connection.execute(old.order_by(jobs.c.last_event).limit(_AT_ONCE)).scalars().all()
            )
            if not ids:
                connection.execute(nodes.delete().where(nodes.c.tried < oldest_kept))
                return count
            _remove(connection, ids)
        count += len(ids)


def _oldest_kept(db: Database) -> float:
    return time.time() - db.expire_after


def _read_all(spool: str, refused: list[str]) -> Iterator[Copy]:
    for folder in sorted(os.listdir(f"{spool}/jobs")):
        try:
            names = files.names_in(f"{spool}/jobs/{folder}")
        except OSError as error:
            refused.append(str(error))
            continue
        for path in (f"{spool}/jobs/{folder}/{n}" for n in names if n.endswith(append.SUFFIX)):
            try:
                yield Copy(path, files.read_plain(path, reading.MAX_RECORD_BYTES + 1))
            except OSError as error:
                refused.append(str(error))


def _batches(copies: Iterable[Copy]) -> Iterator[list[Copy]]:
    batch: list[Copy] = []
    size = 0
    for copy in copies:
        batch.append(copy)
        size += len(copy.content)
        if len(batch) == _AT_ONCE or size >= _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _store_batch(
    connection: Connection,
    batch: Sequence[Copy],
    oldest_kept: float,
    stored: Stored,
    *,
    has_cursor: bool,
) -> None:
    by_key = defaultdict(list)
    for copy in batch:
        header = _header(copy.content)
        if has_cursor and header.get("format", 0) > append.FORMAT:
            raise LaterFormat(f"{copy.path}: format {header['format']} needs a later jobreaper")
        by_key[_key(header) if header else copy.path].append(copy)
    held = _held(connection, list(by_key))
    next_id = (connection.execute(select(func.max(jobs.c.record))).scalar() or 0) + 1
    replaced = []
    rows: dict[Table, list[dict[str, Any]]] = defaultdict(list)
    for key, copies in by_key.items():
        old_id, old = held.get(key, (None, None))
        merged = old or copies[0]
        for copy in copies:
            merged = _merged(merged, copy)
        if merged == old:
            stored.known += 1
            continue
        try:
            own_rows = _rows(old_id or next_id, key, merged)
        except Failure as failure:
            stored.refused.append(str(failure))
            continue
        if own_rows[jobs][0]["last_event"] < oldest_kept:
            stored.expired += 1
            continue
        if old_id:
            replaced.append(old_id)
            stored.grown += 1
        else:
            next_id += 1
            stored.new += 1
        for table, each in own_rows.items():
            rows[table] += each
    _remove(connection, replaced)
    for table in filter(rows.get, schema.OF_RECORDS):
        connection.execute(table.insert(), rows[table])


def _header(content: bytes) -> dict[str, Any]:
    for line in content.split(b"\n"):
        with suppress(ValueError, RecursionError):
            if record.is_event(event := json.loads(line)) and event["event"] == "record":
                return dict(event)
    return {}


def _key(header: Mapping[str, Any]) -> str:
    """Not the file's name, which a wiped node may use again: the job, and when the file began."""
    job = [header["job"][field] for field in ("node", "boot_id", "scheduler", "id", "task")]
    facts = [*job, header["job"]["attempt"], header["time"], header["uptime"]]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def _held(connection: Connection, keys: list[str]) -> dict[str, tuple[int, Copy]]:
    query = select(jobs.c.key, jobs.c.record, jobs.c.state, contents.c.path, contents.c.content)
    query = query.where(contents.c.record == jobs.c.record, jobs.c.key.in_(keys))
    return {
        row.key: (row.record, Copy(row.path, zlib.decompress(row.content), row.state))
        for row in connection.execute(query)
    }


def _merged(old: Copy, new: Copy) -> Copy:
    """Every line of both. Copies may come in any order, and an older one changes nothing."""
    if new.content == old.content:
        return old._replace(state=new.state) if new.state and old.state == record.RUNNING else old
    if new.content.startswith(old.content):
        return new._replace(path=old.path)
    if old.content.startswith(new.content):
        return old
    # As where a node has lost the end of the file in a crash, and has then written on.
    known = set(old.content.split(b"\n"))
    if not (added := [line + b"\n" for line in new.content.split(b"\n") if line not in known]):
        return old
    return Copy(old.path, b"".join([old.content.removesuffix(b"\n"), b"\n", *added]), new.state)


def _rows(record_id: int, key: str, copy: Copy) -> dict[Table, list[dict[str, Any]]]:
    if len(copy.content) > reading.MAX_RECORD_BYTES:
        raise Failure(f"{copy.path}: larger than the limit of {reading.MAX_RECORD_BYTES >> 20} MiB")
    found = record.parse(copy.content, copy.path)._replace(known_state=copy.state)
    try:
        rows = schema.rows_of(found, record_id, key)
    except _ODD_FIELD as error:
        raise Failure(f"{copy.path}: a field has a value of the wrong kind ({error!r})") from None
    whole = {"record": record_id, "path": copy.path, "content": zlib.compress(copy.content)}
    return {**rows, contents: [whole]}


def _remove(connection: Connection, ids: Sequence[int]) -> None:
    for table in schema.OF_RECORDS if ids else ():
        connection.execute(table.delete().where(table.c.record.in_(ids)))


def _note(connection: Connection, changes: Mapping[str, Mapping[str, Any]]) -> None:
    """In three statements for each batch, as a site may have thousands of nodes."""
    names = list(changes)
    for start in range(0, len(names), _AT_ONCE):
        chosen = nodes.c.node.in_(some := names[start : start + _AT_ONCE])
        held = connection.execute(nodes.select().where(chosen)).mappings()
        rows = {name: {"node": name, "cursor": "", "heard": None} for name in some}
        rows.update({row["node"]: dict(row) for row in held})
        connection.execute(nodes.delete().where(chosen))
        now = {"tried": time.time()}
        connection.execute(nodes.insert(), [{**rows[n], **changes[n], **now} for n in some])
