"""`install`, `uninstall`, observe mode, and the method wired by hand. Each test starts unwired."""

import json
import re

import pytest

from tests.lab.cluster import events, leftover
from tests.support import REPOSITORY, until


@pytest.fixture
def grid(lab, stock_grid):
    before = settings(stock_grid)
    yield stock_grid
    for node in ("node1", "node2"):
        lab.run(node, "jobreaper uninstall sge")
        stock_grid.await_wrapper(node, wired=False)
    assert settings(stock_grid) == before


def settings(grid):
    commands = "qconf -sq all.q stock.q; qconf -sconf; qconf -sconf node1; qconf -sconf node2"
    return grid.lab.call("node1", commands).stdout


def deleted_job(grid, space, node="node1", name="main"):
    script = (
        f"listener {space}/{name}-daemon --detach --save 0; exec listener {space}/{name} --save 0"
    )
    job = grid.submit(space, script, queue=f"all.q@{node}")
    space.listener(name).ready()
    grid.delete(job)
    grid.finish(job)
    return job


def test_a_dry_run_changes_nothing(lab, grid):
    before = settings(grid)
    output = lab.run("node1", "jobreaper install sge --dry-run")
    assert "would set terminate_method of stock.q@node1" in output
    assert settings(grid) == before
    assert lab.call("node1", "test -e /var/lib/jobreaper/sge.json").returncode == 1


def test_install_twice_and_on_two_nodes_at_once(lab, grid):
    installs = [lab.start(node, "jobreaper install sge") for node in ("node1", "node2") * 2]
    assert [install.wait(60) for install in installs] == [0] * 4
    for node in ("node1", "node2"):
        grid.await_wrapper(node)
        assert lab.run(node, "jobreaper install sge") == "Nothing to change."
        for queue in ("all.q", "stock.q"):
            assert "jobreaper" in grid.qconf(f"-sq {queue}@{node}")


def test_a_queue_works_on_its_wired_and_its_unwired_node(lab, grid, space):
    lab.run("node1", "jobreaper install sge")
    grid.await_wrapper("node1")
    for node in ("node1", "node2"):
        deleted_job(grid, space, node, node)
    assert space.listener("node1").heard == ["TERM", "saved"]
    assert (space.listener("node2").heard, space.listener("node2").alive) == ([], False)


def test_a_job_can_be_deleted_after_uninstall(lab, grid, space):
    lab.run("node1", "jobreaper install sge")
    grid.await_wrapper("node1")
    job = grid.submit(space, f"listener {space}/main --save 0")
    space.listener("main").ready()
    lab.run("node1", "jobreaper uninstall sge")
    grid.delete(job)
    assert grid.finish(job)["exit_status"] == "137"  # as on stock: the queue is no longer wired
    assert (space.listener("main").alive, space.listener("main").heard) == (False, [])


@pytest.mark.parametrize(
    ("where", "command", "status", "message"),
    [
        ("node1", "jobreaper install sge --queue al.q", 2, "no queue 'al.q'; it has: all.q"),
        ("login", "jobreaper install sge", 1, "login is not an execution host"),
        ("ana@node1", "jobreaper install sge", 1, "needs root"),
        ("node1", "SGE_QMASTER_PORT=1 jobreaper install sge", 1, "qconf -se node1: "),
    ],
)
def test_a_refusal_says_why(lab, grid, where, command, status, message):
    done = lab.call(where, command)
    assert (done.returncode, message in done.stderr) == (status, True), done


def test_an_interpreter_that_owners_cannot_reach_is_refused(lab, grid):
    with lab.changed("node1", f"chmod 700 {lab.venv}", f"chmod 755 {lab.venv}"):
        done = lab.call("node1", "jobreaper install sge")
    assert (done.returncode, "job owners cannot run" in done.stderr) == (1, True)


@pytest.mark.parametrize("scope", ["global", "node1"])
def test_a_sites_own_shepherd_cmd_and_epilog_keep_running(lab, grid, space, scope):
    site_wrapper = space.script(
        "wrapper",
        f"#!/bin/sh -p\necho $PWD >>{space}/wrapped\nexec /usr/lib/gridengine/sge_shepherd -bg\n",
    )
    epilog = space.script("epilog", f"touch {space}/epilog-ran")
    former = re.search(r"(?m)^shepherd_cmd +(\S+)", grid.qconf("-sconf"))[1]
    if scope == "global":
        grid.set_global("shepherd_cmd", site_wrapper)
    else:
        lab.write("node1", "/tmp/node1", f"shepherd_cmd {site_wrapper}\nxterm /bin/true\n")
        grid.qconf("-Aconf /tmp/node1")
    before = settings(grid)
    lab.run("node1", "jobreaper install sge")
    grid.await_wrapper("node1")
    with grid.queue_setting("epilog", epilog):
        job = deleted_job(grid, space)
    assert f"active_jobs/{job}.1\n" in space.outside("wrapped").read_text()
    assert space.outside("epilog-ran").exists()
    assert space.listener("main-daemon").heard == ["TERM", "saved"]
    lab.run("node1", "jobreaper uninstall sge")
    assert settings(grid) == before
    if scope == "node1":
        grid.qconf("-dconf node1")
    grid.set_global("shepherd_cmd", former)


@pytest.fixture(params=["NONE", "SIGTERM", "script", "script for this host"])
def former_method(request, grid, space):
    """Gives what the main process hears from the site's own method."""
    method = request.param
    if method.startswith("script"):
        method = space.script("method", "kill -HUP $1; kill -TERM $1") + " $job_pid"
    if request.param == "script for this host":
        grid.qconf(f"-mattr queue terminate_method '{method}' all.q@node1")
        yield ["HUP", "TERM", "saved"]
        assert f"[node1={method}]" in grid.qconf("-sq all.q")
        grid.qconf("-purge queue terminate_method all.q@node1")
        return
    with grid.queue_setting("terminate_method", method):
        yield {"NONE": [], "SIGTERM": ["TERM", "saved"]}.get(method, ["HUP", "TERM", "saved"])


def assert_only_observed(lab, space, job, name, heard):
    record = lab.closed_record("node1", job)
    assert record["mode"] == "observe"
    assert [(e["signal"], e["sent"]) for e in events(record, "signal")][:2] == [
        ("TERM", False),
        ("KILL", False),
    ]
    assert leftover(record, space.listener(f"{name}-daemon"))["fate"] == "observed"
    assert space.listener(name).heard == heard
    until(lambda: not space.listener(f"{name}-daemon").alive)  # by the group kill, as stock


def test_the_sites_method_is_kept_while_observing_and_replaced_until_uninstall(
    lab, grid, space, former_method
):
    before = settings(grid)
    lab.run("node1", "jobreaper install sge --observe")
    grid.await_wrapper("node1")
    assert "jobreaper" not in grid.qconf("-sq all.q")
    assert_only_observed(lab, space, deleted_job(grid, space, name="flag"), "flag", former_method)

    lab.run("node1", "jobreaper install sge")
    job = deleted_job(grid, space, name="enforced")
    assert space.listener("enforced").heard == ["TERM", "saved"]
    assert events(lab.closed_record("node1", job), "signal")[0]["sent"]

    running = grid.submit(
        space, f"listener {space}/late-daemon --detach; exec listener {space}/late --save 0"
    )
    space.listener("late").ready()
    with lab.policy("node1", "queues: {all.q: {mode: observe}}"):
        job = deleted_job(grid, space, name="policy")
        assert_only_observed(lab, space, job, "policy", former_method)
        grid.delete(running)
        grid.finish(running)
        assert_only_observed(lab, space, running, "late", former_method)
    lab.run("node1", "jobreaper uninstall sge")
    assert settings(grid) == before


def test_install_observe_holds_for_a_running_job(lab, grid, space):
    lab.run("node1", "jobreaper install sge")
    grid.await_wrapper("node1")
    job = grid.submit(space, f"listener {space}/main-daemon --detach; exec listener {space}/main")
    space.listener("main").ready()
    lab.run("node1", "jobreaper install sge --observe")
    grid.delete(job)
    grid.finish(job)
    assert_only_observed(lab, space, job, "main", [])


def test_observing_leaves_the_strays_that_stock_leaves(lab, grid, space):
    lab.run("node1", "jobreaper install sge --observe")
    grid.await_wrapper("node1")
    script = space.script("job", f"strays leave {space}/strays; echo $JOB_ID")
    job = lab.run("ana@login", f"qrsh -now n -q all.q@node1 {script}")
    record = lab.closed_record("node1", job)
    assert space.strays() == "12 of 14"
    assert record["fates"]["observed"] >= 12


@pytest.mark.parametrize("kind", ["qsub", "qrsh"])
def test_the_method_alone_wired_as_the_manual_says(lab, grid, space, kind):
    manual = (REPOSITORY / "docs/grid-engine.md").read_text()
    lab.run("node1", re.search(r"```sh\n(jobreaper hooks .*?)```", manual, re.DOTALL)[1])
    script = f"""
        strays leave {space}/strays; echo $JOB_ID >{space}/id
        listener {space}/main --save 1
    """
    # The child that logs is part of the job here, and dies with it if it is late.
    with lab.syslog("node1") as syslog, lab.patient("node1", "report/log.py"):
        if kind == "qsub":
            grid.submit(space, script)
        else:
            lab.start("ana@login", f"qrsh -now n -q all.q@node1 {space.script('job', script)}")
        space.listener("main").ready()
        job = space.outside("id").read_text().strip()
        grid.delete(job)
        grid.finish(job)
        line = json.loads(until(lambda: re.search(r"jobreaper: (\{.*)", syslog()))[1])
    grid.qconf("-mattr queue terminate_method NONE all.q")
    assert (space.strays(), space.listener("main").heard) == ("0 of 14", ["TERM", "saved"])
    assert (line["event"], line["job"], line["owner"]) == ("job_terminated", job, "ana")
    assert "after TERM" in lab.run("ana@node1", f"jobreaper show {job}")
    (record,) = lab.json("node1", f"jobreaper show {job} --spool /home/ana/.jobreaper")
    assert (record["state"], record["how"]) == ("ended", "terminated")
    assert record["cause"] == "deleted"
