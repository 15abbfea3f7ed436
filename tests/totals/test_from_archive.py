"""On SQLite and on PostgreSQL."""

import time

import pytest
import sqlalchemy

from jobreaper import archive
from jobreaper.archive import schema, storing
from jobreaper.totals import summary
from tests.totals import made_up
from tests.totals.made_up import DAY, HOUR, process

THEN = time.time() - HOUR


@pytest.mark.parametrize(
    ("seed", "name"), [(1, "CET-1CEST,M3.5.0,M10.5.0/3"), (2, "AAA3:30BBB,M3.5.0/0,M10.5.0/0")]
)
def test_the_archive_and_the_spool_give_the_same_report(spool, report, archived, zone, seed, name):
    """The clocks change in the period, and jobs lie on both sides of it."""
    zone(name)
    change = time.mktime((2024, 3, 31, 12, 0, 0, 0, 0, -1))
    made_up.at_random(spool, seed, 150, change - 3 * DAY, change + 3 * DAY)
    source = archived()
    for by in (*summary.BY[seed % 2 :: 2], "cause,program,day"):
        arguments = ("--json", "--since", "2024-03-29 07:00", "--until", "2024-04-03", "--by", by)
        expected = report(*arguments)
        assert all(expected["total"].values())
        found = report(*arguments, source=source)
        assert {**found, "kept_since": None} == {**expected, "source": "archive"}


def test_an_empty_period_is_not_called_clean(report, archived):
    assert set(report("--json", source=archived())["total"].values()) == {None}


def test_a_user_sees_only_her_own_jobs(spool, report, archived, caller):
    spool.add(THEN, process("hers"), uid=2001, owner="ana")
    left = (process("secret", "observed"), made_up.use("secret", "observed", 1, 1, ["/dev/secret"]))
    spool.add(THEN, *left, uid=2002, owner="secret", name="secret", node="secret", sender="secret")
    sources = (archived(), None)
    caller(2001)
    for source in sources:
        found = report("--json", source=source)
        assert (found["total"]["jobs"], found["total"]["processes"]) == (1, 1)
        assert "secret" not in str(found)


def test_only_a_user_gets_the_spool_when_the_archive_fails(call, spool, caller, tmp_path):
    spool.add(THEN)
    (tmp_path / "broken").write_text("no database")
    (tmp_path / "jobreaper.yaml").write_text(f"archive: {tmp_path}/broken\nspool: {spool}\n")
    assert call("report")[:2] == (1, "")
    caller(2001)
    status, output, errors = call("report")
    assert (status, "1 job ended" in output) == (0, True)
    assert "reading this node's spool" in errors


def test_a_gap_is_not_read_as_a_clean_node(spool, report, archived, policy):
    spool.add(THEN, node="node1.example.org")
    source = archived()
    assert report("--json", source=source)["not_heard_from"] is None
    with archive.opened(policy, to_write=True) as db:
        storing.note_heard(db, {f"node{number}": "" for number in (1, 2, 3, 4)})
        storing.note_unreached(db, {"node3": "timed out", "node5": "no route"})
        with db.writing() as connection:
            late = schema.nodes.update().where(schema.nodes.c.node == "node4")
            connection.execute(late.values(heard=time.time() - DAY))
    found = report("--json", source=source)
    assert [(each["node"], each["problem"]) for each in found["not_heard_from"]] == [
        *(("node3", "timed out"), ("node4", None), ("node5", "no route"))
    ]
    assert found["nodes_without_records"] == ["node2"]
    for form in ((), ("--html",)):
        assert "may be missing: node[3-5] (3 nodes)." in report(*form, source=source)
    earlier = report("--json", "--until", "2d", source=source)
    assert [each["node"] for each in earlier["not_heard_from"]] == ["node5"]


@pytest.mark.parametrize("uid", [0, 2001])
@pytest.mark.parametrize("policy", ["sqlite"], indirect=True)
def test_no_query_reads_more_than_its_period(spool, report, archived, caller, uid):
    source, steps = archived(), set()

    def explain(connection, cursor, statement, parameters, *_):
        if "stored_jobs" in statement and statement.startswith("SELECT"):
            plan = cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            steps.update(row[-1] for row in plan.fetchall())

    caller(uid)
    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", explain)
    try:
        report("--by", ",".join(set(summary.BY) - {"program"}), source=source)
    finally:
        sqlalchemy.event.remove(sqlalchemy.engine.Engine, "before_cursor_execute", explain)
    reads = {step for step in steps if any(name in step for name in ("stored_", "first_", "other"))}
    narrow = ("(time>? AND time<?)", "(rowid=?)", "(record=?)", "(id=?)")
    assert reads
    assert [step for step in reads if not any(each in step for each in narrow)] == []
