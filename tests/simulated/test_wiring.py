"""A job's mode, by the notes that `install` leaves on the node."""

import os

import pytest

from jobreaper.reaping import current_mode
from jobreaper.state import wiring_times
from tests.simulated import commands
from tests.simulated.jobs import run_job, sge_job, slurm_job, torque_job

each_scheduler = pytest.mark.parametrize(
    ("scheduler", "start"), [("sge", sge_job), ("slurm", slurm_job), ("torque", torque_job)]
)


@each_scheduler
def test_a_switch_to_observe_holds_at_once_and_one_back_only_for_later_jobs(node, scheduler, start):
    commands.install(scheduler, batch="enforce")
    early = start(node, "7")
    assert early.mode == "enforce"
    commands.install(scheduler, batch="observe")
    late = start(node, "8")
    assert (early.mode, late.mode) == ("observe", "observe")
    commands.install(scheduler, batch="enforce")
    assert (early.mode, late.mode) == ("enforce", "observe")


@each_scheduler
def test_damaged_notes_count_as_observing(node, scheduler, start):
    commands.install(scheduler, batch="enforce")
    job = start(node)
    job.leave()
    commands.notes_of(scheduler).write_text('{"format": 1, "mod')
    job.end()
    assert node.signalled() == set() and job.fates() == {"stray": "observed"}


@each_scheduler
@pytest.mark.parametrize("text", ["{}", '{"format": 1}', '{"modes": 1, "queues": 1}'])
def test_notes_that_lack_their_fields_count_as_observing(node, scheduler, start, text):
    commands.install(scheduler, batch="enforce")
    job = start(node)
    commands.notes_of(scheduler).write_text(text)
    assert job.mode == "observe"


def test_hooks_that_were_wired_by_hand_go_by_the_policy_alone(node):
    node.set_policy(queues=(("trial", {"mode": "observe"}),))
    jobs = [slurm_job(node, "7"), slurm_job(node, "8", queue="trial")]
    assert [job.mode for job in jobs] == ["enforce", "observe"]


def test_torques_hooks_that_were_wired_by_hand_enforce_until_they_are_removed(node):
    epilogue = node.disk.path("/var/spool/torque/mom_priv/epilogue")
    epilogue.write_text("#!/bin/sh\n# jobreaper's hook\n")
    job = torque_job(node)
    assert job.mode == "enforce"
    epilogue.unlink()
    assert job.mode == "observe"


def test_run_goes_by_the_policy_alone(node):
    commands.install("slurm", others="observe")
    assert run_job(node).mode == "enforce"


@pytest.mark.parametrize(("others", "mode"), [("enforce", "enforce"), ("observe", "observe")])
def test_a_job_whose_queue_is_not_known_is_enforced_only_if_every_queue_is(node, others, mode):
    commands.install("slurm", batch="enforce", others=others)
    assert slurm_job(node, queue="").mode == mode


def test_a_change_to_one_queue_leaves_untracked_jobs_of_the_others_enforced(node):
    def write_notes(**modes):
        node.clock.advance(60)
        commands.install("slurm", **modes)
        os.utime(commands.notes_of("slurm"), (node.clock.wall - 1, node.clock.wall - 1))

    def install(**modes):
        with wiring_times.kept("slurm", lambda: current_mode.of_scheduler("slurm")):
            write_notes(**modes)

    def modes(*queues):
        return [current_mode.mode_of_untracked(job._replace(queue=q), node.policy) for q in queues]

    install(others="enforce", test="observe")
    job = slurm_job(node).described.tracked_by(supervisors=())._replace(start=node.clock.ticks)
    install(others="enforce")
    install(others="enforce", later="enforce")
    assert modes("batch", "later", "test", "") == ["enforce", "enforce", "observe", "observe"]
    write_notes(others="enforce")  # as an earlier release would
    assert modes("batch") == ["observe"]
