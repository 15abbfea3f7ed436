"""What a Torque job starts over ssh, and `reap`."""

import pytest

from tests.lab.torque.batch import NODES, on_sister
from tests.support import until

BOTH = "node1+node2"


@pytest.mark.parametrize("caller", ["node1", "ana@login"])
def test_reap_after_a_job_that_ran_unwired(lab, stock_batch, space, caller):
    worker = "listener {}/{} --detach --save 0".format
    job = stock_batch.submit(
        space, f"{worker(space, 'first')}; {on_sister(space, worker(space, 'sister'))}", nodes=BOTH
    )
    stock_batch.finish(job)
    if caller == "node1":  # the server forgets it, which leaves the accounting
        lab.run("node1", f"qdel -p {job}")
        until(lambda: lab.call("node1", f"qstat {job}").returncode)
    lab.run(caller, f"jobreaper reap {job.partition('.')[0]}")
    assert space.listener("first").heard == space.listener("sister").heard == ["TERM", "saved"]


@pytest.fixture(scope="module")
def wired(lab, stock_batch):
    output = lab.run("login", "jobreaper install torque -w 'node[1-2]'")
    assert output.startswith("node[1-2]:\n")
    lab.install_ssh(NODES)
    return stock_batch


@pytest.mark.parametrize("ending", ["normal end", "qdel"])
def test_no_stray_survives_over_ssh(lab, wired, space, ending):
    script = "".join(f"ssh {node} strays leave {space}/{node}; " for node in NODES)
    job = wired.submit(space, f"{script} {space.pause()}", nodes=BOTH)
    space.reach("go")
    refused = lab.call("login", f"jobreaper reap {job}")
    assert (refused.returncode, "still runs" in refused.stderr) == (1, True)
    assert space.strays("node1") == space.strays("node2") == "14 of 14"
    wired.delete(job) if ending == "qdel" else space.proceed()
    wired.finish(job)
    assert space.strays("node1") == space.strays("node2") == "0 of 14"
    assert len(lab.json("login", f"jobreaper show {job} -w node1,node2")) == 2


def test_nobody_gets_term_twice_from_a_sister_and_the_first_node(lab, wired, space):
    job = wired.submit(space, f"ssh node2 listener {space}/deaf --detach", nodes=BOTH)
    wired.finish(job)
    assert (space.listener("deaf").heard, space.listener("deaf").alive) == (["TERM", "CONT"], False)
