"""Connections and transactions: all that differs between SQLite and PostgreSQL, but for SQL."""

from __future__ import annotations

import fcntl
import os
import re
import sqlite3
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from urllib.parse import quote, unquote

import sqlalchemy
from sqlalchemy.engine import Connection

from jobreaper import files
from jobreaper.config import passwords
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.light_typing import Any

_SECONDS_TO_CONNECT = 5
_SECONDS_FOR_A_LOCK = 60
_SECONDS_OF_SILENCE = 300  # after which the server takes its lock from a writer that was cut off
_WRITERS_LOCK = int.from_bytes(b"jobreap", "big")  # the number of PostgreSQL's advisory lock
_URL = re.compile(r"[\w+]+://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?(?P<rest>[^@]*)")


class Database(ABC):
    """Writers take turns, so each sees all that the one before has stored. Readers never wait."""

    _BEGIN_READING: Sequence[str]
    _BEGIN_WRITING: Sequence[str]

    def __init__(self, policy: Policy, driver: str) -> None:
        self.name = passwords.hidden(policy.archive)
        self.expire_after = policy.archive_expire_after
        self._engine = sqlalchemy.create_engine(
            f"{driver}://", creator=self._connect, poolclass=sqlalchemy.pool.QueuePool, future=True
        )

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def prepare(self, *, to_write: bool) -> None:
        """Refuses a place that is unfit for the archive."""

    def reading(self) -> AbstractContextManager[Connection]:
        """Every query in it sees the archive as it was at one moment."""
        return self._transaction(self._BEGIN_READING)

    def writing(self) -> AbstractContextManager[Connection]:
        """All of it is stored, or none."""
        return self._transaction(self._BEGIN_WRITING)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, first_statements: Sequence[str]) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                for statement in first_statements:
                    connection.exec_driver_sql(statement)
                yield connection
        except sqlalchemy.exc.DBAPIError as error:
            # The driver's own message has the cause. SQLAlchemy's adds the statement and its data.
            raise self.failure(" ".join(str(error.orig).split())) from None

    def failure(self, problem: str) -> Failure:
        return Failure(f"archive {self.name}: {problem}")


class SQLite(Database):
    _BEGIN_READING = ("BEGIN",)
    _BEGIN_WRITING = ("BEGIN IMMEDIATE",)

    def __init__(self, policy: Policy) -> None:
        self._path = policy.archive
        super().__init__(policy, "sqlite")

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            f"file:{quote(self._path)}?mode=rw",  # SQLite would create a file that all can read
            uri=True,
            timeout=_SECONDS_FOR_A_LOCK,
            isolation_level=None,
            check_same_thread=False,
        )

    def prepare(self, *, to_write: bool) -> None:
        try:
            if to_write:
                files.make_folders(os.path.dirname(self._path))
                self._refuse_weak(os.path.dirname(self._path))
                self._create()
            if not stat.S_ISREG(os.stat(self._path).st_mode):
                raise self.failure("not a regular file")
            self._refuse_weak(self._path)
        except FileNotFoundError:
            raise self.failure("there is none yet; `jobreaper collect` creates it") from None
        except OSError as error:
            raise self.failure(error.strerror or str(error)) from None
        except sqlite3.Error as error:
            raise self.failure(str(error)) from None
        if not os.access(self._path, os.R_OK):
            raise self.failure("only its owner may read it")

    def failure(self, problem: str) -> Failure:
        is_vague = problem.startswith(("unable to open", "attempt to write"))
        if is_vague and not os.access(os.path.dirname(self._path), os.W_OK):
            problem += "; even to read it, SQLite must be able to write in its folder"
        return super().failure(problem)

    def _refuse_weak(self, path: str) -> None:
        if os.geteuid() == 0 and (weak := files.writable_by_others(path)):
            raise self.failure(f"refused, as others than root can write to {weak}")

    def _create(self) -> None:
        """SQLite gives the two files that it keeps beside this one the same mode."""
        path = self._path
        if os.path.exists(path) and (os.path.getsize(path) or not os.path.isfile(path)):
            return
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            os.fchmod(file.fileno(), 0o600)
            fcntl.flock(file, fcntl.LOCK_EX)  # of two that set the mode at once, SQLite fails one
            with closing(self._connect()) as connection:
                connection.execute("PRAGMA journal_mode = WAL")


class PostgreSQL(Database):
    _BEGIN_READING = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",)
    _BEGIN_WRITING = (
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
        f"SET LOCAL lock_timeout = '{_SECONDS_FOR_A_LOCK}s';"
        f"SET LOCAL idle_in_transaction_session_timeout = '{_SECONDS_OF_SILENCE}s';"
        f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})",
    )

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy, "postgresql+psycopg2")
        self._url, self._password = _split_password(policy.archive)

    def _connect(self) -> Any:
        import psycopg2

        settings = {
            "connect_timeout": _SECONDS_TO_CONNECT,
            "application_name": "jobreaper",
            **psycopg2.extensions.parse_dsn(self._url),
            "client_encoding": "UTF8",
        }
        return psycopg2.connect(**settings, password=self._password)

    def prepare(self, *, to_write: bool) -> None:
        with self.reading() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if to_write and encoding != "UTF8":
            raise self.failure(f"its encoding is {encoding}; use `createdb -E UTF8 -T template0`")


def _split_password(url: str) -> tuple[str, str | None]:
    """libpq quotes a URL in its errors, so it gets the password apart."""
    parts = _URL.fullmatch(url)
    user = f"{parts['user']}@" if parts and parts["user"] else ""
    plain = f"postgresql://{user}{parts['rest']}" if parts else ""
    if not parts or passwords.hidden(plain) != plain or "%00" in url:
        raise UsageError(
            f"archive {passwords.hidden(url)}: write the URL as postgresql://USER:PASSWORD@HOST/DB,"
            " with %40 for any other @, and %2F for a / in the password"
        )
    return plain, unquote(parts["password"] or "") or None
