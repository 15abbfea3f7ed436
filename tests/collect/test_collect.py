import base64
import json
import os
import shutil
import subprocess
import sys
import time
import zlib
from pathlib import Path

import pytest

from jobreaper.cli.main import main
from jobreaper.cluster import calls
from jobreaper.collect import MAX_PAGE_BYTES, asking, changes
from jobreaper.kernel import proc
from jobreaper.report import log
from jobreaper.spool import answers, append
from tests.collect.nodes import Cluster, grow
from tests.support import REPOSITORY


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    for node in cluster.names:
        cluster.write(node, 1)
    return cluster


@pytest.fixture
def command(cluster, monkeypatch, capsys):
    policy = cluster.folder / "policy.yaml"
    policy.write_text(f"archive: {cluster.policy.archive}\narchive_expire_after: 36500d")
    monkeypatch.setattr(calls, "ask_over_ssh", cluster.ask)
    monkeypatch.setattr(log, "write", lambda *arguments, **fields: None)

    def run(*arguments):
        status = main(["collect", "--policy", str(policy), *map(str, arguments)])
        return (status, *capsys.readouterr())

    return run


def packed(content):
    return base64.b64encode(zlib.compress(content)).decode()


def test_only_what_is_new_or_has_grown_is_sent(cluster, command):
    assert command("-w", "n[1-2]") == (0, "2 new records and 0 updated, from 2 of 2 nodes.\n", "")
    grow(cluster.write("n1", 2))
    grow(cluster.spool("n2") / "jobs/1/0_sge_a.jsonl")
    assert command("-w", "n[1-2]")[1] == "1 new record and 1 updated, from 2 of 2 nodes.\n"
    assert (cluster.sent, cluster.archived()) == (4, cluster.on_nodes())
    told = json.loads(command("-w", "n[1-2]", "--all", "--json")[1])["nodes"]
    assert [(each["node"], each["new"], each["known"]) for each in told] == [
        ("n1", 0, 2),
        ("n2", 0, 1),
    ]


def test_a_dry_run_counts_and_writes_nothing_anywhere(cluster, command):
    before = sorted(cluster.folder.rglob("*"))
    assert command("-w", "n[1-2]", "--dry-run")[1] == "Would read 2 records from 2 of 2 nodes.\n"
    assert sorted(cluster.folder.rglob("*")) == before
    cluster.collect("n1")
    assert command("-w", "n[1-2]", "--dry-run")[1] == "Would read 1 record from 2 of 2 nodes.\n"
    assert list(cluster.heard()) == ["n1"]


def test_a_node_that_is_cut_off_is_noted_and_keeps_the_time_it_was_last_heard(cluster, command):
    cluster.collect("n1")
    heard = cluster.heard()["n1"].heard
    cluster.down = {"n1", "n3"}
    status, output, errors = command("-w", "n[1-3]")
    assert (status, errors) == (1, "jobreaper: n[1,3]: No route to host\n")
    assert output == "1 new record and 0 updated, from 1 of 3 nodes.\n"
    nodes = cluster.heard()
    assert (nodes["n1"].heard, nodes["n1"].problem) == (heard, "No route to host")
    assert (nodes["n3"].heard, nodes["n2"].problem) == (None, "")


@pytest.mark.parametrize("part", [".", "jobs", "jobs/1"])
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_wipe_is_told_once(cluster, command, part, goes_on):
    cluster.collect()
    shutil.rmtree(cluster.spool("n1") / part)
    if goes_on:
        cluster.write("n1", 1)  # under the same name
    status, _, errors = command("-w", "n[1-2]")
    assert status == 1 and errors.startswith("jobreaper: n1: its spool was wiped")
    assert command("-w", "n[1-2]")[::2] == (0, "")
    assert len(cluster.archived()) == 2 + goes_on


def test_neither_expiry_nor_a_lost_file_of_changes_is_a_wipe(cluster):
    os.utime(old := cluster.spool("n1") / "jobs/1/0_sge_a.jsonl", (0, time.time() - 91 * 86400))
    cluster.collect()
    old.unlink()
    (cluster.spool("n2") / "changes").unlink()
    assert [each.wiped for each in cluster.collect().values()] == [False, False]


def test_many_nodes_with_a_backlog_share_a_fixed_room(tmp_path, monkeypatch):
    monkeypatch.setattr(asking, "_ROOM_IN_ALL", 6000)
    cluster = Cluster(tmp_path, [f"n{number}" for number in range(20)])
    for node in cluster.names:
        paths = [cluster.write(node, job) for job in range(3)]
    grow(paths[1], os.urandom(2000).hex())  # which needs a turn almost to itself
    cluster.collect()
    assert max(cluster.rooms) <= 6000
    assert (cluster.sent, cluster.archived()) == (60, cluster.on_nodes())


def test_a_bad_record_stops_no_other(cluster):
    good = cluster.on_nodes()
    folder = cluster.spool("n1") / "jobs/0"
    folder.mkdir()
    (folder / "empty.jsonl").touch()
    (folder / "junk.jsonl").write_bytes(b"\xff\0junk")
    (folder / "large.jsonl").write_bytes(b" " * (MAX_PAGE_BYTES + 1))
    (folder / "link.jsonl").symlink_to(__file__)
    os.mkfifo(folder / "pipe.jsonl")
    outcome = cluster.collect()["n1"]
    assert (outcome.refused, outcome.problem, cluster.archived()) == (4, None, good)
    assert cluster.collect()["n1"].refused == 0


@pytest.mark.parametrize(
    "spoilt",
    [
        {"records": None},
        {"records": [["/a", "ended", "not base64"]]},
        {"records": [["/a", "ended", packed(b"cut short")[:8]]]},
        {"records": [["/a", "ended", packed(b" " * (MAX_PAGE_BYTES + 1))]]},
        {"records": [["relative", "ended", packed(b"")]]},
        {"records": [["/\ud800", "ended", packed(b"")]]},
        {"records": [["/a", "odd", packed(b"")]]},
        {"cursor": "\0"},
        {"cursor": "x" * 5000},
        {"host": ["n1"]},
        {"host": "n2"},
        {"left": "1"},
        {"needs": 1 << 30},
        {"left": 1, "records": [], "cursor": "the same for ever"},
        {"error": ["\0\ud800"]},
        {"error": "\0\ud800"},
    ],
    ids=lambda spoilt: ascii(spoilt)[:40],
)
def test_a_bad_reply_stops_no_other_node(cluster, spoilt):
    cluster.alter = lambda node, reply: {**reply, **spoilt} if node == "n1" else reply
    outcomes = cluster.collect()
    assert outcomes["n1"].problem and cluster.heard()["n1"].problem
    assert (outcomes["n2"].new, len(cluster.archived())) == (1, 1)
    cluster.alter = lambda node, reply: reply
    cluster.collect()
    assert cluster.archived() == cluster.on_nodes()


@pytest.mark.parametrize("before", [b"", b"junk\n"])
def test_a_node_cannot_write_the_records_of_another(cluster, before):
    true = cluster.on_nodes()
    cluster.collect()
    forged = cluster.spool("n1") / "jobs/1/forged.jsonl"
    forged.write_bytes(before + (cluster.spool("n2") / "jobs/1/0_sge_a.jsonl").read_bytes())
    grow(forged)
    cluster.write("n1", 2, node="never-asked")
    outcome = cluster.collect("n1")["n1"]
    assert outcome.reasons[0] == f"{forged}: a record of another node, n2"
    assert (outcome.refused, cluster.archived()) == (2, true)


def test_a_node_may_be_called_by_another_name_than_its_own(cluster):
    cluster.hosts["n3-ib"] = "n3.example.org"
    cluster.write("n3-ib", 1)
    assert cluster.collect("n3-ib")["n3-ib"].new == 1
    cluster.spool("n3-ib").rename(cluster.spool("n3-eth"))
    cluster.hosts["n3-eth"] = "n3.example.org"
    assert "which is collected as n3-ib" in cluster.collect("n3-eth")["n3-eth"].problem
    assert cluster.collect("n3-eth", from_start=True)["n3-eth"].known == 1
    assert cluster.collect("n3-eth")["n3-eth"].problem is None


def test_copied_spools_load_once_with_records_of_format_1(cluster, command):
    shutil.copy(REPOSITORY / "tests/spool/format-1.jsonl", cluster.spool("n1") / "jobs/1")
    spools = ("--spool", cluster.spool("n1"), "--spool", cluster.spool("n2"))
    assert command(*spools, "--dry-run")[1] == "Would read 3 records from 2 spools.\n"
    assert command(*spools) == (0, "3 new records and 0 updated, from 2 spools.\n", "")
    assert command("-w", "n2")[1] == "0 new records and 0 updated, from 1 of 1 node.\n"
    assert cluster.archived() == cluster.on_nodes()
    assert command("--spool", cluster.folder)[0] == 2


class TestALargeSpool:
    @pytest.fixture(autouse=True)
    def oldest(self, cluster, monkeypatch):
        monkeypatch.setattr(changes, "_WATCHED", 2)
        monkeypatch.setattr(changes, "_TRACKED_JOBS", str(cluster.folder / "tracked"))
        cluster.collect("n1")
        self.newest = [cluster.write("n1", job) for job in (2, 3)][-1]
        cluster.collect("n1")
        return cluster.spool("n1") / "jobs/1/0_sge_a.jsonl"

    def test_it_is_not_scanned_with_nothing_new(self, cluster, mocker):
        scan = mocker.spy(changes, "names_in")
        assert cluster.collect("n1")["n1"].problem is None
        assert not scan.called

    def test_what_sweep_adds_to_an_old_record_is_seen_at_once(self, cluster, oldest):
        answers.keep(str(oldest), append.stamped("fault", error="late"))
        assert cluster.collect("n1")["n1"].grown == 1

    @pytest.mark.parametrize("hint", ["recent", "job", "folder", "time", "boot"])
    def test_any_hint_has_all_of_it_scanned(self, cluster, oldest, monkeypatch, hint):
        grow(oldest)
        later = proc.uptime() + 1800
        {
            "recent": lambda: grow(self.newest),
            "job": Path(changes._TRACKED_JOBS).mkdir,
            "folder": (cluster.spool("n1") / "jobs/4").mkdir,
            "time": lambda: monkeypatch.setattr(proc, "uptime", lambda: later),
            "boot": lambda: monkeypatch.setattr(proc, "boot_id", lambda: "another"),
        }[hint]()
        cluster.collect("n1")
        assert oldest.read_bytes() in cluster.archived()


def test_a_node_with_nothing_to_send_loads_little(tmp_path):
    code = f"""
import sys
from jobreaper import config
from jobreaper.cluster.agent import main
config.load = lambda: config.Policy(spool={str(tmp_path)!r})
main()
print(*sys.modules)
"""
    request = json.dumps({"verb": "collect", "cursor": "", "room": 1000})
    done = subprocess.run(
        [sys.executable, "-c", code],
        input=request,
        env={"PYTHONPATH": REPOSITORY / "lib"},
        capture_output=True,
        text=True,
    )
    reply, loaded = done.stdout.splitlines()
    assert '"left": 0' in reply
    heavy = {"sqlalchemy", "ClusterShell", "jobreaper.schedulers", "jobreaper.spool.record"}
    assert not heavy & set(loaded.split())
