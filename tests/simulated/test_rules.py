"""The admin's rules for helper processes, as `sweep` keeps to them."""

import pytest

from jobreaper.config.policy import Rule
from tests.simulated import commands
from tests.simulated.clock import HOUR, MINUTE
from tests.simulated.commands import sweep
from tests.simulated.jobs import sge_job, slurm_job
from tests.simulated.node import ANA, BEN, ROOT, SLURM


def set_rule(node, **keys):
    rule = Rule("monitors", **{"program": "monitor", "action": "reap", **keys})
    node.set_policy(rules=(rule,))


def monitor(node, user=ANA, **traits):
    return node.start("monitor", uid=user.uid, **traits)


def test_what_is_too_old_is_reaped_and_recorded_but_not_what_it_started(node):
    set_rule(node, max_age=HOUR)
    old = monitor(node)
    node.start("child", old)
    node.clock.advance(HOUR)
    monitor(node)
    assert commands.ps_row(node, old)["rule"] == "monitors"
    assert sweep(node, dry_run=True) == [
        "rule-monitors: would reap 1 process of ana over its limits!"
    ]
    assert node.signalled() == set()
    assert sweep(node) == ["rule-monitors: 1 reaped of ana"]
    assert node.signalled() == {old}
    (record,) = commands.records(node, "rule-monitors")
    assert [each["evidence"] for each in record.leftovers()] == [["rule"]]


def test_a_count_is_for_each_user_and_keeps_the_youngest(node):
    set_rule(node, max_count=1)
    anas = [monitor(node) for _ in range(3)]
    monitor(node, BEN)
    sweep(node)
    assert node.signalled() == set(anas[:2])


def test_a_report_is_printed_each_time_and_recorded_once(node):
    set_rule(node, max_count=0, action="report")
    monitor(node)
    assert sweep(node) == sweep(node) == ["rule-monitors: 1 process of ana over its limits!"]
    assert len(commands.records(node, "rule-monitors")) == 1
    assert node.signalled() == set()


def test_a_rule_keeps_out_of_running_jobs(node):
    set_rule(node, max_count=0)
    sge_job(node).run("monitor")
    slurm_job(node, "8", hooked=False).run("monitor")
    assert sweep(node) == [] and node.signalled() == set()


def test_a_rule_for_jobs_reaps_only_in_an_enforced_one(node):
    """Case A4."""
    commands.install("slurm", batch="enforce", trial="observe")
    set_rule(node, max_count=0, in_jobs=True)
    enforced = slurm_job(node, "7").run("monitor")
    slurm_job(node, "8", queue="trial").run("monitor")
    slurm_job(node, "9", queue="other", hooked=False).run("monitor")
    assert sweep(node) == [
        "rule-monitors: 2 processes of ana over its limits!",
        "rule-monitors: 1 reaped of ana",
    ]
    assert node.signalled() == {enforced}


def test_a_rule_for_jobs_only_reports_in_a_job_that_cannot_be_named(node):
    set_rule(node, max_count=0, in_jobs=True)
    monitor(node, cgroup="/system.slice/slurmstepd.scope/job_9/step_0")
    assert sweep(node) == ["rule-monitors: 1 process of ana over its limits!"]
    assert node.signalled() == set()


@pytest.mark.parametrize("observer", ["policy", "wiring"])
def test_on_a_node_that_only_observes_a_rule_only_reports(node, observer):
    set_rule(node, max_count=0)
    if observer == "policy":
        node.set_policy(mode="observe")
    else:
        commands.install("slurm", others="observe")
    monitor(node)
    assert sweep(node) == ["rule-monitors: 1 process of ana over its limits!"]
    assert node.signalled() == set()


def test_a_rule_never_reaches_the_schedulers_daemons(node):
    """Case A6."""
    set_rule(node, program="", command="slurm", max_age=MINUTE)
    daemons = {node.start("slurmctld", uid=SLURM.uid), node.start("slurmd", uid=ROOT.uid)}
    hers = node.start("slurm-watcher", uid=ANA.uid)
    node.clock.advance(HOUR)
    assert daemons <= commands.listed(node, verdicts=["system"])
    sweep(node)
    assert node.signalled() == {hers}


def test_a_rule_spares_the_shell_that_runs_the_sweep(node):
    set_rule(node, max_count=0)
    node.caller.ppid = monitor(node).pid
    assert sweep(node) == [] and node.signalled() == set()


def test_a_stuck_process_is_not_killed_again_at_each_sweep(node):
    set_rule(node, max_count=0)
    stuck = monitor(node, is_stuck=True)
    assert sweep(node) == ["rule-monitors: 1 STUCK of ana!"]
    sweep(node)
    assert stuck.signals.count("KILL") == 1


def job_manager(node, tag, *job_ids):
    """Globus's, with its lock and a state file for each job."""
    state = node.disk.folder("/var/lib/globus")
    lock = f"{state}/ana/node1/slurm.{tag}.lock"
    for job_id in job_ids:
        give_job(node, tag, job_id)
    arguments = ("-type", "slurm", "-state-file-dir", str(state))
    return node.start("globus-job-manager", uid=ANA.uid, arguments=arguments, open_files=(lock,))


def give_job(node, tag, job_id):
    path = node.disk.folder(f"/var/lib/globus/ana/{tag}/slurm") / f"job.{job_id}"
    path.write_text(f"contact\n0\n2\n0\n{job_id}\nrsl\ncache\nslurm\n")
    node.disk.chown(path, ANA.uid, -1)


def test_only_a_job_manager_whose_jobs_have_all_left_the_queue_is_reaped(node):
    set_rule(node, program="globus-job-manager", jobs_gone=True)
    assert sweep(node) == []
    node.servers.tell_slurm("8", ANA, "PENDING", 0)
    idle, busy = job_manager(node, "idle", "6"), job_manager(node, "busy", "7", "8")
    assert commands.listed(node, managers=True, jobs=["8"]) == {busy}
    node.servers.are_down = True
    assert "queue could not be read" in sweep(node)[0] and node.signalled() == set()
    node.servers.are_down = False
    sweep(node)
    assert node.signalled() == {idle}


def test_a_job_manager_that_takes_a_job_during_the_sweep_is_spared(node):
    set_rule(node, program="globus-job-manager", jobs_gone=True)
    job_manager(node, "idle", "6")
    node.servers.meanwhile = lambda: give_job(node, "idle", "7")
    assert sweep(node) == ["rule-monitors: spared 1 of ana, whose state files changed meanwhile"]
    assert node.signalled() == set()


@pytest.mark.parametrize("is_replaced", [False, True], ids=["it lives", "it has gone"])
@pytest.mark.parametrize("title", ["slurmstepd: [8.batch]", "slurmstepd"], ids=["known", "unknown"])
def test_an_unwired_job_under_a_daemon_that_a_running_job_restarted_is_not_that_jobs(
    node, title, is_replaced
):
    commands.install("slurm", batch="enforce")
    set_rule(node, max_age=MINUTE, in_jobs=True)
    restarting = slurm_job(node, "7")
    own, tag = restarting.leave("monitor"), restarting.described.tracking.tag
    node.processes.exit(node.daemon("slurmd"))
    slurmd = restarting.leave("slurmd", uid=ROOT.uid)
    node.processes.exit(restarting.script, *restarting.supervisors)  # it is between two steps
    node.servers.tell_slurm("8", ANA, "RUNNING", node.clock.wall, "other")
    stepd = node.start("slurmstepd", title=title, tag=tag)
    node.start("monitor", node.start("script", stepd, uid=ANA.uid))
    if is_replaced:
        node.processes.exit(slurmd)
        node.start("slurmd")
    node.clock.advance(HOUR)
    sweep(node)
    assert node.signalled() == {own}
