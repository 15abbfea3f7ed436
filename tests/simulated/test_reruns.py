"""What `sweep` adds to an attempt's record is no sign of a later attempt."""

from jobreaper.spool import reading
from tests.simulated import commands
from tests.simulated.clock import HOUR
from tests.simulated.jobs import sge_job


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
