"""What is counted, on records whose totals are known."""

import subprocess
import sys
import time

import pytest

from tests.support import REPOSITORY
from tests.totals.made_up import DAY, HOUR, Spool, file, mount, process, use

THEN = time.time() - HOUR


def columns(rows, *fields):
    return [tuple(row[field] for field in fields) for row in rows]


def test_totals_equal_what_was_left(spool, report):
    spool.add(THEN)
    spool.add(THEN, process("own", detached=False), cause="deleted")
    spool.add(THEN, process("a", gb=1, cpu_rate=0.5, devices=["/dev/x"]), mount("unmounted"))
    spool.add(THEN, process("b", "observed"), use("b", "observed", 3, 8, ["/dev/x"]), node="node2")
    spool.add(THEN, process("c", "spared"), process("d", "stuck", owners_word=True), mount("busy"))
    spool.add(THEN, file(gb=2), file("shared", gb=4, removed=True))
    spool.add(THEN, process("e", gb=1), scheduler="rule")
    spool.add(THEN, cause=None, node="elsewhere")
    expected = {"jobs": 6, "jobs_that_left": 4, "processes": 5, "devices": 2}
    expected.update(reaped=2, observed=1, spared=1, stuck=1, unmeasured=2, owners_word=1)
    expected.update(cpu_hours=3, gb_hours=8, reaped_cpus=0.5, reaped_gb=2, not_all_seen=0)
    expected.update(mounts=2, mounts_removed=1, files=1, files_removed=0, files_gb=2)
    expected.update(shared_memory=1, shared_memory_removed=1, shared_memory_gb=4)
    assert report("--json")["total"] == expected
    assert report().splitlines()[1] == (
        "6 jobs ended on 2 nodes; 4 left something behind,"
        " which went on to use 3.0 CPU hours and 8.0 GB hours."
    )


def test_jobs_end_on_all_their_nodes_but_not_where_they_run_or_only_a_rule_acted(spool, report):
    spool.add(THEN, id=spool.add(THEN), node="node2", first_node=False)
    spool.add(THEN, cause=None, node="node3")
    spool.add(THEN, process("e"), scheduler="rule", node="node4")
    assert report().splitlines()[1].startswith("1 job ended on 2 nodes")


def test_a_job_on_several_nodes_counts_once_and_as_its_first_node_knows_it(spool, report):
    job = spool.add(THEN, process("a"), cause="time-limit", account="wind")
    for node in ("node2", "node3"):
        spool.add(THEN, process("a"), id=job, node=node, first_node=False, queue="")
    spool.add(THEN, ("unchecked", {"reason": ""}), id=job, node="node4", first_node=False)
    fields = ("jobs", "jobs_that_left", "reaped")
    found = report("--json", "--by", "cause,queue", "--by", "account")["rows"]
    assert columns(found, "cause", "queue", "account", *fields) == [
        ("time-limit", "short", "wind", 1, 1, 3)
    ]
    found = report("--json", "--by", "node")["rows"]
    assert columns(found, *fields) == [(1, 1, 1), (0, 1, 1), (0, 1, 1), (0, None, None)]


def test_what_is_not_known_is_not_shown_as_0(spool, report):
    spool.add(THEN, process("a", "observed"), owner="unmeasured")
    spool.add(THEN, ("unchecked", {"reason": "too late"}), owner="unseen")
    spool.add(THEN, owner="clean")
    found = report("--json")
    assert columns(found["rows"], "user", "jobs", "observed", "cpu_hours", "devices") == [
        ("unmeasured", 1, 1, None, None),
        ("clean", 1, 0, 0, 0),
        ("unseen", 1, None, None, None),
    ]
    assert set(found["days"][0].values()) == {found["days"][0]["day"], None}
    assert ["unseen", "1", *"-" * 11] in [line.split() for line in report().splitlines()]
    assert "\nunseen,1,,,," in report("--csv")


def test_what_was_reaped_has_no_hours_and_hides_no_unknown_ones(spool, report):
    spool.add(THEN, process("a"), owner="reaped")
    spool.add(THEN, process("a"), process("b", "observed"), owner="both")
    rows = report("--json")["rows"]
    assert columns(rows, "user", "cpu_hours", "gb_hours") == [
        ("both", None, None),
        ("reaped", 0, 0),
    ]


def test_a_period_in_which_jobs_only_run_is_not_called_clean(spool, report):
    spool.add(THEN, cause=None)
    assert "No job's end was recorded in this period." in report()


def test_an_empty_period_is_not_called_clean(spool, report):
    spool.add(THEN - 8 * DAY, process("a"))
    assert set(report("--json")["total"].values()) == {None}
    assert "No job's end was recorded in this period." in report()
    assert report("--json", "--until", "5d")["total"]["reaped"] == 1


def test_days_are_local_and_the_period_is_half_open(spool, report, zone):
    zone("CET-1")
    midnight = time.mktime((2024, 3, 5, 0, 0, 0, 0, 0, -1))
    for ended in (midnight - 1, midnight, midnight + DAY - 1, midnight + DAY, midnight + 2 * DAY):
        spool.add(ended)
    found = report("--json", "--by", "day", "--since", "2024-03-05", "--until", "2024-03-07")
    assert columns(found["rows"], "day", "jobs") == [("2024-03-05", 2), ("2024-03-06", 1)]
    assert found["days"] == found["rows"]


@pytest.mark.parametrize(
    ("deaths", "jobs", "elsewhere", "is_named"),
    [(5, 10, 1, True), (5, 11, 1, False), (4, 4, 0, False), (5, 10, 2, False)],
)
def test_deaths_cluster_from_five_on_at_ten_times_the_others_share(
    spool, report, deaths, jobs, elsewhere, is_named
):
    for number in range(jobs):
        spool.add(THEN, node="bad", cause="deleted", sender="cleaner" if number < deaths else None)
    for number in range(20):
        spool.add(THEN, cause="unknown" if number < elsewhere else "exit")
    found = report("--json")
    assert columns(found["suspect_nodes"], "node", "deaths") == [("bad", deaths)] * is_named
    assert found["senders"] == [{"sender": "cleaner", "uid": 0, "jobs": deaths}]
    assert {"cause": "signal", "jobs": deaths} in found["causes"]


def test_a_record_in_two_spools_counts_once(spool, report, tmp_path):
    spool.add(THEN, process("a"))
    subprocess.run(["cp", "-r", spool.folder, tmp_path / "copy"], check=True)
    spool.add(THEN, process("a"))
    assert report("--json", "--spool", tmp_path / "copy")["total"]["reaped"] == 2


def test_of_two_copies_of_a_record_the_later_one_counts(spool, report, tmp_path):
    earlier = Spool(tmp_path / "earlier")
    earlier.add(THEN, cause=None)
    spool.add(THEN, process("a"))
    for first, second in ((earlier, spool), (spool, earlier)):
        total = report("--json", source=("--spool", first, "--spool", second))["total"]
        assert (total["jobs"], total["reaped"]) == (1, 1)


def test_a_folder_that_cannot_be_read_as_a_spool_is_not_called_empty(call, spool):
    spool.add(THEN)
    (spool.folder / "index").unlink()
    for folder, message in ((spool, "collect --spool"), (spool.folder / "jobs", "not a spool")):
        status, output, errors = call("report", "--spool", folder)
        assert (status, output, message in errors) == (2, "", True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--since", "1d", "--until", "2d"), "--since must be before --until"),
        (("--since", "9999-01-01"), "before now"),
        (("--since", "soon"), "is no time such as"),
        (("--by", "colour"), "'colour' is not one of user, group"),
        (("--csv", "--html"), "not allowed with"),
        (("--spool", "/nowhere"), "no such folder"),
    ],
)
def test_a_wrong_call_is_told_why(call, arguments, message):
    status, output, errors = call("report", *arguments)
    assert (status, output) == (2, "")
    assert message in errors


def test_a_spool_needs_no_database_library(spool):
    spool.add(THEN)
    program = (
        "import sys; sys.modules.update(sqlalchemy=None, sqlite3=None, psycopg2=None)\n"
        "from jobreaper.cli.main import main; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", program, "report", "--html", "--spool", spool.folder]
    subprocess.run(command, env={"PYTHONPATH": f"{REPOSITORY}/lib"}, check=True)
