"""Read records back from the archive, and what it knows of the nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from sqlalchemy import func, or_, select, tuple_

from jobreaper.archive import copies, schema
from jobreaper.archive.database import Database
from jobreaper.archive.schema import contents, jobs
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.spool import causes as known_causes
from jobreaper.spool import reading, record
from jobreaper.spool.record import Record

_PAGE = 100
_RECORDS = select(jobs.c.record, jobs.c.started, jobs.c.state, contents.c.path, contents.c.content)
_RECORDS = _RECORDS.join_from(jobs, contents, contents.c.record == jobs.c.record)


class Node(NamedTuple):
    cursor: str  # the node's name for itself, a space, and its note of how far `collect` has come
    heard: float | None  # when the node last sent all that it had
    tried: float
    problem: str  # why it did not the last time

    @property
    def host(self) -> str:
        """Empty if it has never answered."""
        return self.cursor.partition(" ")[0]

    @property
    def own_cursor(self) -> str:
        return self.cursor.partition(" ")[2]


def nodes(db: Database) -> dict[str, Node]:
    with db.reading() as connection:
        rows = connection.execute(schema.nodes.select())
        return {row.node: Node(row.cursor, row.heard, row.tried, row.problem) for row in rows}


def wipes(db: Database, since: float, until: float) -> list[dict[str, Any]]:
    """Those by which records of that period may be lost."""
    table = schema.wipes
    query = table.select().where(table.c.until >= since, table.c.since < until)
    with db.reading() as connection:
        rows = connection.execute(query.order_by(table.c.node, table.c.until))
        return [{"node": row.node, "since": row.since, "until": row.until} for row in rows]


def of_job(db: Database, label: str, uid: int | None = None) -> list[Record]:
    """Of every node and attempt, oldest first. With `uid`, only those of that owner."""
    if reading.is_other_label(label):
        tasks = select(jobs.c.id).where(jobs.c.label == label.strip()).correlate(None)
        # Only one of the task's nodes may have learnt that label.
        query = _RECORDS.where(jobs.c.id.in_(tasks))
    else:
        job_id, task = reading.split_label(label)
        query = _RECORDS.where(jobs.c.id == job_id)
        if task is not None:
            # Grid Engine calls a job that is no array `ID.1` as well.
            alone = [(jobs.c.task == "") & (jobs.c.scheduler == "sge")] * (task == "1")
            query = query.where(or_(jobs.c.task == task, *alone))
    with db.reading() as connection:
        rows = sorted(connection.execute(query), key=lambda row: (row.started, row.record))
    return [each for each in map(_record, rows) if uid in (None, each.job["uid"])]


def newest(
    db: Database,
    *,
    uid: int | None = None,
    user: str | None = None,
    since: float | None = None,
    on: Sequence[str] = (),
    causes: Sequence[str] | None = None,
    leftovers: bool = False,
) -> Iterator[Record]:
    """Newest first, read only as far as the caller goes. `user` is a name or a uid.

    `on`, `causes` and `leftovers` only narrow the search: the caller must still apply them.
    """
    query = _RECORDS.order_by(jobs.c.started.desc(), jobs.c.record.desc()).limit(_PAGE)
    if uid is not None:
        query = query.where(jobs.c.uid == uid)
    if user is not None:
        by_uid = [jobs.c.uid == int(user)] if re.fullmatch("[0-9]{1,10}", user) else []
        query = query.where(or_(jobs.c.user == user, *by_uid))
    if on:
        query = query.where(jobs.c.host.in_(sorted(set(map(schema.host_of, on)))))
    if causes:  # the scheduler may yet explain an end
        query = query.where(jobs.c.cause.in_([*causes, known_causes.UNKNOWN]))
    if leftovers:
        query = query.where(jobs.c.has_processes)
    if since:
        # Without the second bound the last page would search all earlier jobs.
        query = query.where(jobs.c.last_event >= since, jobs.c.started >= _first_start(db, since))
    page = query
    while True:
        # A transaction for each page, as the caller may be waiting for a pager.
        with db.reading() as connection:
            rows = connection.execute(page).all()
        yield from map(_record, rows)
        if len(rows) < _PAGE:
            return
        page = query.where(
            tuple_(jobs.c.started, jobs.c.record) < (rows[-1].started, rows[-1].record)
        )


def _first_start(db: Database, since: float) -> float:
    # "+ 0" keeps the database from walking the index of starts from its beginning.
    query = select(func.min(jobs.c.started + 0)).where(jobs.c.last_event >= since)
    with db.reading() as connection:
        first = connection.execute(query).scalar()
    return since if first is None else float(first)


def _record(row: Any) -> Record:
    copy = copies.unpacked(row)
    return record.parse(copy.content, copy.path)._replace(known_state=copy.state)
