import itertools

import pytest
import sqlalchemy

from jobreaper import archive
from jobreaper.archive import finding, storing
from jobreaper.spool import reading
from tests.archive.samples import BEGUN, copy, copy_of, events
from tests.spool import sample


def ids(found):
    return [int(each.job["id"]) for each in found]


def test_a_label_names_the_same_records_as_in_a_spool(db, tmp_path):
    for job_id, task, scheduler in [
        ("7", "", "sge"),
        ("8", "", "slurm"),
        ("9", "1", "sge"),
        ("9", "12", "sge"),
        ("70", "0", "torque"),
    ]:
        sample.write(tmp_path / "spool", job_id, task=task, scheduler=scheduler)
    storing.load(db, str(tmp_path / "spool"))
    expected = {"7": 1, "007.1": 1, "7.2": 0, "8.1": 0, "9": 2, "9.1": 1, "70[0].head": 1, "6": 0}
    for label, count in expected.items():
        in_spool = reading.of_job([str(tmp_path / "spool")], label, pytest.fail)
        assert sorted(each.path for each in finding.of_job(db, label)) == sorted(
            each.path for each in in_spool
        )
        assert len(in_spool) == count


def test_a_slurm_tasks_label_finds_its_records_on_all_nodes(db):
    told = dict.fromkeys(("cause", "text", "advice", "evidence", "cancelled_by"), "")
    answer = {**events()[-1], **told, "event": "answer", "label": "100_4"}
    other_node = copy(105, begun=BEGUN + 1, node="node2")
    storing.store(db, [other_node, copy_of([*events(105), answer]), copy(100)])
    assert [each.job["node"] for each in finding.of_job(db, "100_4")] == ["node1", "node2"]
    assert finding.of_job(db, "100_5") == []


def test_an_owner_is_given_only_her_own(db, policy):
    storing.store(db, [copy(2, uid=1), copy(2, uid=2)])
    assert [each.job["uid"] for each in archive.of_job(policy, "2", 2)] == [2]
    assert [each.job["uid"] for each in archive.newest(policy, uid=1)] == [1]


def test_the_newest_come_first_across_pages_though_some_began_together(db, monkeypatch):
    monkeypatch.setattr(finding, "_PAGE", 2)
    storing.store(db, [copy(job_id, begun=BEGUN + job_id // 3) for job_id in range(8)])
    assert ids(finding.newest(db)) == list(reversed(range(8)))


def test_the_filters(db):
    clean = [*events(3, begun=BEGUN + 30)[:2], {**events(3, begun=BEGUN + 30)[-1], "how": "exited"}]
    clean[-1]["exit_status"] = 0
    long = events(0, begun=BEGUN - 900)
    long[-1]["time"] = BEGUN + 60
    others = [copy(1), copy(2, begun=BEGUN + 20, owner="bo", uid=7, node="N2.example")]
    storing.store(db, [copy_of(long), *others, copy_of(clean)])
    assert ids(finding.newest(db, user="bo")) == ids(finding.newest(db, user="7")) == [2]
    assert ids(finding.newest(db, user="9" * 30)) == []
    assert ids(finding.newest(db, on=["n2", "n3"])) == [2]
    assert ids(finding.newest(db, since=BEGUN + 15)) == [3, 2, 0]
    assert ids(finding.newest(db, since=BEGUN + 999)) == []
    assert ids(finding.newest(db, causes=["exit"])) == [3]
    assert ids(finding.newest(db, leftovers=True)) == [2, 1, 0]


def test_no_search_reads_a_whole_table(db):
    storing.store(db, [copy(job_id) for job_id in range(101)])
    asked = []

    def note(connection, cursor, statement, parameters, *rest):
        asked.append((statement, parameters))

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", note)
    try:
        for label in ("2", "2.1", "2_1"):
            finding.of_job(db, label)
        for filters in ({}, {"uid": 2001}, {"user": "ana"}, {"user": "2001"}, {"since": BEGUN}):
            list(finding.newest(db, **filters))
        storing.store(db, [copy()])
        storing.expire(db)
    finally:
        sqlalchemy.event.remove(sqlalchemy.engine.Engine, "before_cursor_execute", note)
    with db.reading() as connection:
        explain = "EXPLAIN QUERY PLAN"
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off")  # as the table is small
            explain = "EXPLAIN"
        plans = [
            connection.exec_driver_sql(f"{explain} {statement}", parameters).all()
            for statement, parameters in asked
            if statement.startswith("SELECT") and "stored_jobs" in statement
        ]
    steps = [row[-1] for row in itertools.chain(*plans)]
    assert len(plans) > 12
    assert [s for s in steps if "Seq Scan" in s or ("SCAN" in s and "INDEX" not in s)] == []
