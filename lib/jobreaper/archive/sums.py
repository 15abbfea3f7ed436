"""The sums of spool/sums.py, in SQL. Each query reads only its period, by the indexes on time."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import date, datetime, time, timedelta

from sqlalchemy import Integer, case, cast, func, select
from sqlalchemy.engine import Connection

from jobreaper.archive.database import Database
from jobreaper.archive.schema import jobs, leftovers
from jobreaper.light_typing import Any
from jobreaper.spool import sums
from jobreaper.spool.sums import Grouping, Selection, Sums


def of_archive(db: Database, selection: Selection, groupings: Collection[Grouping]) -> Sums:
    found = {}
    with db.reading() as connection:
        day = _day(connection, selection)
        for grouping in groupings:
            width = len(grouping.by)
            rows = connection.execute(query(grouping, selection, day))
            # With no GROUP BY, SQL gives a row even of nothing.
            found[grouping] = {
                tuple(row[:width]): tuple(row[width:]) for row in rows if width or row[0]
            }
    return found


def query(grouping: Grouping, selection: Selection, day: Any) -> Any:
    values: list[Any]
    if grouping.of == sums.RECORDS:
        fields = _records(selection, day).c
        not_all_seen = case((~fields.all_seen, 1))
        values = [func.count(), func.count(fields.cause), func.count(not_all_seen)]
    elif grouping.of == sums.JOBS_THAT_LEFT:
        left = _left(grouping, selection, day).c
        names = (*grouping.by, "scheduler", "id", "task", "uid")
        each_once = select(*(left[name] for name in dict.fromkeys(names))).distinct()
        source = each_once.where(left.scheduler != sums.NO_JOB).subquery()
        fields, values = source.c, [func.count(source.c.id)]
    else:
        fields = _left(grouping, selection, day).c
        values = [func.sum(fields[name]) for name in sums.LEFT_AMOUNTS]
    keys = [fields[name] for name in grouping.by]
    summed = select(*keys, *values).group_by(*keys)
    if grouping.most_cpu:
        cpu = func.sum(fields.cpu_seconds)
        return summed.having(cpu > 0).order_by(cpu.desc(), *keys).limit(grouping.most_cpu)
    return summed


def _records(selection: Selection, day: Any) -> Any:
    chosen = select(jobs, day.label("day")).where(*_during(jobs.c.time, selection))
    return _of_owner(chosen, selection).subquery()


def _left(grouping: Grouping, selection: Selection, day: Any) -> Any:
    """Each row of what was left, with the fields of its job."""
    fields = {column.name: column for column in (*jobs.c, *leftovers.c)}
    fields.update(day=day, measured=leftovers.c.cpu_seconds.is_not(None))
    source = leftovers.join(jobs, jobs.c.record == leftovers.c.record)
    if inherited := set(sums.OF_FIRST_NODE).intersection(grouping.by):
        first = jobs.alias("first_node")
        wanted = case((~jobs.c.counts_as_job, _record_of_first_node(selection)))
        source = source.outerjoin(first, first.c.record == wanted)
        fields.update({name: func.coalesce(first.c[name], jobs.c[name]) for name in inherited})
    chosen = select(*(field.label(name) for name, field in fields.items())).select_from(source)
    # The second bound keeps PostgreSQL from reading all jobs for the join.
    chosen = chosen.where(*_during(leftovers.c.time, selection), *_during(jobs.c.time, selection))
    return _of_owner(chosen, selection).subquery()


def _record_of_first_node(selection: Selection) -> Any:
    """Of the latest attempt that had begun by then. "+ 0" leaves only the index on `id`."""
    other = jobs.alias("other")
    is_same_job = [other.c[name] == jobs.c[name] for name in ("id", "scheduler", "task")]
    return (
        select(other.c.record)
        .where(*is_same_job, other.c.uid + 0 == jobs.c.uid, other.c.counts_as_job)
        .where(other.c.started + 0 <= jobs.c.time, *_during(other.c.time + 0, selection))
        .order_by((other.c.started + 0).desc())
        .limit(1)
        .correlate(jobs)
        .scalar_subquery()
    )


def _during(moment: Any, selection: Selection) -> tuple[Any, Any]:
    return moment >= selection.since, moment < selection.until


def _of_owner(chosen: Any, selection: Selection) -> Any:
    """The index on `uid` would read her jobs of all time, so "+ 0" rules it out."""
    return chosen if selection.uid is None else chosen.where(jobs.c.uid + 0 == selection.uid)


def _day(connection: Connection, selection: Selection) -> Any:
    """A job's day as `date.toordinal` gives it, in our time zone and not the server's."""
    later_first = reversed(list(_runs_of_equal_days(selection)))
    choices = []
    for first, midnight, seconds in later_first:
        days: Any = (jobs.c.time - midnight) / seconds
        if connection.dialect.name != "sqlite":  # its CAST rounds down, and it may have no FLOOR
            days = func.floor(days)
        choices.append((jobs.c.time >= midnight, cast(days, Integer) + first.toordinal()))
    return case(*choices)


def _runs_of_equal_days(selection: Selection) -> Iterator[tuple[date, float, float]]:
    """The first day of each, its start, and its length, which differs when the clocks change."""
    day, length = date.fromtimestamp(selection.since), 0.0
    while (midnight := _start_of(day)) < selection.until:
        following = day + timedelta(days=1)
        if (seconds := _start_of(following) - midnight) not in (length, 0):
            yield day, midnight, (length := seconds)
        day = following


def _start_of(day: date) -> float:
    return datetime.combine(day, time()).timestamp()
