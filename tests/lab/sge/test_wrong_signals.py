"""Under Grid Engine, what looks like a job's and must get no signal."""

from contextlib import nullcontext

import pytest

from tests.lab.cluster import POLICY, QUICK_POLICY, events, leftover
from tests.lab.sge.grid import Grid, running_grid_engine
from tests.lab.wrong_signals import (
    AS_ROOT,
    REAP_SYSTEM_JOBS,
    REAPED,
    Daemon,
    Services,
    await_end,
    cgroup_of,
    end_all,
    is_running,
    let_ana_become_root,
    listeners_of,
    rules_for,
    rules_reported,
    stray,
    touched,
    work,
)
from tests.support import until

WIRE = "jobreaper install sge --queue all.q --queue second.q"


@pytest.fixture(scope="module")
def lab():
    with running_grid_engine() as lab:
        lab.write("node1", POLICY, QUICK_POLICY)
        let_ana_become_root(lab, "node1")
        yield lab


@pytest.fixture(scope="module")
def grid(lab):
    """On node1, all.q and second.q are enforced, and stock.q is not wired. Root may submit."""
    grid = Grid(lab)
    for queue in ("second.q", "stock.q"):
        grid.add_queue(queue)
    for key in ("min_uid", "min_gid"):
        grid.set_global(key, 0)
    lab.run("node1", WIRE)
    grid.await_wrapper("node1")
    return grid


@pytest.fixture
def space(lab):
    workspace = lab.workspace()
    workspace.outside("output").touch()
    workspace.outside("output").chmod(0o666)  # jobs of several users write to it
    yield workspace
    end_all(lab, "node1", workspace)


@pytest.fixture
def execd(lab, grid):
    daemon = Daemon(lab, "node1", "sge_execd", "/var/spool/gridengine/execd/node1/execd.pid")
    yield daemon
    # A new execd takes a minute to see the end of the jobs of the one before.
    lab.call("node1", "qdel -f -u '*'")
    daemon.restart()


@pytest.mark.parametrize(
    ("user", "policy", "is_reaped"),
    [
        ("root", "", False),
        ("daemon", "", False),
        ("root", f"queues: {{second.q: {{{REAP_SYSTEM_JOBS}}}}}", False),
        ("root", f"queues: {{all.q: {{{REAP_SYSTEM_JOBS}}}}}", True),
        ("daemon", REAP_SYSTEM_JOBS, True),
    ],
    ids=["root", "system account", "asked of another queue", "asked of its queue", "asked of all"],
)
def test_what_a_system_job_leaves_is_reaped_only_if_the_policy_asks(
    lab, grid, space, user, policy, is_reaped
):
    with lab.policy("node1", policy):
        job = grid.submit(space, stray(space), user=user)
        anas = grid.submit(space, stray(space, "anas"))
        record = lab.closed_record("node1", job)
        lab.closed_record("node1", anas)
        lab.run("node1", "jobreaper sweep")
    left = space.listener("stray")
    assert (left.heard, left.alive) == ((REAPED, False) if is_reaped else ([], True))
    assert (leftover(record, left)["fate"] == "spared") == (not is_reaped)
    assert space.listener("anas").heard == REAPED


def test_deleting_roots_job_ends_its_tree_and_spares_what_has_left_it(lab, grid, space):
    job = grid.submit(space, work(space, "root", "--own-group"), user="root")
    attached, detached = listeners_of(space, "root")
    grid.delete(job)
    grid.finish(job)
    assert not attached.alive
    assert touched([detached]) == {}
    assert leftover(lab.closed_record("node1", job), detached)["fate"] == "spared"


def test_deleting_roots_qrsh_ends_its_command(lab, grid, space):
    command = f"echo \\$JOB_ID >{space}/id; exec listener {space}/log --save 0"
    session = lab.start("login", f'qrsh -now n -q all.q@node1 "{command}"')
    listener = space.listener("log").ready()
    grid.delete(space.outside("id").read_text().strip())
    session.wait(60)
    assert listener.heard == ["TERM", "saved"]


def test_a_job_whose_top_process_is_a_daemon_can_be_deleted(lab, grid, space):
    job = grid.submit(space, f"exec listener {space}/top --name supervisord", user="root")
    top = space.listener("top").ready()
    grid.delete(job)
    assert (grid.finish(job)["exit_status"], top.alive) == ("137", False)


def test_roots_job_restarts_sshd_cron_and_atd(lab, grid, space):
    with lab.policy("node1", REAP_SYSTEM_JOBS), Services(lab, "node1", space) as services:
        script = f"{stray(space)}; {services.restart_script()}; {space.pause()}"
        job = grid.submit(space, script, user="root")
        space.reach("go")
        services.start_work()
        grid.end(space, job, "normal end")
        lab.run("node1", "jobreaper sweep")
        assert services.touched() == {}
    assert space.listener("stray").heard == REAPED


def test_a_rule_reaps_in_an_enforced_queue_and_reports_in_the_others(lab, grid, space):
    queues = {"enforced": "all.q", "observed": "second.q", "unwired": "stock.q"}
    jobs = [
        grid.submit(space, work(space, name, f"--name {name}"), queue=f"{queue}@node1")
        for name, queue in queues.items()
    ]
    enforced, others = listeners_of(space, "enforced"), listeners_of(space, "observed", "unwired")
    observe = "jobreaper install sge --queue second.q --observe"
    with lab.changed("node1", observe, WIRE), lab.policy("node1", rules_for(queues)):
        swept = lab.call("node1", "jobreaper sweep")
    assert touched(others) == {}
    assert (swept.returncode, rules_reported(swept.stdout)) == (1, {"observed", "unwired"})
    assert [each.heard for each in enforced] == [REAPED] * 2
    lab.call("node1", f"qdel {' '.join(jobs)}")


def lose_job(lab, grid, space, queue):
    """Its wrapper and shepherd are killed, so no end hook comes. Gives what it has left."""
    job = grid.submit(space, f"exec listener {space}/{queue} --save 0", queue=f"{queue}@node1")
    left = space.listener(queue).ready()
    (start,) = events(lab.records("node1", job)[-1], "start")
    (wrapper, _), (shepherd, _) = start["supervisors"]
    lab.run("node1", f"kill -STOP {wrapper}; kill -KILL {shepherd} {wrapper}")
    grid.finish(job)
    return left


@pytest.mark.parametrize("option", ["--queue second.q", ""], ids=["one queue", "all"])
def test_after_uninstall_sweep_leaves_what_a_lost_job_left(lab, grid, space, option):
    wired = lose_job(lab, grid, space, "all.q")
    if not option:
        lab.run("node1", "jobreaper sweep")
    unwired = lose_job(lab, grid, space, "second.q")
    try:
        with lab.changed("node1", f"jobreaper uninstall sge {option}", WIRE):
            lab.call("node1", "jobreaper sweep; jobreaper sweep")
    finally:
        grid.await_wrapper("node1")
    assert touched([unwired]) == {}
    assert wired.heard == REAPED


@pytest.mark.parametrize("way", ["root", "root, reaped", *AS_ROOT])
def test_a_job_restarts_the_execd(lab, grid, space, execd, way):
    """Last in this file, as the execd is then slow to report the jobs' ends."""
    restart = f"{AS_ROOT.get(way, '')} {execd.restart_script(space)}"
    with lab.policy("node1", REAP_SYSTEM_JOBS) if way == "root, reaped" else nullcontext():
        script = f"{stray(space)}; {restart}; {space.pause()}"
        first = grid.submit(space, script, user="ana" if way in AS_ROOT else "root")
        space.reach("go")
        restarted, left = execd.pid, space.listener("stray")
        bens = grid.submit(space, work(space, "ben"), user="ben")
        grid.submit(space, work(space, "ana"))
        grid.submit(space, work(space, "unwired"), queue="stock.q@node1")
        later = listeners_of(space, "ben", "ana", "unwired")
        firsts_cgroup, bens_cgroup = (cgroup_of(lab, "node1", each) for each in (left, later[0]))
        space.proceed()
        lab.closed_record("node1", first)
        lab.call("node1", "jobreaper sweep")
    assert (is_running(lab, "node1", restarted), touched(later)) == (True, {})
    assert left.heard == ([] if way == "root" else REAPED)
    assert not f"{bens_cgroup}/".startswith(f"{firsts_cgroup}/")

    lab.run("node1", f"kill {later[0].pid}")
    assert await_end(later[1]) == REAPED
    until(lambda: not grid.states(bens))
    assert (is_running(lab, "node1", restarted), touched(later[2:])) == (True, {})
