"""Under Slurm, what looks like a job's and must get no signal."""

from contextlib import nullcontext

import pytest

from tests.lab.cluster import bystander, leftover
from tests.lab.slurm.partition import CONF, Partition, running_slurm
from tests.lab.wrong_signals import (
    AS_ROOT,
    REAP_SYSTEM_JOBS,
    REAPED,
    Daemon,
    atd,
    await_end,
    end_all,
    is_running,
    let_ana_become_root,
    listeners_of,
    rules_for,
    rules_reported,
    running,
    stray,
    touched,
    verdict_on,
    work,
)
from tests.support import until

HOOK = "/var/lib/jobreaper/hooks/slurm_hook"
WIRE = "jobreaper install slurm --queue all --queue second"
AS_SLURM = "setpriv --reuid slurm --regid slurm --clear-groups"
CONTROLLER_PID = "/var/spool/slurmctld/pid"


def slurmd(lab):
    return Daemon(lab, "node1", "slurmd", "/run/slurmd.pid")


@pytest.fixture(scope="module")
def lab():
    """As on Debian, the controller runs as `slurm`."""
    with running_slurm("linuxproc") as lab:
        Daemon(lab, "node1", "slurmctld", "/run/slurmctld.pid").stop()
        settings = (
            f"SlurmUser=slurm SlurmctldPidFile={CONTROLLER_PID}"
            " 'PartitionName=second Nodes=ALL' 'PartitionName=stock Nodes=ALL'"
        )
        lab.run("node1", f"printf '%s\\n' {settings} >>{CONF}")
        lab.run("node1", "chown -R slurm: /var/spool/slurmctld /var/log/slurmctld.log")
        slurmd(lab).restart()
        Daemon(lab, "node1", f"{AS_SLURM} slurmctld", CONTROLLER_PID).restart()
        let_ana_become_root(lab, "node1")
        yield lab


@pytest.fixture(scope="module")
def slurm(lab):
    """On node1, the partitions `all` and `second` are enforced, and `stock` is not wired."""
    lab.run("node1", WIRE)
    return Partition(lab)


@pytest.fixture
def space(lab):
    workspace = lab.workspace()
    with bystander(lab, "ana@node1"):
        yield workspace
    end_all(lab, "node1", workspace)
    until(lambda: lab.call("login", "squeue -h").stdout == "")


def submit(lab, space, name, script, partition="all", user="ana"):
    path = space.script(f"job-{name}", script)
    options = f"--parsable -D {space} -p {partition} -w node1"
    return lab.run(f"{user}@login", f"sbatch {options} {path}")


def test_a_driver_that_keeps_its_childs_id_in_slurm_job_id(lab, slurm, space):
    child = space.script("child", f"{stray(space)}; {space.pause()}")
    script = f"""
        SLURM_JOB_ID=$(sbatch --parsable -p all -w node1 {child})
        echo $SLURM_JOB_ID >{space}/id
        {space.pause("submitted")}
        {work(space, "driver")}
    """
    submit(lab, space, "driver", script, "stock")
    space.reach("go")
    space.proceed("submitted")
    drivers = listeners_of(space, "driver")
    space.proceed()
    slurm.finish(space.outside("id").read_text().strip())
    lab.call("node1", "jobreaper sweep")
    assert touched(drivers) == {}
    assert space.listener("stray").heard == REAPED


@pytest.mark.parametrize("route", ["at", "a file that her login reads"])
def test_variables_that_have_travelled_bring_no_signal(lab, slurm, space, route):
    task = space.script("task", work(space, "task"))
    send = f"at -M -f {task} now" if route == "at" else f"export -p >{space}/variables"
    with running(atd(lab, "node1")) if route == "at" else nullcontext():
        job = submit(lab, space, "sender", f"{stray(space)}; {send}; {space.pause()}")
        space.reach("go")
        if route != "at":
            lab.start("ana@login", f"ssh node1 '. {space}/variables; {task}'")
        tasks = listeners_of(space, "task")
        space.proceed()
        slurm.finish(job)
        lab.call("node1", "jobreaper sweep")
    assert touched(tasks) == {}
    assert space.listener("stray").heard == REAPED


def test_what_roots_job_leaves_is_spared(lab, slurm, space):
    roots = submit(lab, space, "roots", stray(space, "roots"), user="root")
    anas = submit(lab, space, "anas", stray(space, "anas"))
    for job in (roots, anas):
        slurm.finish(job)
    lab.run("node1", "jobreaper sweep")
    assert touched([space.listener("roots")]) == {}
    assert leftover(lab.closed_record("node1", roots), space.listener("roots"))["fate"] == "spared"
    assert space.listener("anas").heard == REAPED


@pytest.mark.parametrize("way", ["root", "sudo"])
def test_a_job_restarts_slurmd(lab, slurm, space, way, request):
    daemon = slurmd(lab)
    request.addfinalizer(daemon.restart)
    script = f"{stray(space)}; {AS_ROOT.get(way, '')} {daemon.restart_script(space)}"
    user = "root" if way == "root" else "ana"
    with lab.policy("node1", REAP_SYSTEM_JOBS) if way == "root" else nullcontext():
        first = submit(lab, space, "first", f"{script}; {space.pause()}", user=user)
        space.reach("go")
        restarted = daemon.pid
        submit(lab, space, "ben", work(space, "ben"), user="ben")
        submit(lab, space, "wired", work(space, "wired"), user=user)
        submit(lab, space, "unwired", work(space, "unwired"), "stock", user)
        later = listeners_of(space, "ben", "wired", "unwired")
        space.proceed()
        lab.closed_record("node1", first)
        lab.call("node1", "jobreaper sweep")
    assert (is_running(lab, "node1", restarted), touched(later)) == (True, {})
    assert space.listener("stray").heard == REAPED

    lab.run("node1", f"kill {later[0].pid}")
    assert await_end(later[1]) == REAPED
    assert (is_running(lab, "node1", restarted), touched(later[2:])) == (True, {})


@pytest.mark.parametrize("since", ["its start", "later"])
def test_a_rule_reaps_in_an_enforced_partition_and_reports_in_the_others(lab, slurm, space, since):
    partitions = {"enforced": "all", "observed": "second", "unwired": "stock"}
    observe = "jobreaper install slurm --queue second --observe"
    with lab.changed("node1", observe if since == "its start" else "true", WIRE):
        for name, partition in partitions.items():
            submit(lab, space, name, work(space, name, f"--name {name}"), partition)
        enforced = listeners_of(space, "enforced")
        others = listeners_of(space, "observed", "unwired")
        lab.run("node1", observe)
        with lab.policy("node1", rules_for(partitions)):
            swept = lab.call("node1", "jobreaper sweep")
    assert touched(others) == {}
    assert (swept.returncode, rules_reported(swept.stdout)) == (1, {"observed", "unwired"})
    assert [each.heard for each in enforced] == [REAPED] * 2


def lose_job(lab, slurm, space, partition):
    """No Epilog comes. Gives what the job has left."""
    script = f"{stray(space, partition)}; {space.pause(f'{partition}.go')}"
    job = submit(lab, space, partition, script, partition)
    space.reach(f"{partition}.go")
    with lab.changed("node1", f"chmod -x {HOOK}", f"chmod +x {HOOK}"):
        space.proceed(f"{partition}.go")
        slurm.finish(job)
    return space.listener(partition)


@pytest.mark.parametrize("option", ["--queue second", ""], ids=["one partition", "all"])
def test_after_uninstall_sweep_leaves_what_a_lost_job_left(lab, slurm, space, option):
    wired = lose_job(lab, slurm, space, "all")
    if not option:
        lab.run("node1", "jobreaper sweep")
    unwired = lose_job(lab, slurm, space, "second")
    with lab.changed("node1", f"jobreaper uninstall slurm {option}", WIRE):
        lab.call("node1", "jobreaper sweep; jobreaper sweep")
    assert touched([unwired]) == {}
    assert wired.heard == REAPED


def test_a_rule_never_touches_slurms_own_daemons(lab, slurm, space):
    """Last in this file, as a failure costs the lab its controller."""
    controller = lab.run("node1", f"cat {CONTROLLER_PID}")
    daemons = lab.run("node1", "ps -o pid= -U slurm").split()
    assert controller in daemons
    verdicts = {verdict_on(lab, "node1", pid) for pid in daemons}
    lab.run("ana@node1", stray(space, "slurm-monitor"))
    with lab.policy("node1", "rules: {old: {command: slurm, max_age: 1ms, action: reap}}"):
        lab.call("node1", "jobreaper sweep")
    assert [pid for pid in daemons if not is_running(lab, "node1", pid)] == []
    assert verdicts == {"system"}
    assert space.listener("slurm-monitor").heard == REAPED
