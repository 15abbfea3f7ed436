import re

import pytest
import sqlalchemy

from jobreaper import archive
from jobreaper.archive import finding, schema, storing, versions
from jobreaper.errors import Failure
from jobreaper.spool import rows
from tests.archive.samples import copy, sql
from tests.support import REPOSITORY

VIEWS = ("jobs", "leftovers", "nodes")


def shape(db):
    with db.reading() as connection:
        found = sqlalchemy.inspect(connection)
        tables = found.get_table_names()
        columns = {
            name: {each["name"]: str(each["type"]) for each in found.get_columns(name)}
            for name in (*tables, *found.get_view_names())
        }
        indexes = (each for name in tables for each in found.get_indexes(name))
        return columns, {each["name"]: each["column_names"] for each in indexes}


def add_column(connection):
    connection.exec_driver_sql("ALTER TABLE stored_jobs ADD COLUMN later INTEGER")


def test_an_archive_of_version_1_becomes_what_a_new_one_is(db, policy):
    """So a change to the schema fails here, until it has its step in MIGRATIONS."""
    new = shape(db)
    with db.writing() as connection:
        for view in VIEWS:
            connection.exec_driver_sql(f"DROP VIEW {view}")
        schema.TABLES.drop_all(connection)
        script = REPOSITORY / f"tests/archive/version-1.{connection.dialect.name}.sql"
        for statement in script.read_text().split(";\n")[:-1]:
            connection.exec_driver_sql(statement)
    with archive.opened(policy, to_write=True) as updated:
        assert shape(updated) == new


def test_every_field_of_a_row_has_its_column():
    assert set(rows.JobRow._fields) <= set(schema.jobs.c.keys())
    assert set(rows.LeftRow._fields) <= set(schema.leftovers.c.keys())


def test_only_a_writer_migrates_and_only_once(db, policy, monkeypatch):
    storing.store(db, [copy()])
    monkeypatch.setattr(versions, "MIGRATIONS", [*versions.MIGRATIONS, add_column])
    with pytest.raises(Failure, match="`jobreaper collect` will update it"):
        archive.of_job(policy, "2")
    for _ in range(2):
        with archive.opened(policy, to_write=True) as updated:
            assert sql(updated, "SELECT later FROM stored_jobs") == [(None,)]
            assert sql(updated, "SELECT job FROM jobs") == [("2",)]
    assert len(archive.of_job(policy, "2")) == 1


def test_a_migration_that_fails_changes_nothing(db, policy, monkeypatch):
    before = shape(db)
    with monkeypatch.context() as patch:
        patch.setattr(versions, "MIGRATIONS", [*versions.MIGRATIONS, add_column, add_column])
        with pytest.raises(Failure, match="later"), archive.opened(policy, to_write=True):
            pass
    assert shape(db) == before
    assert archive.of_job(policy, "2") == []


@pytest.mark.parametrize("to_write", [False, True])
def test_a_later_version_is_refused(db, policy, to_write):
    with db.writing() as connection:
        connection.execute(schema.version.update().values(version=99))
    refusal = pytest.raises(Failure, match=r"has version 99, .* upgrade jobreaper on this host")
    with refusal, archive.opened(policy, to_write=to_write):
        pass


def test_a_writer_stops_once_another_has_migrated(db):
    with db.writing() as connection:
        connection.execute(schema.version.update().values(version=99))
    with pytest.raises(Failure, match="has version 99"):
        storing.store(db, [copy()])
    assert list(finding.newest(db)) == []


def test_the_manual_names_each_column_of_the_views_and_its_query_works(db):
    page = (REPOSITORY / "docs/archive.md").read_text()
    named = set(re.findall(r"`(\w+)`", page))
    assert {column for view in VIEWS for column in shape(db)[0][view]} <= named
    storing.store(db, [copy()])
    [query] = re.findall(r"(?s)```sql\n(SELECT.*?);\n```", page)
    assert sql(db, query) == [("ana", "cache-daemon", 1, None)]
    assert str(sql(db, "SELECT started FROM jobs")[0][0]).startswith("2026-12-25")
