"""A damaged file is reported, stops no other work, and costs its job nothing. Case E4."""

from pathlib import Path

import pytest

from jobreaper.doctor import node as doctor
from jobreaper.errors import Failure
from jobreaper.reboots import on_node
from jobreaper.residue import scratch_folders
from jobreaper.state import job_files, last_sweep, refused_ends
from tests.simulated import commands
from tests.simulated.commands import sweep
from tests.simulated.jobs import sge_job, slurm_job, torque_job

each_scheduler = pytest.mark.parametrize(
    ("scheduler", "start"), [("sge", sge_job), ("slurm", slurm_job), ("torque", torque_job)]
)


def damage(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("{}")
    return f"{path} is damaged"


def damage_file_of(job):
    return damage(f"{job_files._JOBS}/{job.described.key}")


def is_told(complaint, lines):
    return any(complaint in line for line in lines)


def is_told_by_doctor(complaint):
    return is_told(complaint, [finding.problem for finding in doctor._of_state()])


@each_scheduler
def test_other_jobs_are_reaped_and_the_damaged_one_is_reported_and_left(node, scheduler, start):
    commands.install(scheduler, batch="enforce")
    damaged, ending, lost = start(node, "7"), start(node, "8"), start(node, "9")
    damaged.leave()
    strays = {ending.leave(), lost.leave()}
    complaint = damage_file_of(damaged)
    damaged.vanish()
    lost.vanish()
    ending.end()
    assert is_told(complaint, commands.ps(node)["doubts"])
    assert is_told(complaint, sweep(node)) and is_told_by_doctor(complaint)
    assert node.signalled() - {ending.script} == strays
    assert commands.rogues(node) == set()


def test_its_record_and_its_scratch_folder_stay(node):
    commands.install("sge", batch="enforce")
    scratch = node.disk.folder("/scratch")
    node.set_policy(scratch=str(scratch), expire_after=1.0, spool_limit=0)
    job = sge_job(node)
    damage_file_of(job)
    job.vanish()
    node.reboot()  # so that its record is closed, and could expire
    node.clock.advance(3600)
    sweep(node)
    scratch_folders.discard(job.described)
    assert commands.records(node, "7") and (scratch / "sge-7").is_dir()


def test_its_own_hook_does_not_take_it_for_an_untracked_job(node):
    damage_file_of(slurm_job(node, "7"))
    with pytest.raises(Failure, match="is damaged"):
        job_files.of_job("slurm", "7", "")
    assert job_files.of_job("slurm", "70", "") == []


def test_its_node_is_not_rebooted(node):
    damage_file_of(sge_job(node))
    with pytest.raises(Failure, match="is damaged"):
        on_node.reboot({"boot_id": node.boot_id, "turn": 1.0, "command": "true"})


@each_scheduler
def test_damaged_notes_of_install_stop_neither_ps_nor_sweep(node, scheduler, start):
    commands.install(scheduler, batch="enforce")
    job = start(node)
    stray = job.leave()
    job.vanish()
    damage(commands.notes_of(scheduler))
    sweep(node)
    assert stray in commands.listed(node) and node.signalled() == set()


def test_sweep_says_once_that_its_own_notes_were_damaged(node):
    complaint = damage(last_sweep._PATH)
    assert is_told(complaint, sweep(node)) and sweep(node) == []


def test_a_damaged_refused_end_is_reported(node):
    complaint = damage(f"{refused_ends._FOLDER}/sge_7_1")
    assert is_told(complaint, sweep(node)) and is_told_by_doctor(complaint)


def test_a_damaged_scratch_link_keeps_no_other_folder(node):
    commands.install("sge", batch="enforce")
    scratch = node.disk.folder("/scratch")
    node.set_policy(scratch=str(scratch))
    job = sge_job(node)
    complaint = damage(f"{scratch_folders._MADE}/1001_sge_9_1")
    job.end()
    assert not (scratch / "sge-7").exists()
    assert is_told(complaint, sweep(node)) and is_told_by_doctor(complaint)
