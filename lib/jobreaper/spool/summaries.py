"""Records' summaries in a temporary database, as a cluster may have millions to sort."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter

from jobreaper.errors import Failure
from jobreaper.light_typing import Any

Summary = dict[str, Any]


class Summaries:
    """SQLite keeps the first few MB in memory, and the rest in a file that has no name."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE kept (record PRIMARY KEY, job, started, summary)")
        self._db.execute("CREATE INDEX of_job ON kept (job)")

    def __del__(self) -> None:
        self._db.close()

    def add(self, summaries: Iterable[Summary]) -> None:
        """Each record counts once: a shared home shows every node the same ones."""
        rows = (
            (ascii((each["node"], each["record"])), _job(each), each["started"], json.dumps(each))
            for each in summaries
        )
        with _failing():
            self._db.executemany("INSERT OR REPLACE INTO kept VALUES (?, ?, ?, ?)", rows)

    def newest_first(self) -> Iterator[Summary]:
        return (summary for _, summary in self._select("ORDER BY started DESC, rowid"))

    def by_job(self) -> Iterator[list[Summary]]:
        for _, rows in groupby(self._select("ORDER BY job, rowid"), itemgetter(0)):
            yield [summary for _, summary in rows]

    def of_same_job(self, summary: Summary) -> list[Summary]:
        return [each for _, each in self._select("WHERE job = ?", _job(summary))]

    def _select(self, clause: str, *values: str) -> Iterator[tuple[str, Summary]]:
        with _failing():
            for job, text in self._db.execute(f"SELECT job, summary FROM kept {clause}", values):
                yield job, json.loads(text)


def _job(summary: Summary) -> str:
    return ascii((summary["scheduler"], summary["job"], summary["uid"]))


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise Failure(f"no room in $TMPDIR or /var/tmp to sort the records: {error}") from None
