"""The tables, and a record's rows in them. Any change here needs a step in versions.py.

Times are seconds since the epoch. SQL users have the views of views.py.
"""

from __future__ import annotations

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table

from jobreaper.archive.columns import Amount, Count, Key, Text, Texts
from jobreaper.light_typing import Any
from jobreaper.spool import rows
from jobreaper.spool.record import Record

TABLES = MetaData()
_ID = BigInteger().with_variant(Integer(), "sqlite")  # only that is SQLite's own number of a row

version = Table("jobreaper_schema", TABLES, Column("version", Integer, nullable=False))

# A row for each record.
jobs = Table(
    "stored_jobs",
    TABLES,
    Column("record", _ID, primary_key=True, autoincrement=False),
    Column("key", Key, nullable=False),  # see copies.Header
    Column("time", Amount, nullable=False),  # of the job's end, or else of the last event
    Column("last_event", Amount, nullable=False),
    Column("host", Text, nullable=False),
    Column("has_processes", Boolean, nullable=False),
    # The fields of rows.JobRow:
    Column("node", Text),
    Column("scheduler", Text),
    Column("id", Key),
    Column("task", Text),
    Column("attempt", Text),
    Column("label", Key),
    Column("name", Text),
    Column("user", Key),
    Column("uid", Count),
    Column("group", Text),
    Column("account", Text),
    Column("queue", Text),
    Column("mode", Text),
    Column("state", Text),
    Column("counts_as_job", Boolean),
    Column("started", Amount),
    Column("ended", Amount),
    Column("exit_status", Count),
    Column("cause", Text),
    Column("sender", Text),
    Column("sender_uid", Count),
    Column("cancelled_by", Text),
    Column("all_seen", Boolean),
    Index("stored_jobs_key", "key"),
    Index("stored_jobs_id", "id"),
    Index("stored_jobs_label", "label"),
    Index("stored_jobs_time", "time"),
    Index("stored_jobs_last_event", "last_event"),
    Index("stored_jobs_started", "started", "record"),
    Index("stored_jobs_uid", "uid", "started", "record"),
    Index("stored_jobs_user", "user", "started", "record"),
)

leftovers = Table(
    "stored_leftovers",
    TABLES,
    Column("record", _ID, nullable=False),
    Column("time", Amount, nullable=False),  # its job's
    # The fields of rows.LeftRow:
    Column("kind", Text),
    Column("program", Text),
    Column("fate", Text),
    Column("owners_word", Boolean),
    Column("number", Count),
    Column("size_bytes", Amount),
    Column("cpu_rate", Amount),
    Column("cpu_seconds", Amount),
    Column("byte_seconds", Amount),
    Column("devices", Texts),
    Index("stored_leftovers_record", "record"),
    Index("stored_leftovers_time", "time"),
)

# Apart from `jobs`, so that sums need not read them.
contents = Table(
    "stored_records",
    TABLES,
    Column("record", _ID, primary_key=True, autoincrement=False),
    Column("path", Text, nullable=False),  # where it was first read
    Column("content", LargeBinary, nullable=False),  # the whole file, packed by zlib
)

nodes = Table(
    "stored_nodes",
    TABLES,
    Column("node", Text, primary_key=True),  # as `collect` calls it
    Column("cursor", Text, nullable=False),
    Column("heard", Amount),
    Column("tried", Amount, nullable=False),
    Column("problem", Text, nullable=False),
)

# What a node recorded between the two times may be lost.
wipes = Table(
    "stored_wipes",
    TABLES,
    Column("node", Text, nullable=False),
    Column("since", Amount, nullable=False),
    Column("until", Amount, nullable=False),
)

OF_RECORDS = (jobs, leftovers, contents)


def host_of(node: str) -> str:
    """Schedulers and the kernel differ on whether a name has its domain."""
    return node.lower().partition(".")[0]


def rows_of(record: Record, number: int, key: str) -> dict[Table, list[dict[str, Any]]]:
    job, left = rows.of(record)
    last_event = max(event["time"] for event in record.events)
    shared = {"record": number, "time": job.ended or last_event}
    others = (each for event in record.of_kind("nodes") for each in event["reached"])
    fates = [record.summary()["fates"], *(each["fates"] for each in others)]
    to_find = {
        "key": key,
        "last_event": last_event,
        "host": host_of(job.node),
        "has_processes": bool(left) or any(any(each.values()) for each in fates),
    }
    return {
        jobs: [{**shared, **to_find, **job._asdict()}],
        leftovers: [{**shared, **row._asdict()} for row in left],
    }
