"""What `collect` could not fetch shows in `report`, and what it could is no gap."""

import time

import pytest

from jobreaper import archive, config
from jobreaper.archive import schema
from jobreaper.collect import asking, pulling
from jobreaper.spool.sums import Selection
from jobreaper.totals import sources, wording
from tests.cli.conftest import call  # noqa: F401
from tests.collect.nodes import Cluster

DAY = 86400


def report(cluster, since=0.0, until=None):
    return sources.from_archive(cluster.policy, Selection(since, until or time.time()), ("user",))


def not_heard_from(found):
    return [each["node"] for each in found["not_heard_from"]]


def let_a_day_pass(cluster):
    with archive.opened(cluster.policy, to_write=True) as db, db.writing() as connection:
        times = {name: schema.nodes.c[name] - DAY for name in ("heard", "tried")}
        connection.execute(schema.nodes.update().values(times))


@pytest.mark.parametrize("room", [10, 2000])
def test_a_node_is_not_heard_from_until_all_its_records_have_come(tmp_path, monkeypatch, room):
    cluster = Cluster(tmp_path, ["n1"])
    for job in range(9):
        cluster.write("n1", job)
    with monkeypatch.context() as patch:
        patch.setattr(asking, "_MOST_ROOM", room)
        patch.setattr(pulling, "_LONGEST_PULL", 0)
        left = cluster.collect()["n1"].left
    assert report(cluster)["not_heard_from"] == [
        {"node": "n1", "heard": None, "problem": f"{left} records still to come"}
    ]
    cluster.collect()
    assert (not_heard_from(report(cluster)), cluster.archived()) == ([], cluster.on_nodes())


def test_a_wipe_is_a_gap_from_the_last_collect_before_it(tmp_path):
    cluster = Cluster(tmp_path)
    for node in cluster.names:
        cluster.write(node, 1)
    cluster.collect()
    let_a_day_pass(cluster)
    heard = cluster.heard()["n1"].heard
    cluster.wipe("n1")
    for _ in range(2):
        cluster.collect()
    found = report(cluster)
    assert [(each["node"], each["since"]) for each in found["wiped"]] == [("n1", heard)]
    assert "A spool was wiped, so some jobs may be missing: n1." in wording.gaps(found)
    assert report(cluster, until=heard - 1)["wiped"] == []
    assert report(cluster, since=time.time())["wiped"] == []


def test_a_node_that_is_called_by_another_name_is_not_taken_for_idle(tmp_path):
    cluster = Cluster(tmp_path, ["n1-ib", "n2-ib"])
    cluster.hosts = {"n1-ib": "n1", "n2-ib": "n2"}
    cluster.write("n1-ib", 1)
    cluster.collect()
    assert report(cluster)["nodes_without_records"] == ["n2-ib"]


def test_a_node_is_not_covered_by_its_namesake_in_another_domain(tmp_path):
    cluster = Cluster(tmp_path, ["n1.a", "n1.b"])
    cluster.write("n1.a", 1)
    cluster.collect()
    assert report(cluster)["nodes_without_records"] == ["n1.b"]


def test_a_name_by_which_a_node_was_once_called_is_no_gap(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.hosts = {"n1.example.org": "n1"}
    cluster.collect()
    let_a_day_pass(cluster)
    cluster.collect("n1.example.org")
    found = report(cluster)
    assert (not_heard_from(found), found["nodes_without_records"]) == (["n2"], ["n1.example.org"])


def test_a_forgotten_node_is_no_gap_and_keeps_its_records(tmp_path, call, monkeypatch):  # noqa: F811
    cluster = Cluster(tmp_path)
    monkeypatch.setattr(config, "load", lambda path=None: cluster.policy)
    status, _, errors = call("collect", "--forget", "n1")
    assert (status, "none yet" in errors, archive.is_there(cluster.policy)) == (1, True, False)
    cluster.write("n1", 1)
    cluster.collect()
    cluster.down.update(("n1", "n2", "typo"))
    cluster.collect("n1", "n2", "typo")
    assert any("collect --forget" in each.note for each in wording.other_tables(report(cluster)))
    forget = ("collect", "--forget", "n1,typo")
    assert call(*forget, "--dry-run")[1].startswith("Would forget n1,typo.")
    assert call(*forget, "-w", "n2")[0] == 2
    assert not_heard_from(report(cluster)) == ["n1", "n2", "typo"]
    assert call(*forget)[0] == 0
    assert (not_heard_from(report(cluster)), cluster.archived()) == (["n2"], cluster.on_nodes())
    status, _, errors = call(*forget)
    assert (status, "knows no such node" in errors) == (1, True)
    cluster.down.clear()
    assert (cluster.collect()["n1"].known, cluster.archived()) == (1, cluster.on_nodes())
