"""An id that runs again is a new attempt, with a record of its own."""

from jobreaper.spool import reading
from tests.simulated import commands
from tests.simulated.clock import HOUR
from tests.simulated.jobs import sge_job, slurm_job_elsewhere
from tests.simulated.logins import Login


def test_a_rerun_does_not_join_the_record_that_an_earlier_stray_keeps_growing(node):
    commands.install("sge", batch="observe")
    job = sge_job(node)
    job.leave()
    job.end()
    node.clock.advance(HOUR)
    rerun_began = node.clock.wall
    commands.sweep(node)
    assert job.events("use")
    spool = node.policy.spool
    assert reading.attempt_since(spool, job.described, job.started) == job.record.job["attempt"]
    assert reading.attempt_since(spool, job.described, rerun_began) is None


def test_a_rerun_that_follows_at_once_does_not_join_the_record_of_an_observed_stray(node):
    for _ in range(2):
        job = slurm_job_elsewhere(node)
        Login(node, job).leave()
        node.clock.advance(1)
        commands.hear_of_end(job, observe=True)
        node.clock.advance(2)
    assert [len(each.of_kind("start")) for each in commands.records(node, "7")] == [1, 1]
