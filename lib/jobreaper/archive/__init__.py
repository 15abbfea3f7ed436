"""The records of all nodes in one database. docs/archive.md describes it.

This module loads no database library. Import the others only inside `opened`, which names the
package if it is missing.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from jobreaper.config import passwords
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.light_typing import TYPE_CHECKING, Any
from jobreaper.spool.record import Record

if TYPE_CHECKING:
    from jobreaper.archive.database import Database


def is_file(policy: Policy) -> bool:
    return policy.archive.startswith("/")


def is_there(policy: Policy) -> bool:
    """Whether this host has an archive to ask: the policy names a server, or the file exists."""
    return not is_file(policy) or os.path.exists(policy.archive)


def name_of(policy: Policy) -> str:
    return passwords.hidden(policy.archive)


@contextmanager
def opened(policy: Policy, *, to_write: bool = False) -> Iterator[Database]:
    """Only `to_write` creates the archive, or brings its schema up to date."""
    try:
        from jobreaper.archive import database, versions

        db = database.SQLite(policy) if is_file(policy) else database.PostgreSQL(policy)
    except ModuleNotFoundError as error:
        raise Failure(
            f"the archive needs {error.name}: install python3-sqlalchemy, and python3-psycopg2"
            " for PostgreSQL; or with pip, jobreaper[archive]"
        ) from None
    with closing(db):
        db.prepare(to_write=to_write)
        if to_write:
            versions.bring_up_to_date(db)
        else:
            versions.require_current(db)
        yield db


def of_job(policy: Policy, label: str, uid: int | None = None) -> list[Record]:
    with opened(policy) as db:
        from jobreaper.archive import finding

        return finding.of_job(db, label, uid)


def newest(policy: Policy, **filters: Any) -> Iterator[Record]:
    """With the filters of `finding.newest`."""
    with opened(policy) as db:
        from jobreaper.archive import finding

        yield from finding.newest(db, **filters)
