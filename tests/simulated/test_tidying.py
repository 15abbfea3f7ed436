"""`sweep` on files: snapshots, old records, claims, scratch and metrics."""

import shutil
import signal

from jobreaper.config.policy import Spare
from jobreaper.kernel.witness import TracedSignal
from tests.simulated import commands
from tests.simulated.clock import DAY, HOUR, MINUTE
from tests.simulated.commands import sweep
from tests.simulated.jobs import sge_job, slurm_job
from tests.simulated.logins import Login
from tests.simulated.node import BEN


def test_a_snapshot_is_added_only_when_the_tree_has_changed(node):
    job = sge_job(node)
    sweep(node)
    sweep(node)
    job.run("solver")
    sweep(node)
    assert [each["tree"][-1]["name"] for each in job.events("snapshot")] == ["script", "solver"]


def test_after_twenty_snapshots_a_job_gets_one_an_hour(node):
    job = sge_job(node)
    for _ in range(21):
        step = job.run("step")
        sweep(node)
        node.processes.exit(step)
    assert len(job.events("snapshot")) == 20
    node.clock.advance(HOUR)
    sweep(node)
    assert len(job.events("snapshot")) == 21


def test_a_witnessed_signal_is_recorded_once_and_the_witness_goes_with_the_policy(node):
    node.has_tracefs = True
    node.set_policy(signal_witness=True)
    job = sge_job(node)
    seen = TracedSignal(
        node.clock.uptime, signal.SIGUSR1, False, 99, "kill", job.script.pid, "script"
    )
    node.sightings.append(seen)
    sweep(node)
    sweep(node)
    assert [each["sender"]["name"] for each in job.events("witnessed")] == ["kill"]
    node.set_policy(signal_witness=False)
    sweep(node)
    assert not node.witness_is_on


def test_a_node_with_no_tracefs_does_without_the_witness(node):
    node.set_policy(signal_witness=True)
    job = sge_job(node)
    assert sweep(node) == [] and job.events("fault", "witnessed") == []


def test_old_records_expire_but_not_that_of_a_job_that_still_runs(node):
    sge_job(node, "7").end()
    sge_job(node, "8")
    node.clock.advance(89 * DAY)
    sge_job(node, "9").end()
    assert sweep(node) == []
    node.clock.advance(2 * DAY)
    assert sweep(node, dry_run=True) == ["would have expired 1 record"]
    assert sweep(node) == ["expired 1 record"]
    assert [len(commands.records(node, label)) for label in "789"] == [0, 1, 1]


def test_records_that_a_reboot_left_open_are_closed(node):
    job = sge_job(node)
    node.reboot()
    shutil.rmtree(node.disk.path("/run"))
    assert sweep(node, dry_run=True) == ["would have closed 1 record from before the last boot"]
    assert job.events("end") == []
    assert sweep(node) == ["closed 1 record from before the last boot"]
    assert job.events("end")[0]["rebooted"]


def test_a_claim_goes_once_nothing_of_its_login_is_left(node):
    gone, busy = Login(node), Login(node)
    node.processes.exit(gone.leave())
    busy.leave()
    node.clock.advance(2 * MINUTE)
    sweep(node, dry_run=True)
    assert gone.claim.exists()
    sweep(node)
    assert (gone.claim.exists(), busy.claim.exists()) == (False, True)


def test_scratch_that_a_reboot_left_is_removed_and_a_running_jobs_stays(node):
    node.set_policy(scratch=str(node.disk.path("/scratch")))
    sge_job(node, "7")
    node.reboot()
    shutil.rmtree(node.disk.path("/run"))
    slurm_job(node, "8")
    node.clock.advance(HOUR)
    assert sweep(node, dry_run=True)[-1] == "would remove 1 scratch folder"
    assert sweep(node)[-1] == "removed 1 scratch folder"
    assert [each.name for each in node.disk.path("/scratch").glob("s*")] == ["slurm-8"]


def test_scratch_waits_for_a_spared_process(node):
    entry = Spare("licences", HOUR, program=("lmgrd",))
    node.set_policy(scratch=str(node.disk.path("/scratch")), spare=(entry,))
    job = sge_job(node)
    job.leave("lmgrd")
    job.end()
    node.clock.advance(HOUR / 2)
    sweep(node)
    assert node.disk.path("/scratch/sge-7").exists()
    node.clock.advance(HOUR)
    assert sweep(node)[-1] == "removed 1 scratch folder"


def test_anothers_folder_in_a_jobs_scratch_is_kept_and_reported(node):
    node.set_policy(scratch=str(node.disk.path("/scratch")))
    job = sge_job(node)
    (node.disk.folder("/scratch/sge-7/bens", owner=BEN.uid) / "thesis").touch()
    job.end()
    node.clock.advance(HOUR)
    (line,) = sweep(node)
    assert "is still in the trash" in line and line.endswith("!")
    assert len(list(node.disk.path("/scratch").rglob("thesis"))) == 1


def test_metrics_count_the_rogues_that_the_sweep_has_left(node):
    metrics = node.disk.folder("/metrics") / "jobreaper.prom"
    node.set_policy(metrics_file=str(metrics))
    commands.install("sge", batch="enforce", trial="observe")
    for job in (sge_job(node, "7"), sge_job(node, "8", queue="trial")):
        job.leave(open_files=("/dev/nvidia0",))
        job.vanish()
    sweep(node, dry_run=True)
    assert not metrics.exists()
    sweep(node)
    assert {
        'jobreaper_processes{verdict="rogue"} 1',
        'jobreaper_rogue_processes{job_id="8",user="ana",name="stray"} 1',
        'jobreaper_rogue_device_holders{device="/dev/nvidia0"} 1',
        "jobreaper_scheduler_unknown 0",
    } <= set(metrics.read_text().splitlines())
