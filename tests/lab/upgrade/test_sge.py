"""An upgrade under Grid Engine's running jobs, and a cluster with nodes of both releases."""

import pytest

from tests.conftest import running_lab
from tests.lab import doctor
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander, events
from tests.lab.sge.grid import Grid
from tests.lab.upgrade.releases import assert_reaped, earlier_release, later_release
from tests.support import until

NODES = ("node1", "node2")
SCRATCH = "/run/scratch"
SEGMENT_MAKER = """#!/usr/bin/python3
import ctypes, os, sys
ctypes.CDLL(None).shmget(0, 4096, 0o1600)
os.execv("/usr/local/bin/listener", ["listener", *sys.argv[1:]])
"""


@pytest.fixture(scope="module")
def lab():
    with running_lab("sge", ["sge_qmaster", "sge_execd", "qsub"]) as lab:
        for node in NODES:
            lab.run(node, f"mkdir -p {SCRATCH}")
            lab.write(node, POLICY, f"{QUICK_POLICY}scratch: {SCRATCH}\nremove_ipc: true\n")
        yield lab


@pytest.fixture(scope="module")
def grid(lab):
    """Wired by the earlier release."""
    grid = Grid(lab)
    with earlier_release(lab, "login", *NODES):
        lab.run("login", "jobreaper install sge -w 'node[1-2]'")
        lab.install_ssh(NODES)
        for node in NODES:
            grid.await_wrapper(node)
        await_end_hooks(lab)
    with bystander(lab, "ana@node1"), bystander(lab, "ana@login", "ssh node2"):
        yield grid


def await_end_hooks(lab):
    """A hook that is loading its modules at the very moment of an upgrade gets some of each."""
    for node in NODES:
        until(lambda node=node: lab.call(node, "pgrep shepherd_cmd").returncode == 1)


def leave(space, name):
    return f"/usr/local/bin/listener {space}/{name} --detach --save 0"


def start_with_ended_task(lab, grid, space):
    """The task on node2 has left a process behind, and a waiter waits there for the job's end."""
    maker = space.script("maker", SEGMENT_MAKER)
    detached = f"setsid -f {maker} {space}/task --save 0 </dev/null >/dev/null 2>&1"
    task = space.script("task.sh", f"{detached}; until [ -s {space}/task ]; do sleep 0.1; done")
    script = f"{leave(space, 'first')}; qrsh -inherit node2 {task}"
    job = grid.submit_parallel(space, f"{script}; {space.pause()}", "tight")
    space.reach("go")
    until(lambda: lab.call("node2", "ls -l /proc/[0-9]*/fd | grep '/active_jobs$'").stdout)
    return job


def test_jobs_and_a_waiter_of_the_earlier_release_end_cleanly(lab, grid, space):
    with earlier_release(lab, *NODES):
        parallel = start_with_ended_task(lab, grid, space)
        deleted = grid.submit(space, f"{leave(space, 'deleted')}; {space.pause('stay')}")
        space.reach("stay")
    # The waiter reads the policy anew, which may by then have a key that its release lacks.
    with lab.policy("node2", "reap_system_jobs: false"), bystander(lab, "ana@node2", "JOB_ID=9"):
        lab.run("node2", "jobreaper sweep")  # which fills the policy's cache
        assert space.listener("task").heard == []
        assert lab.run("node2", f"ls {SCRATCH}")
        grid.delete(deleted)
        grid.end(space, parallel, "normal end")
        assert_reaped(lab, "node2", parallel, space.listener("task"))
    assert_reaped(lab, "node1", parallel, space.listener("first"))
    assert grid.finish(deleted)["exit_status"] != "0"
    assert_reaped(lab, "node1", deleted, space.listener("deleted"))
    for job in (parallel, deleted):
        lab.closed_record("node1", job)
    until(lambda: lab.run("node2", f"ls /run/jobreaper/jobs; ls {SCRATCH}") == "")
    (shared,) = events(lab.records("node2", parallel)[-1], "shared")
    assert [each["removed"] for each in shared["objects"]] == [True]


def test_a_waiter_of_this_release_outlasts_the_next_upgrade(lab, grid, space):
    job = start_with_ended_task(lab, grid, space)
    with later_release(lab, "node2"):
        grid.end(space, job, "normal end")
        assert_reaped(lab, "node2", job, space.listener("task"))


@pytest.mark.parametrize("earlier", NODES)
def test_nodes_of_both_releases_call_each_other(lab, grid, space, earlier):
    with earlier_release(lab, earlier):
        script = f"ssh node2 {leave(space, 'far')}; {space.pause()}"
        job = grid.submit_parallel(space, script)
        space.reach("go")
        listed = lab.run("node1", "jobreaper ps -w node2").split()
        assert str(space.listener("far").pid) in listed
        grid.end(space, job, "normal end")
        assert_reaped(lab, "node2", job, space.listener("far"))
        await_end_hooks(lab)

    # In observe mode the job's end leaves the process for `reap`.
    with earlier_release(lab, earlier), lab.policy("node1", "mode: observe"):
        job = grid.submit_parallel(space, f"ssh node2 {leave(space, 'kept')}")
        grid.finish(job, attempts=None)
        assert space.listener("kept").heard == []
        lab.run("node1", f"jobreaper reap {job}")
        assert (space.listener("kept").heard[0], space.listener("kept").alive) == ("TERM", False)


def test_a_node_of_the_earlier_release_is_not_given_a_path_that_it_lacks(lab, grid):
    with earlier_release(lab, "node2"):
        assert lab.json("login", "jobreaper install sge -w node2")["changed"] is False


def test_a_second_install_moves_the_hooks_under_a_running_job(lab, grid, space):
    def settings():
        return grid.qconf("-sconf node1") + grid.qconf("-sq all.q@node1")

    lab.run("node1", "jobreaper sweep")
    assert {(each["check"], each["is_fault"]) for each in doctor.findings(lab, "node1")} == {
        ("hook-old", False)
    }
    job = grid.submit(space, f"{leave(space, 'stray')}; {space.pause()}")
    space.reach("go")
    lab.run("node1", "jobreaper install sge && jobreaper install ssh")
    assert "/var/lib/jobreaper" not in settings() + lab.run("node1", "cat /etc/pam.d/sshd")
    assert doctor.findings(lab, "node1") == []
    grid.end(space, job, "qdel")
    assert_reaped(lab, "node1", job, space.listener("stray"))

    # node2 is still wired as the earlier release left it.
    lab.run("login", "for each in sge ssh; do jobreaper uninstall $each -w node[1-2]; done")
    assert "jobreaper" not in grid.qconf("-sq all.q") + grid.qconf("-sconf")
    assert "node" not in grid.qconf("-sconfl || :")
    for node in NODES:
        places = "/var/lib/jobreaper /etc/jobreaper-wiring /usr/libexec/jobreaper"
        left = lab.call(node, f"find {places} ! -type d -printf '%f\\n'").stdout.split()
        assert set(left) == {"shepherd_cmd", "terminate_method"}
