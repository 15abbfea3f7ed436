"""`ps` and `sweep` on a real Torque."""

import pytest

from tests.lab.torque.batch import on_sister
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
