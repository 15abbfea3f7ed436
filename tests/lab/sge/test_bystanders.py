"""Nothing else is touched. Beside each test here the owner's login is watched too."""

from contextlib import nullcontext

import pytest

from tests.lab.cluster import bystander, leftover
from tests.support import until

on_both_kinds_of_host = pytest.mark.parametrize("cgroups", [True, False], ids=["cgroup", "bare"])


def host(lab, cgroups):
    return nullcontext() if cgroups else lab.without_cgroup_tree("node1")


@on_both_kinds_of_host
def test_her_other_jobs_and_the_other_task_of_her_array_get_no_signal(lab, grid, space, cgroups):
    """Case 8."""
    with host(lab, cgroups):
        script = "listener {0}-daemon --detach --save 0; listener {0} --save 0"
        array = grid.submit(space, script.format(f"{space}/task$SGE_TASK_ID"), "-t 1-2")
        other = grid.submit(space, script.format(f"{space}/other"))
        stock = grid.submit(space, script.format(f"{space}/stock"), queue="stock.q@node1")
        for name in ("task1", "task2", "other", "stock"):
            space.listener(name).ready()
        grid.delete(f"{array}.1")
        record = lab.closed_record("node1", f"{array}.1")
        assert space.listener("task1-daemon").heard == ["TERM", "saved"]
        assert (record["job"], record["fates"]["spared"]) == (f"{array}.1", 0)
        for name in ("task2", "other", "stock"):
            for listener in (space.listener(name), space.listener(f"{name}-daemon")):
                assert (listener.alive, listener.heard) == (True, [])
        grid.delete(f"{array}.2 {other} {stock}")
        for job in (other, stock, array):
            grid.finish(job, attempts=None)


@on_both_kinds_of_host
@pytest.mark.parametrize("variable", ["JOB_ID", "SGE_JOB_SPOOL_DIR"])
def test_a_login_that_exports_the_jobs_variables_is_only_reported(
    lab, grid, space, cgroups, variable
):
    """Case 9, with a login and a tmux that start after the job."""
    with host(lab, cgroups):
        job = grid.submit(space, f"echo ${variable} >{space}/value; {space.pause()}")
        space.reach("go")
        export = f"{variable}={space.outside('value').read_text().strip()}"
        tmux = f"tmux -L {job} new -d 'listener {space}/tmux'"
        lab.run("ana@login", f'ssh node1 "{tmux}"')
        in_tmux = space.listener("tmux").ready()
        with bystander(lab, "ana@node1", export) as login:
            grid.delete(job)
            grid.finish(job)
            found = leftover(lab.closed_record("node1", job), login)
    assert (found["fate"], found["reason"]) == ("spared", "only its environment names the job")
    assert (in_tmux.alive, in_tmux.heard) == (True, [])
    lab.run("node1", f"kill -KILL {in_tmux.pid}")


@pytest.mark.parametrize("ending", ["normal end", "qdel"])
@pytest.mark.parametrize("account", ["root@", "ben@", "", "root@, as the owner"])
def test_a_daemon_of_the_sites_prolog_is_reported_and_spared(lab, grid, space, account, ending):
    account, drops, _ = account.partition(",")
    become = "setpriv --reuid ana --regid ana --init-groups" if drops else ""
    is_hers = bool(drops or not account)
    prolog = space.script("prolog", f"{become} listener {space}/daemon --detach")
    space.outside("output").touch()
    space.outside("output").chmod(0o666)
    with grid.queue_setting("prolog", f"{account}{prolog}"):
        job = grid.submit(space, f"listener {space}/stray --detach; {space.pause()}")
        space.reach("go")
    grid.delete(job) if ending == "qdel" else space.proceed()
    grid.finish(job)
    record = lab.closed_record("node1", job)
    daemon = space.listener("daemon")
    assert (daemon.alive, daemon.heard, space.listener("stray").alive) == (True, [], False)
    found = leftover(record, daemon)
    assert (found["fate"], record["fates"]["spared"]) == ("spared", 1)
    assert found["reason"] == ("started by a site's hook" if is_hers else "another account's")
    assert bool(found["command"]) == is_hers  # she is not shown what is not hers
    lab.run("node1", f"kill -KILL {daemon.pid}")


@pytest.mark.parametrize("node", ["node1", "node2"])
def test_the_end_of_a_task_harms_nothing_until_its_job_ends(lab, grid, space, node):
    script = f"""
        listener {space}/master --detach --save 0
        qrsh -inherit {node} listener {space}/first --detach --save 0
        qrsh -inherit {node} listener {space}/second --detach --save 0
        qrsh -inherit {node} true
        {space.pause()}
    """
    job = grid.submit(space, script, "-pe tight 4 -masterq all.q@node1", queue="all.q")
    space.reach("go")

    def ended_tasks():
        (record,) = lab.records(node, job)
        return [event for event in record["events"] if event["event"] == "end"]

    until(lambda: len(ended_tasks()) == 3)
    listeners = [space.listener(name) for name in ("master", "first", "second")]
    assert [(each.alive, each.heard) for each in listeners] == [(True, [])] * 3
    space.proceed()
    grid.finish(job, attempts=None)
    until(lambda: not any(each.alive for each in listeners))
    assert [each.heard for each in listeners] == [["TERM", "saved"]] * 3
    until(lambda: lab.closed_record(node, job)["fates"]["ended"] == (3 if node == "node1" else 2))


def test_a_later_job_that_is_given_the_group_id_of_an_ended_task_gets_no_signal(lab, grid, space):
    task = space.script("task", f"id -G; listener {space}/leftover --detach --save 0")
    script = f"qrsh -inherit node2 {task} >{space}/groups; {space.pause()}"
    job = grid.submit(space, script, "-pe tight 2 -masterq all.q@node1", queue="all.q")
    space.reach("go")
    group = space.outside("groups").read_text().split()[-1]
    until(lambda: "end" in [event["event"] for event in lab.records("node2", job)[0]["events"]])
    grid.set_global("gid_range", f"{group}-{int(group) + 1}")
    look = "qrsh -now n -q stock.q@node2 id -G"
    until(lambda: group in lab.run("ana@login", look).split())
    script = f"id -G >{space}/groups$SGE_TASK_ID; listener {space}/later$SGE_TASK_ID"
    later = grid.submit(space, script, "-t 1-2", queue="stock.q@node2")
    listeners = [space.listener(f"later{task}").ready() for task in (1, 2)]
    grid.set_global("gid_range", "65400-65500")
    assert group in "".join(space.outside(f"groups{task}").read_text() for task in (1, 2))
    space.proceed()
    until(lambda: lab.closed_record("node2", job)["fates"]["ended"])
    assert space.listener("leftover").heard == ["TERM", "saved"]
    assert [(each.alive, each.heard) for each in listeners] == [(True, [])] * 2
    grid.delete(later)
    grid.finish(later, attempts=None)


def test_a_queue_that_is_not_wired_is_left_as_stock(lab, grid, space):
    facts = "ulimit -Hw; cat /proc/self/cgroup; grep addgrp_kill $SGE_JOB_SPOOL_DIR/config"
    parent = "ps -o comm= -p $(ps -o ppid= -p $(cat $SGE_JOB_SPOOL_DIR/pid))"
    script = space.script("job", f"{facts}; {parent}; strays leave {space}/strays; echo $JOB_ID")
    lines = lab.run("ana@login", f"qrsh -now n -q stock.q@node1 {script}").splitlines()
    grid.finish(lines[-1])
    assert lines[0] == "unlimited"
    assert lines[-4:-1] == ["0::/system", "enable_addgrp_kill=1", "sge_execd"]
    assert space.strays() == "12 of 14"
    assert lab.records("node1", lines[-1]) == []


@pytest.mark.parametrize("is_reached", [True, False], ids=["wrapper", "wrapper not reached"])
def test_a_deleted_jobs_tmux_is_handed_to_her_other_job_and_ends_with_it(
    lab, grid, space, is_reached
):
    """Case C1."""
    first = grid.submit(space, f"tmux new -d 'sleep 300'; listener {space}/main --save 0")
    space.listener("main").ready()
    if not is_reached:
        lab.run("node1", "rm /run/jobreaper/sge/*")
    second = grid.submit(space, f"tmux new -d 'listener {space}/work --save 0'; {space.pause()}")
    work = space.listener("work").ready()
    grid.delete(first)
    grid.finish(first)
    assert (work.alive, work.heard) == (True, [])
    assert space.listener("main").heard == ["TERM", "saved"]
    assert f"handed to job {second}" in leftover(lab.closed_record("node1", first), work)["reason"]
    space.proceed()
    grid.finish(second)
    assert not work.alive
    assert leftover(lab.closed_record("node1", first), work)["fate"] == "ended"
