"""`sweep` on jobs whose end no hook saw, or whose end left something."""

import pytest

from jobreaper.errors import Failure
from jobreaper.spool import reading
from tests.simulated import commands
from tests.simulated.clock import MINUTE
from tests.simulated.commands import sweep
from tests.simulated.jobs import htcondor_job, run_job, sge_job, slurm_job, torque_job
from tests.simulated.node import ANA, BEN

each_scheduler = pytest.mark.parametrize(
    ("scheduler", "start"), [("sge", sge_job), ("slurm", slurm_job), ("torque", torque_job)]
)


def lost(job, **traits):
    """Gives its stray."""
    stray = job.leave(**traits)
    job.vanish()
    return stray


@each_scheduler
def test_a_lost_job_is_reaped_and_closed_and_a_running_one_left(node, scheduler, start):
    commands.install(scheduler, batch="enforce")
    job, running = start(node, "7"), start(node, "8")
    stray, _ = lost(job), running.leave()
    assert commands.rogues(node) == {stray}
    assert sweep(node) == [f"{job.described.label}: its end hook never came; 1 reaped"]
    assert node.signalled() == {stray}
    assert (job.summary["how"], running.summary["state"]) == ("supervisor-lost", "running")
    assert reading.summary(job.record)["cause"] == "unknown"  # its end hook may have died instead
    assert sweep(node) == []


@each_scheduler
def test_after_uninstall_a_lost_job_gets_no_signal(node, scheduler, start):
    """Case A5."""
    commands.install(scheduler, batch="enforce")
    job = start(node)
    lost(job)
    commands.uninstall(scheduler)
    sweep(node)
    assert node.signalled() == set() and job.fates() == {"stray": "observed"}


def test_a_dry_run_says_what_it_would_do_and_changes_nothing(node):
    commands.install("sge", batch="enforce", trial="observe")
    jobs = [sge_job(node, "7"), sge_job(node, "8", queue="trial")]
    for job in jobs:
        lost(job)
    before = [(job.watch, job.record) for job in jobs]
    assert sweep(node, dry_run=True) == ["7: would reap 1 process!", "8: would observe 1 process!"]
    assert node.signalled() == set() and commands.logged(node) == []
    assert [(job.watch, job.record) for job in jobs] == before


def test_an_observed_jobs_stray_is_reported_once_and_watched_until_it_leaves(node):
    commands.install("sge", batch="observe")
    job = sge_job(node)
    stray = lost(job)
    assert sweep(node) == ["7: its end hook never came; 1 observed!"]
    commands.install("sge", batch="enforce")
    assert sweep(node) == [] and commands.rogues(node) == {stray}
    node.processes.exit(stray)
    assert sweep(node) == [] and job.watch is None
    assert node.signalled() == set()


def test_a_rogue_of_an_unwired_queue_is_left_to_reap(node):
    commands.install("slurm", batch="enforce")
    stray = lost(slurm_job(node, queue="other", hooked=False))
    assert commands.rogues(node) == {stray}
    assert sweep(node) == [] and node.signalled() == set()


def test_nothing_is_killed_while_the_scheduler_does_not_answer(node):
    job = slurm_job(node)
    stray = lost(job)
    node.servers.are_down = True
    assert sweep(node) == [
        "the scheduler could not be asked which jobs run: squeue got no answer!",
        "7: its supervisor is gone, but the scheduler has not let go of it!",
    ]
    assert commands.ps_row(node, stray)["verdict"] == "unknown"
    assert node.signalled() == set() and commands.logged(node) == ["sweep_left_undone"]


def test_a_job_whose_shepherds_died_is_left_until_the_qmaster_lets_go_of_it(node):
    job = sge_job(node)
    node.processes.exit(*job.supervisors)
    node.servers.sge_jobs.add("7")
    assert "has not let go" in sweep(node)[0] and node.signalled() == set()
    node.servers.sge_jobs.clear()
    sweep(node)
    assert node.signalled() == {job.script}


def test_a_slurm_job_between_two_steps_is_live(node):
    job = slurm_job(node)
    stray = lost(job)
    node.servers.tell_slurm("7", ANA, "RUNNING", job.started)
    assert sweep(node) == [] and commands.ps_row(node, stray)["verdict"] == "live"


def test_a_torque_job_in_its_prologue_is_closed_only_once_the_server_has_dropped_it(node):
    torque_job(node, has_begun=False)
    node.servers.torque_jobs.add("7.server")
    assert sweep(node) == []
    node.servers.are_down = True
    assert sweep(node) == []
    node.servers.are_down = False
    node.servers.torque_jobs.clear()
    assert sweep(node) == ["7.server: its end hook never came"]


def test_a_later_job_with_a_lost_ones_group_id_is_spared(node):
    node.has_cgroups = False
    job = sge_job(node)
    stray = lost(job)
    node.bystanders.append(node.start("later", uid=ANA.uid, groups=stray.groups))
    sweep(node)
    assert node.signalled() == {stray}


def test_what_a_killed_run_left_is_reaped(node):
    stray = lost(run_job(node))
    assert sweep(node) == ["run-1: its end hook never came; 1 reaped"]
    assert node.signalled() == {stray}


def test_a_job_that_a_hook_is_at_work_on_is_passed_over(node):
    job = sge_job(node)
    lost(job)
    with commands.at_work_on(job.described.key):
        assert sweep(node) == []
    assert node.signalled() == set()


def test_a_second_sweep_waits_a_minute_for_the_first(node):
    began = node.clock.uptime
    with commands.at_work_on("sweep"), pytest.raises(Failure, match="another sweep"):
        sweep(node)
    assert node.clock.uptime - began >= MINUTE


def test_it_needs_root(node):
    node.caller.uid = ANA.uid
    with pytest.raises(Failure, match="needs root"):
        sweep(node)


def test_a_stuck_process_is_reported_until_it_goes_and_gets_no_more_signals(node):
    job = sge_job(node)
    stuck = job.leave(is_stuck=True)
    job.end()
    signals = list(stuck.signals)
    assert sweep(node) == ["7: 1 still STUCK!"]
    node.processes.change(stuck, is_stuck=False)
    assert sweep(node) == ["7: no longer stuck"]
    assert stuck.signals == signals and job.watch is None
    assert job.leftover(stuck)["was_stuck"] and job.fates() == {"stray": "ended"}


def test_a_cgroup_that_a_spared_process_keeps_is_removed_when_that_has_left(node):
    job = sge_job(node)
    bens = job.leave(uid=BEN.uid)
    job.end()
    assert sweep(node) == [] and list(node.cgroups.iterdir()) != []
    node.processes.exit(bens)
    assert sweep(node) == [] and list(node.cgroups.iterdir()) == []


def test_an_environment_that_the_end_could_not_read_is_tried_once_more(node):
    job = slurm_job(node, trust_marks=True)
    stray = job.leave(tag=0, is_unreadable=True)
    job.end()
    assert node.signalled() == set()
    stray.is_unreadable = False
    assert sweep(node) == ["7: 1 reaped"] and node.signalled() == {stray}


def test_a_shepherd_that_was_left_stopped_is_continued(node):
    job = sge_job(node)
    shepherd = job.supervisors[1]
    shepherd.is_stopped = True
    assert sweep(node, dry_run=True) == ["7: would continue a stopped supervisor"]
    with commands.at_work_on(job.described.key):
        assert sweep(node) == []
    assert shepherd.signals == []
    assert "continued its shepherd" in sweep(node)[0]
    assert node.processes.sent == [(shepherd, "CONT")]


def test_after_a_reboot_a_job_is_closed_and_its_evidence_ties_nothing(node):
    job = sge_job(node, nodes=("node1", "node2"))
    node.reboot()
    node.clock.advance(job.script.start)
    twin = node.start("twin", uid=ANA.uid, tag=job.script.tag, groups=job.script.groups)
    node.bystanders.append(twin)
    assert sweep(node) == ["7: closed: the node has been rebooted"]
    assert job.summary["state"] == "stale" and job.events("end")[0]["rebooted"]
    assert job.watch is None and node.other_nodes.calls == []


def test_htcondors_jobs_are_begun_and_ended_by_sweep(node):
    commands.install("htcondor")
    job = htcondor_job(node)
    assert sweep(node, dry_run=True) == [] and commands.records(node, "7.0") == []
    assert sweep(node) == [] and job.summary["state"] == "running"
    stray = lost(job)
    assert sweep(node, dry_run=True) == ["7.0: would reap 1 process!"]
    assert node.signalled() == set()
    assert sweep(node) == ["7.0: 1 reaped"] and node.signalled() == {stray}


def test_an_htcondor_job_that_left_nothing_is_closed_in_silence(node):
    commands.install("htcondor")
    job = htcondor_job(node)
    sweep(node)
    job.vanish()
    assert sweep(node, dry_run=True) == sweep(node) == []
    assert job.summary["how"] == "unseen"


def test_a_fault_in_beginning_htcondors_records_stops_nothing_else(node):
    commands.install("htcondor")
    stray = lost(sge_job(node))
    htcondor_job(node)
    node.can_fork = False
    assert sweep(node)[0].startswith("not every job of htcondor's has a record")
    node.can_fork = True
    sweep(node)
    assert node.signalled() == {stray}
