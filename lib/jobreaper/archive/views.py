"""The views that docs/archive.md promises to SQL users. Columns may be added, at the end only."""

from __future__ import annotations

from sqlalchemy.engine import Connection

_MOMENT = {"sqlite": "datetime({}, 'unixepoch')", "postgresql": "to_timestamp({})"}
# `user` and `group` are words of SQL: PostgreSQL would take the first for its own user.
_OF_JOB = """
    j.record, j.label AS job, j.scheduler, j.attempt, j.node, j.name, j."user" AS user_name,
    j.uid, j."group" AS group_name, j.account, j.queue, j.mode, j.cause"""


def _queries(dialect: str) -> dict[str, str]:
    moment = _MOMENT[dialect].format
    return {
        "jobs": f"""
            SELECT {_OF_JOB}, j.time, {moment("j.started")} AS started,
                {moment("j.ended")} AS ended, j.state, j.counts_as_job, j.exit_status, j.sender,
                j.sender_uid, j.cancelled_by, j.all_seen
            FROM stored_jobs j""",
        "leftovers": f"""
            SELECT {_OF_JOB}, l.time, {moment("j.ended")} AS ended, l.kind, l.program, l.fate,
                l.owners_word, l.number, l.size_bytes, l.cpu_rate, l.cpu_seconds, l.byte_seconds,
                l.devices
            FROM stored_leftovers l JOIN stored_jobs j ON j.record = l.record""",
        "nodes": f"""
            SELECT node, {moment("heard")} AS heard, {moment("tried")} AS tried,
                NULLIF(problem, '') AS problem
            FROM stored_nodes""",
    }


def create(connection: Connection) -> None:
    for name, query in _queries(connection.dialect.name).items():
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {query}")


def update(connection: Connection) -> None:
    """PostgreSQL's are not dropped, as grants and a site's own views depend on them."""
    for name, query in _queries(connection.dialect.name).items():
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
            connection.exec_driver_sql(f"CREATE VIEW {name} AS {query}")
        else:
            connection.exec_driver_sql(f"CREATE OR REPLACE VIEW {name} AS {query}")
