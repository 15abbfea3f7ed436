"""Create the schema, or bring an earlier one up to date."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy
from sqlalchemy.engine import Connection

from jobreaper.archive import schema, views
from jobreaper.archive.database import Database

# The first takes the tables of version 1 to version 2, and so on. Any change to schema.py or
# views.py needs one more. A step spells out its own SQL, as schema.py will change again.
MIGRATIONS: list[Callable[[Connection], None]] = []


def current() -> int:
    return len(MIGRATIONS) + 1


def require_current(db: Database) -> None:
    with db.reading() as connection:
        found = _version(db, connection)
    if found is None:
        raise db.failure("there is none yet; `jobreaper collect` creates it")
    if found < current():
        raise db.failure(f"its schema has version {found}; `jobreaper collect` will update it")


def bring_up_to_date(db: Database) -> None:
    """In one transaction, so a failure or a kill leaves the archive as it was."""
    with db.reading() as connection:
        if _version(db, connection) == current():
            return
    with db.writing() as connection:
        found = _version(db, connection)  # another writer may have come first
        if found == current():
            return
        if found is None:
            schema.TABLES.create_all(connection, checkfirst=False)
            views.create(connection)
        else:
            for step in MIGRATIONS[found - 1 :]:
                step(connection)
            views.update(connection)
        connection.execute(schema.version.delete())
        connection.execute(schema.version.insert(), {"version": current()})


@contextmanager
def writing(db: Database) -> Iterator[Connection]:
    """A later jobreaper on another host may have updated the schema since it was opened."""
    with db.writing() as connection:
        _known_version(db, connection)
        yield connection


def _version(db: Database, connection: Connection) -> int | None:
    exists = sqlalchemy.inspect(connection).has_table(schema.version.name)
    return _known_version(db, connection) if exists else None


def _known_version(db: Database, connection: Connection) -> int:
    found = connection.execute(schema.version.select()).scalar()
    if not isinstance(found, int) or found < 1:
        raise db.failure(f"its table {schema.version.name} is damaged")
    if found > current():
        raise db.failure(
            f"its schema has version {found}, and this jobreaper knows only {current()};"
            " upgrade jobreaper on this host"
        )
    return found
