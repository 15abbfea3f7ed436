"""A sister that never hears of its job's end, and so runs no epilogue."""

from tests.lab.torque.batch import NODES, tell_of_an_end
from tests.support import until


def end_while_cut_off(lab, space, job):
    with lab.changed("node2", "ip link set eth0 down", "ip link set eth0 up"):
        space.proceed()
        lab.closed_record("node2", job)
    until(lambda: lab.call("node2", "ssh node1 true").returncode == 0)


def test_the_first_nodes_sweep_reaps_its_tasks(lab, batch, space):
    task = f"pbsdsh -h node1 /usr/bin/env -i /usr/local/bin/listener {space}/log --detach --save 0"
    with lab.policy("node2", "ssh_timeout: 1"):
        job = batch.submit(space, f"{task}; {space.pause()}", nodes="node2+node1")
        space.reach("go")
    listener = space.listener("log").ready()
    tell_of_an_end(lab, "node1", job.partition(".")[0], cookie="0" * 32)  # of an earlier run
    assert (listener.alive, listener.heard) == (True, [])

    end_while_cut_off(lab, space, job)
    assert (listener.alive, listener.heard) == (True, [])
    lab.run("node2", "jobreaper sweep")
    assert listener.heard == ["TERM", "saved"]
    lab.closed_record("node1", job)


def test_it_reaps_the_logins_of_that_runs_last_seconds_and_of_no_other_run(lab, batch, space):
    login = f"ssh -n node1 listener {space}/{{}} --detach --save 0"
    script = f"{login.format('own')}; PBS_JOBCOOKIE={'0' * 32} {login.format('other')}"
    for node in NODES:
        lab.run(node, "jobreaper install ssh")
    with lab.policy("node2", "ssh_timeout: 60"):
        job = batch.submit(space, f"{script}; {space.pause()}", nodes="node2+node1")
        space.reach("go")
    own, other = (space.listener(name).ready() for name in ("own", "other"))
    end_while_cut_off(lab, space, job)
    lab.run("node2", "jobreaper sweep")
    assert own.heard == ["TERM", "saved"]
    assert (other.alive, other.heard) == (True, [])


def test_the_first_nodes_epilogue_reaps_the_tasks_of_a_sister_whose_mom_is_away(lab, batch, space):
    task = f"pbsdsh -h node1 /usr/bin/env -i /usr/local/bin/listener {space}/{{}} --detach --save 0"
    batch.submit(space, f"{task.format('other')}; exec sleep 600")
    job = batch.submit(space, f"{task.format('own')}; {space.pause()}", nodes="node2+node1")
    space.reach("go")
    own, other = (space.listener(name).ready() for name in ("own", "other"))
    with batch.mom_stopped("node1"):
        space.proceed()
        lab.closed_record("node2", job)
        assert own.heard == ["TERM", "saved"]
        lab.closed_record("node1", job)
    assert (other.alive, other.heard) == (True, [])


def test_where_no_hook_came_a_task_is_shown_as_a_rogue_and_left_to_reap(lab, batch, space):
    task = f"pbsdsh -h node1 /usr/local/bin/listener {space}/log --detach --save 0"
    with lab.sabotaged("node1", "schedulers/torque/hook.py", "raise ImportError"):
        job = batch.submit(space, f"{task}; {space.pause()}", nodes="node2+node1")
        space.reach("go")
    listener = space.listener("log").ready()
    with batch.mom_stopped("node1"):
        space.proceed()
        lab.closed_record("node2", job)
    until(lambda: batch.status(job)["job_state"] == "C")
    lab.run("node1", f"momctl -c {job}")
    assert listener.pid in [each["pid"] for each in lab.processes("node1", "--rogue")]
    assert (listener.alive, listener.heard) == (True, [])
    lab.call("node2", f"jobreaper reap {job} --pid node1:{listener.pid}")
    assert listener.heard == ["TERM", "saved"]
