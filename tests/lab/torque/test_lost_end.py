"""A sister that never hears of its job's end, and so runs no epilogue."""

from tests.lab.torque.batch import tell_of_an_end
from tests.support import until


def test_the_first_nodes_sweep_reaps_its_tasks(lab, batch, space):
    task = f"pbsdsh -h node1 /usr/bin/env -i /usr/local/bin/listener {space}/log --detach --save 0"
    with lab.policy("node2", "ssh_timeout: 1"):
        job = batch.submit(space, f"{task}; {space.pause()}", nodes="node2+node1")
        space.reach("go")
    listener = space.listener("log").ready()
    tell_of_an_end(lab, "node1", job.partition(".")[0], cookie="0" * 32)  # of an earlier run
    assert (listener.alive, listener.heard) == (True, [])

    until(lambda: int(lab.run("node1", f"ps -o etimes= -p {listener.pid}")) > 2)  # ssh_timeout
    with lab.changed("node2", "ip link set eth0 down", "ip link set eth0 up"):
        space.proceed()
        lab.closed_record("node2", job)
    until(lambda: lab.call("node2", "ssh node1 true").returncode == 0)
    assert (listener.alive, listener.heard) == (True, [])
    lab.run("node2", "jobreaper sweep")
    assert listener.heard == ["TERM", "saved"]
    lab.closed_record("node1", job)
