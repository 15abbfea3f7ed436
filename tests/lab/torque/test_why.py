"""A different and right answer for each way that a job ends."""

import pytest

from tests.lab import any_host
from tests.lab.torque.batch import on_sister
from tests.support import until


def why(lab, batch, job):
    batch.finish(job)
    lab.closed_record("node1", job)
    return lab.why("node1", job)


@pytest.mark.parametrize("status", [0, 3])
def test_a_normal_exit_with_something_left_in_its_session(lab, batch, space, status):
    answer = why(lab, batch, batch.submit(space, f"sleep 99 & exit {status}"))
    assert (answer["cause"], answer["exit_status"]) == ("exit", status)


@pytest.mark.parametrize("nodes", ["node1", "node1+node2"])
def test_qdel(lab, batch, space, nodes):
    job = batch.submit(space, space.pause(), nodes=nodes)
    space.reach("go")
    batch.delete(job)
    assert why(lab, batch, job)["cause"] == "deleted"
    assert lab.json("login", f"jobreaper why {job} -w node1,node2")["cause"] == "deleted"


def test_a_status_that_a_restarted_mom_has_lost_is_not_given_as_0(lab, batch, space):
    job = batch.submit(space, f"{space.pause()}; exit 5")
    space.reach("go")
    until(lambda: batch.status(job)["job_state"] == "R")
    batch.restart_mom("node1")
    until(lambda: job in lab.call("node1", "momctl -d 1").stdout)
    space.proceed()
    assert batch.finish(job) == 0
    answer = why(lab, batch, job)
    assert (answer["cause"], answer["exit_status"], "restarted" in answer["sentence"]) == (
        "unknown",
        None,
        True,
    )


def test_walltime(lab, batch, space):
    answer = why(lab, batch, batch.submit(space, space.pause(), "-l walltime=2"))
    assert (answer["cause"], "walltime" in answer["sentence"]) == ("time-limit", True)


def outside_kill(lab, batch, space, victim):
    job = batch.submit(space, f"echo {victim} >{space}/pid; {space.pause()}")
    space.reach("go")
    until(lambda: batch.status(job)["job_state"] == "R")
    lab.run("ana@node1", space.script("killer", f"kill -KILL $(cat {space}/pid)"))
    return why(lab, batch, job)


def test_an_outside_kill(lab, batch, space):
    answer = outside_kill(lab, batch, space, "-$(ps -o sid= -p $$ | tr -d ' ')")
    assert (answer["cause"], answer["sentence"]) == ("signal", "It was killed by KILL.")


def test_the_witness_names_who_killed_the_script(lab, batch, space, witnessed):
    answer = outside_kill(lab, batch, space, "$$")
    assert (answer["cause"], answer["sender"]["name"]) == ("signal", "killer")


def test_any_host_answers_for_a_job_on_two_nodes(lab, batch, space):
    leave = f"listener {space}/{{}} --detach --save 0".format
    script = f"{leave('first')}; {on_sister(space, leave('sister'))}; exit 3"
    job = batch.submit(space, script, nodes="node1+node2")
    batch.finish(job)
    any_host.check_answers(lab, job, "exit", ("node1", "node2"))
    any_host.check_admins_answer(lab, job, "exit", ("node1", "node2"))
