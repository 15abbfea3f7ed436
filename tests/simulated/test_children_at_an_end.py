"""A child costs an end hook about a twentieth of its time, so each must be needed."""

import os

from jobreaper.kernel import oom
from jobreaper.lifecycle import kernel_events
from jobreaper.schedulers.slurm import lost_servers
from jobreaper.spool import append, reading
from jobreaper.spool.writer import RecordWriter
from tests.simulated.jobs import slurm_job
from tests.simulated.node import BEN


def test_one_child_tells_her_jobs_that_ran_beside_a_killed_one(node, mocker):
    earlier = slurm_job(node, "5")
    earlier.end()
    node.clock.advance(60)
    just_ended = slurm_job(node, "6")
    just_ended.end()
    job, hers, his = slurm_job(node, "7"), slurm_job(node, "8"), slurm_job(node, "9", BEN)
    for each, ago in ((earlier, 60), (just_ended, 0)):  # the files have the machine's time
        path = f"{job.watch.spool}/{append.record_name(each.described)}"
        os.utime(path, (node.clock.wall - ago,) * 2)
    flush, read = mocker.spy(RecordWriter, "flush"), mocker.spy(reading, "read")
    lost_servers.tell_of_unseen(job.watch, kill_wait=30)
    assert flush.call_count == 0
    assert {call.args[0].split("/")[-2] for call in read.call_args_list} & {"5", "6"} == {"6"}
    told = [
        [event["job"] for event in each.events("other_job_killed")]
        for each in (earlier, just_ended, job, hers, his)
    ]
    assert told == [[], ["7"], [], ["7"], []]


def test_the_kernel_is_examined_in_a_child_only_after_a_kill(node, mocker):
    tracked = slurm_job(node, "7").watch._replace(oom_kills=3)
    guarded = mocker.spy(kernel_events, "guarded")
    mocker.patch.object(oom, "kills", return_value=[])
    for count, children in ((3, 0), (4, 1)):
        mocker.patch.object(oom, "count", return_value=count)
        (event,) = kernel_events.gather(tracked)
        assert (event["oom_kills"], guarded.call_count) == (count - 3, children)
