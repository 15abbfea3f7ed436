"""Open Cluster Scheduler under systemd. tests/lab/sge has the rest, where there is no systemd."""

import json
import os

import pytest

from tests.guest.node import POLICY
from tests.guest.open_cluster import OpenCluster

pytestmark = pytest.mark.skipif(
    not os.environ.get("OCS_PREFIX"), reason="set OCS_PREFIX to where it is installed"
)
BYSTANDER = "/home/ana/bystander"
HOG = "dd if=/dev/zero of=/dev/null bs=200M count=1"


@pytest.fixture(scope="module")
def cluster(guest):
    guest.write(POLICY, "stages:\n- {signal: TERM, wait: 10s}\n- {signal: KILL, wait: 30s}\n")
    guest.run(f"ssh ana@node1 listener {BYSTANDER} --detach")
    return OpenCluster(guest, os.environ["OCS_PREFIX"])


@pytest.fixture
def space(guest, cluster):
    folder = guest.workspace()
    yield folder
    guest.run(f"touch {folder}/stop")
    assert (guest.is_alive(BYSTANDER), guest.heard(BYSTANDER)) == (True, [])


def listeners(space):
    """One takes a second to save its work, and the other ignores TERM."""
    return f"listener {space}/saver --detach --save 1; listener {space}/stubborn --detach"


def waits(space):
    return f"touch {space}/ready; until [ -e {space}/go ]; do sleep 1; done"


def assert_warned_once(guest, space):
    guest.until(f"flock -ns {space}/stubborn true")
    heard = [
        [each for each in guest.heard(f"{space}/{name}") if each != "CONT"]
        for name in ("saver", "stubborn")
    ]
    assert heard == [["TERM", "saved"], ["TERM"]]


def fates(record):
    return sorted(each["signal"] for each in record["leftovers"] if each["name"] == "listener")


def events(record, kind):
    return [each for each in record["events"] if each["event"] == kind]


def why(cluster, job):
    cluster.guest.closed_record(job)
    return json.loads(cluster.run(f"jobreaper why {job} --json"))


@pytest.mark.parametrize("ending", ["exit", "qdel"])
def test_no_stray_survives_and_each_gets_one_term(guest, cluster, space, ending):
    job = cluster.submit(f"{listeners(space)}; strays leave {space}; {waits(space)}")
    guest.until(f"test -e {space}/ready")
    cluster.run(f"qdel {job}" if ending == "qdel" else f"touch {space}/go")
    assert cluster.finish(job)["exit_status"] == ("143" if ending == "qdel" else "0")
    assert guest.call(f"strays alive {space}").stdout.startswith("0 of 14")
    assert_warned_once(guest, space)
    record = guest.closed_record(job)
    tracking = events(record, "start")[0]["tracking"]
    assert tracking["cgroup"] == f"/ocs.slice/ocs-jobs.slice/ocs.{job}.scope"
    assert not tracking.get("group")
    assert (fates(record), events(record, "unchecked")) == (["KILL", "TERM"], [])
    assert why(cluster, job)["cause"] == ("deleted" if ending == "qdel" else "exit")
    assert cluster.scopes_of(job) == ""


def test_on_stock_what_ignores_term_outlives_the_job_and_we_leave_it(guest, cluster, space):
    job = cluster.submit(listeners(space), queue="stock.q")
    cluster.finish(job)
    cluster.run("jobreaper sweep")
    assert guest.is_alive(f"{space}/stubborn")
    assert guest.heard(f"{space}/stubborn").count("TERM") == 1  # systemd's
    guest.run(f"systemctl kill -s KILL ocs.{job}.scope")


def test_a_suspended_job_is_thawed_for_its_warning_and_can_run_again(guest, cluster, space):
    again = f'[ "$RESTARTED" = 0 ] || exec touch {space}/again'
    job = cluster.submit(f"{again}\n{listeners(space)}; {waits(space)}", "-r y")
    guest.until(f"test -e {space}/ready")
    cluster.run(f"qmod -sj {job}")
    guest.until(f"grep 'frozen 1' /sys/fs/cgroup/ocs.slice/*/ocs.{job}.scope/cgroup.events")
    cluster.run(f"qmod -rj {job}")
    assert_warned_once(guest, space)
    cluster.until(f"qmod -usj {job}; test -e {space}/again")
    assert cluster.finish(job)["exit_status"] == "0"
    assert cluster.scopes_of(job) == ""


def test_what_a_parallel_task_leaves_gets_only_systemds_term(guest, cluster, space):
    task = f"qrsh -inherit node1 '{listeners(space)}'"
    job = cluster.submit(f"{task}; {waits(space)}", "-V -pe make 2")
    guest.until(f"test -e {space}/ready")
    assert guest.heard(f"{space}/saver") == []
    guest.run(f"touch {space}/go")
    cluster.finish(job)
    assert_warned_once(guest, space)
    guest.until(f"! ls /run/jobreaper/jobs/sge_{job}_*")
    record = guest.closed_record(job)
    assert "KILL" in fates(record)
    assert [each["signal"] for each in events(record, "signal")] == ["KILL"]
    assert "systemd" in events(record, "unchecked")[0]["reason"]


def test_an_interactive_job(guest, cluster, space):
    cluster.run(f"qrsh -now n -pty n -q all.q '{listeners(space)}'", "ana")
    assert_warned_once(guest, space)


def test_a_prologs_daemon_is_spared_though_the_job_has_no_group_id(guest, cluster, space):
    guest.write(f"{space}/prolog", f"#!/bin/sh\nlistener {space}/daemon --detach\n", "755")
    cluster.run(f"qconf -mattr queue prolog {space}/prolog all.q")
    try:
        cluster.finish(cluster.submit(listeners(space)))
    finally:
        cluster.run("qconf -mattr queue prolog NONE all.q")
    assert_warned_once(guest, space)
    assert (guest.is_alive(f"{space}/daemon"), guest.heard(f"{space}/daemon")) == (True, [])


@pytest.mark.parametrize("launch", ["exec", ""], ids=["script", "its command"])
def test_an_oom_kill_at_the_scopes_limit_names_h_rss(cluster, space, launch):
    job = cluster.submit(f"{launch} {HOG}", "-l h_rss=40M")
    cluster.finish(job)
    found = why(cluster, job)
    assert (found["cause"], found["exit_status"]) == ("oom", 137)
    assert "h_rss limit" in found["sentence"] and "dd (pid " in found["sentence"]
    assert not any("memory-limit" in line for line in found["ruled_out"])
