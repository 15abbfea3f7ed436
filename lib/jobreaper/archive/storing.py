"""Put records into the archive, and expire them. Each step can be killed, or done twice."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from sqlalchemy import Table, func, select
from sqlalchemy.engine import Connection

from jobreaper import files
from jobreaper.archive import copies, schema, versions
from jobreaper.archive.copies import Copy as Copy
from jobreaper.archive.database import Database
from jobreaper.archive.schema import contents, jobs, nodes, wipes
from jobreaper.errors import Failure
from jobreaper.light_typing import Any
from jobreaper.report import text
from jobreaper.spool import append, copied, reading, record

_AT_ONCE = 500  # an older SQLite takes 999 values in one statement
_BYTES_AT_ONCE = 8 << 20
# A record's optional fields are not checked when it is read, and may hold anything.
_ODD_FIELD = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_Rows = dict[Table, list[dict[str, Any]]]


class Stored:
    """How many records were new, had grown, were known already, or were too old to keep."""

    def __init__(self) -> None:
        self.new = self.grown = self.known = self.expired = 0
        self.refused: list[str] = []


class LaterFormat(Failure):
    """Nothing was stored and the cursor has not moved, so an upgrade here finds the records."""


def store(
    db: Database, sent: Iterable[Copy], *, node: str = "", cursor: str = "", left: int = 0
) -> Stored:
    """In one transaction with the node's cursor. A damaged record is refused, and stops nothing.

    The node counts as heard only once it has no records `left`.
    """
    stored = Stored()
    with versions.writing(db) as connection:
        for batch in _batches(sent):
            _store_batch(connection, batch, _oldest_kept(db), stored, has_cursor=bool(node))
        if left:
            problem = f"{text.counted(left, 'record')} still to come"
            _note(connection, {node: {"cursor": cursor, "problem": problem}})
        elif node:
            _note(connection, {node: {"cursor": cursor, "heard": time.time(), "problem": ""}})
    return stored


def load(db: Database, spool: str) -> Stored:
    """A copy of a spool. Its index is not needed."""
    copied.require_spool(spool)
    stored = Stored()
    for batch in _batches(_read_all(os.path.abspath(spool), stored.refused)):
        with versions.writing(db) as connection:
            _store_batch(connection, batch, _oldest_kept(db), stored, has_cursor=False)
    return stored


def note_heard(db: Database, cursors: Mapping[str, str]) -> None:
    fields = {"heard": time.time(), "problem": ""}
    with versions.writing(db) as connection:
        _note(connection, {node: {**fields, "cursor": each} for node, each in cursors.items()})


def note_unreached(db: Database, reasons: Mapping[str, str]) -> None:
    with versions.writing(db) as connection:
        _note(connection, {node: {"problem": reason} for node, reason in reasons.items()})


def note_wipe(db: Database, node: str) -> None:
    """Call it before the new cursor is stored: after that, the node no longer tells."""
    with versions.writing(db) as connection:
        heard = connection.execute(select(nodes.c.heard).where(nodes.c.node == node)).scalar()
        connection.execute(
            wipes.insert(), {"node": node, "since": heard or 0, "until": time.time()}
        )


def forget(db: Database, names: Sequence[str]) -> None:
    """Their records stay. A node that is asked again sends all of its own, and none is doubled."""
    with versions.writing(db) as connection:
        for start in range(0, len(names), _AT_ONCE):
            some = names[start : start + _AT_ONCE]
            connection.execute(nodes.delete().where(nodes.c.node.in_(some)))


def expire(db: Database) -> int:
    """Gives the number of records removed. Other writers get their turns in between."""
    oldest_kept, count = _oldest_kept(db), 0
    old = select(jobs.c.record).where(jobs.c.last_event < oldest_kept)
    while True:
        with versions.writing(db) as connection:
            ids = (
                connection.execute(old.order_by(jobs.c.last_event).limit(_AT_ONCE)).scalars().all()
            )
            if not ids:
                connection.execute(nodes.delete().where(nodes.c.tried < oldest_kept))
                connection.execute(wipes.delete().where(wipes.c.until < oldest_kept))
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


def _batches(sent: Iterable[Copy]) -> Iterator[list[Copy]]:
    batch: list[Copy] = []
    size = 0
    for copy in sent:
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
    headed = []
    for copy in batch:
        if not (header := copies.header_of(copy)):
            stored.refused.append(f"{copy.path}: not a record, or its first line is lost")
        elif has_cursor and header.format > append.FORMAT:
            raise LaterFormat(f"{copy.path}: format {header.format} needs a later jobreaper")
        else:
            headed.append((header, copy))
    held = _held(connection, [header.key for header, _ in headed])
    last_number = highest = connection.execute(select(func.max(jobs.c.record))).scalar() or 0
    changed: dict[int, _Rows] = {}
    for header, copy in headed:
        alike = held[header.key]
        number = copies.number_among(alike, header)
        whole = copy if number is None else copies.merged(alike[number], copy)
        if number is not None and whole == alike[number]:
            stored.known += 1
            continue
        try:
            rows = _rows(number or last_number + 1, header.key, whole)
        except Failure as failure:
            stored.refused.append(str(failure))
            continue
        [job] = rows[jobs]
        if job["last_event"] < oldest_kept:
            stored.expired += 1
            continue
        if number is None:
            number = last_number = last_number + 1
            stored.new += 1
        else:
            stored.grown += 1
        alike[number], changed[number] = whole._replace(state=job["state"]), rows
    _remove(connection, [number for number in changed if number <= highest])
    for table in schema.OF_RECORDS:
        if of_table := [row for rows in changed.values() for row in rows[table]]:
            connection.execute(table.insert(), of_table)


def _held(connection: Connection, keys: list[str]) -> dict[str, dict[int, Copy]]:
    """By key, and then by number."""
    query = select(jobs.c.key, jobs.c.record, jobs.c.state, contents.c.path, contents.c.content)
    query = query.where(contents.c.record == jobs.c.record, jobs.c.key.in_(keys))
    held: dict[str, dict[int, Copy]] = {key: {} for key in keys}
    for row in connection.execute(query):
        held[row.key][row.record] = copies.unpacked(row)
    return held


def _rows(number: int, key: str, copy: Copy) -> _Rows:
    if len(copy.content) > reading.MAX_RECORD_BYTES:
        raise Failure(f"{copy.path}: larger than the limit of {reading.MAX_RECORD_BYTES >> 20} MiB")
    found = record.parse(copy.content, copy.path)._replace(known_state=copy.state)
    try:
        rows = schema.rows_of(found, number, key)
    except _ODD_FIELD as error:
        raise Failure(f"{copy.path}: a field has a value of the wrong kind ({error!r})") from None
    whole = {"record": number, "path": copy.path, "content": zlib.compress(copy.content)}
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
