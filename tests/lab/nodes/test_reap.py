"""`reap`, after jobs that ran with nothing wired."""

import json

import pytest

from tests.lab.cluster import bystander
from tests.support import until


@pytest.fixture(scope="module")
def grid(lab, stock_grid):
    stock_grid.set_global("execd_params", "ENABLE_ADDGRP_KILL=false")
    for node in ("node1", "node2"):
        look = f"qrsh -now n -q all.q@{node} 'cat $SGE_JOB_SPOOL_DIR/config'"
        until(lambda look=look: "enable_addgrp_kill=0" in lab.run("ana@login", look))
    return stock_grid


def report(lab, where, command):
    return {each["node"]: each for each in json.loads(lab.call(where, f"{command} --json").stdout)}


@pytest.mark.parametrize("caller", ["login", "ana@login", "ana@node1"])
def test_it_cleans_both_nodes_and_spares_her_other_job(lab, grid, space, caller):
    script = f"strays leave {space}/first; qrsh -inherit node2 strays leave {space}/second"
    job = grid.submit_parallel(space, script, "tight")
    grid.finish(job, attempts=None)
    script = f"env -i /usr/local/bin/listener {space}/other --detach; {space.pause()}"
    other = grid.submit(space, script, queue="all.q@node2")
    space.reach("go")

    dry = lab.call(caller, f"jobreaper reap {job} --dry-run")
    assert dry.returncode == 1
    assert [line.split()[0] for line in dry.stdout.splitlines() if line.startswith("node")] == [
        "node1:",
        "node2:",
        "node3:",
    ]
    assert space.strays("first") == space.strays("second") == "12 of 14"
    with bystander(lab, "ana@node1", f"JOB_ID={job}"):
        lab.run(caller, f"jobreaper reap {job}")
    assert space.strays("first") == space.strays("second") == "0 of 14"
    assert (space.listener("other").alive, space.listener("other").heard) == (True, [])
    assert lab.json(caller, f"jobreaper show {job} -w node2")[0]["fates"]["ended"] >= 12
    lab.run("node2", f"kill -KILL {space.listener('other').pid}")
    grid.end(space, other, "qdel")


def test_a_group_id_that_her_running_job_has_by_now_is_no_evidence(lab, grid, space):
    script = f"id -G >{space}/groups; listener {space}/leftover --detach --save 0"
    job = grid.submit(space, script)
    grid.finish(job)
    group = space.outside("groups").read_text().split()[-1]
    grid.set_global("gid_range", f"{group}-{int(group) + 1}")
    until(lambda: group in lab.run("ana@login", "qrsh -now n -q all.q@node1 id -G").split())
    script = f"id -G >>{space}/later; exec env -i /usr/local/bin/listener {space}/task$SGE_TASK_ID"
    later = grid.submit(space, script, "-t 1-2")
    listeners = [space.listener(f"task{task}").ready() for task in (1, 2)]
    grid.set_global("gid_range", "65400-65500")
    assert group in space.outside("later").read_text().split()
    lab.run("login", f"jobreaper reap {job}")
    assert space.listener("leftover").heard == ["TERM", "saved"]
    assert [(each.alive, each.heard) for each in listeners] == [(True, [])] * 2
    assert "name one task" in lab.call("login", f"jobreaper reap {later}").stderr
    grid.delete(later)
    grid.finish(later, attempts=None)


def test_what_cannot_be_tied_is_listed_and_ended_when_named(lab, grid, space):
    """Case 3."""
    remote = f"ssh node2 listener {space}/{{}} --detach --save 0".format
    job = grid.submit_parallel(space, f"{remote('a')}; {remote('b')}; {space.pause()}")
    grid.end(space, job, "qdel")
    first, second = space.listener("a"), space.listener("b")
    output = lab.run("ana@login", f"jobreaper reap {job}")
    assert f"{space}/a " in output
    assert (first.heard, second.heard) == ([], [])

    with bystander(lab, "ben@node2") as stranger:
        refused = lab.call("login", f"jobreaper reap {job} --pid node2:{stranger.pid},{first.pid}")
    assert (refused.returncode, "nothing was done" in refused.stderr) == (1, True)
    result = report(lab, "ana@login", f"jobreaper reap {job} --pid node2:{first.pid}")
    (named,) = (each for each in result["node2"]["leftovers"] if each["fate"] == "ended")
    assert (named["evidence"][0], first.heard, second.heard) == ("named", ["TERM", "saved"], [])
    lab.run("login", f"jobreaper reap {job} -w node2 --pid {second.pid}")
    assert second.heard == ["TERM", "saved"]
    assert "named" in lab.run("node2", f"jobreaper show {job}")


def test_a_child_that_a_root_daemon_starts_for_the_job_is_reported(lab, grid, space):
    """Case 4."""
    child = f"setpriv --reuid ana --regid ana --clear-groups listener {space}/child"
    lab.start("node1", f"{space.pause('ask')}; {child} & exec listener {space}/daemon")
    space.reach("ask")
    job = grid.submit(space, f"echo >{space}/ask.gate")
    grid.finish(job)
    daemon, child = space.listener("daemon").ready(), space.listener("child").ready()
    untied = report(lab, "login", f"jobreaper reap {job}")["node1"]["untied"]
    assert [each["age"] > 0 for each in untied if each["pid"] == child.pid] == [True]
    assert [(each.alive, each.heard) for each in (daemon, child)] == [(True, [])] * 2
    lab.run("node1", f"kill -KILL {daemon.pid} {child.pid}")


def test_it_refuses_another_user_a_running_job_and_one_it_cannot_ask_about(lab, grid, space):
    job = grid.submit(space, f"listener {space}/daemon --detach --save 0; {space.pause()}")
    space.reach("go")
    for where, command, message in [
        ("ben@login", f"jobreaper reap {job} --force", "only she and root may reap it"),
        ("login", f"jobreaper reap {job}", "still runs"),
        ("login", f"SGE_QMASTER_PORT=1 jobreaper reap {job}", "qstat"),
        ("login", "jobreaper reap 99999", "no scheduler knows job 99999"),
    ]:
        done = lab.call(where, command)
        assert (done.returncode, message in done.stderr) == (1, True), done
    assert "has no task 9" in lab.call("login", f"jobreaper reap {job}.9 --force").stderr
    assert space.listener("daemon").heard == []
    lab.run("ana@login", f"jobreaper reap 0{job} --force")
    assert space.listener("daemon").heard == ["TERM", "saved"]
    grid.finish(job)
    done = lab.call("login", f"SGE_QMASTER_PORT=1 jobreaper reap {job}")
    assert (done.returncode, "may still run" in done.stderr) == (1, True)
