"""`ps` and `sweep` on a real Torque."""

import pytest

from tests.lab.torque.batch import MOM_PRIV, NODES, on_sister
from tests.support import until


def test_ps_with_no_hook_installed(lab, stock_batch, space):
    done = stock_batch.submit(space, f"listener {space}/leftover --detach")
    stock_batch.finish(done)
    running = stock_batch.submit(space, f"listener {space}/main --save 0")
    pids = {space.listener(name).pid: name for name in ("leftover", "main")}

    def verdicts(where):
        listed = lab.processes(where, "-u ana")
        return {pids[e["pid"]]: (e["verdict"], e["job"]) for e in listed if e["pid"] in pids}

    for where in ("node1", "ana@node1"):
        assert verdicts(where) == {"leftover": ("rogue", done), "main": ("live", running)}
    with lab.changed("node1", f"qsig -s suspend {running}", f"qsig -s resume {running}"):
        assert verdicts("node1")["main"] == ("live", running)
    server = lab.run("node1", "ps -C pbs_server -o pid=")
    with lab.changed("node1", f"kill -STOP {server}", f"kill -CONT {server}"):
        assert verdicts("node1") == {"leftover": ("unknown", done), "main": ("live", running)}
    lab.run("node1", f"jobreaper sweep; kill -KILL {space.listener('leftover').pid}")
    assert space.listener("leftover").heard == []
    stock_batch.delete(running)
    stock_batch.finish(running)


@pytest.mark.parametrize("node", ["node1", "node2"])
def test_a_job_that_the_mom_was_told_to_drop(lab, batch, space, node):
    def submit(name, script):
        task = f"{on_sister(space, script)} & wait" if node == "node2" else script
        job = batch.submit(space, task, nodes="node1+node2" if node == "node2" else "node1")
        space.reach(name)
        until(lambda: batch.status(job)["job_state"] == "R")
        return job

    job = submit("go", f"strays leave {space}/strays; {space.pause()}")
    other = submit("other", f"listener {space}/daemon --detach --save 0; {space.pause('other')}")
    assert lab.processes(node, "--rogue") == []
    lab.run(node, f"momctl -c {job}")
    rogues = until(lambda: lab.processes(node, "--rogue"))
    assert {each["job"] for each in rogues} == {job}
    assert space.listener("daemon").pid not in [each["pid"] for each in rogues]
    assert f"job {job}: its end hook never came" in lab.run(node, "jobreaper sweep")
    assert space.strays() == "0 of 14"
    assert (space.listener("daemon").alive, space.listener("daemon").heard) == (True, [])
    assert lab.processes(node, "--rogue") == []
    space.proceed("other")
    batch.finish(other)
    lab.call("node1", f"qdel -p {job}")


def test_a_sister_that_ran_no_task_and_lost_its_epilogue(lab, batch, space):
    lab.install_ssh(NODES)
    jobs = {}
    for name in ("lost", "other"):
        script = f"ssh node2 listener {space}/{name}.log --detach --save 0; {space.pause(name)}"
        with lab.policy("node1", "other_nodes: false"):
            jobs[name] = batch.submit(space, script, nodes="node1+node2")
            space.reach(name)
    with lab.sabotaged("node2", "__init__.py", "raise ImportError"):
        space.proceed("lost")
        batch.finish(jobs["lost"])
    until(lambda: jobs["lost"] not in lab.run("node2", f"ls {MOM_PRIV}/jobs"))
    server = lab.run("node1", "ps -C pbs_server -o pid=")
    with lab.changed("node1", f"kill -STOP {server}", f"kill -CONT {server}"):
        assert lab.run("node2", "jobreaper sweep") == ""
    assert space.listener("lost.log").heard == []
    assert f"job {jobs['lost']}: its end hook never came" in lab.run("node2", "jobreaper sweep")
    assert space.listener("lost.log").heard == ["TERM", "saved"]
    assert (space.listener("other.log").alive, space.listener("other.log").heard) == (True, [])
    space.proceed("other")
    batch.finish(jobs["other"])


def test_a_sister_whose_prologue_is_still_running_is_left(lab, batch, space):
    hook = f"{MOM_PRIV}/jobreaper-site/prologue.parallel"
    lab.write("node2", hook, f"#!/bin/sh\nPATH=/usr/bin\n{space.pause()}\n", "700")
    task = on_sister(space, f"env -i /usr/local/bin/listener {space}/log --detach --save 0")
    job = batch.submit(space, task, nodes="node1+node2")
    space.reach("go")
    until(lambda: lab.records("node2", job))
    swept = lab.run("node2", f"rm {hook}; jobreaper sweep")
    space.proceed()
    batch.finish(job)
    assert (swept, lab.closed_record("node2", job)["fates"]["ended"]) == ("", 1)
