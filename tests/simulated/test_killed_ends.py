"""An end hook that is killed while it waits has put its signals in the record by then."""

import pytest

from jobreaper.cluster.other_nodes import OtherNodes
from jobreaper.kernel import memory
from jobreaper.kernel.ipc import Shared
from jobreaper.spool.writer import RecordWriter
from tests.simulated.jobs import sge_job
from tests.simulated.processes import IGNORES_TERM


class Killed(BaseException):
    pass


def kill_hook(*arguments):
    raise Killed


def signals_recorded_by_killed_end(job):
    with pytest.raises(Killed):
        job.end()
    return [each["signal"] for each in job.events("signal")]


def test_during_a_grace_in_which_no_single_process_lasts(node):
    job = sge_job(node)
    chain = job.leave("chain", saves_for=IGNORES_TERM)
    node.processes.keep_forking(chain, every=0.02)
    node.clock.after(1, kill_hook)
    assert signals_recorded_by_killed_end(job) == ["TERM"]


def test_while_it_waits_for_other_nodes(node, mocker):
    job = sge_job(node, nodes=("node1", "node2"))
    job.leave()
    mocker.patch.object(OtherNodes, "finish", kill_hook)
    assert signals_recorded_by_killed_end(job) == ["TERM"]


def test_while_it_reads_who_holds_shared_memory(node, mocker):
    job = sge_job(node)
    stray = job.leave()
    node.shared_memory.append(Shared("shm", "5", 4096, node.clock.wall, creator=stray.pid))
    mocker.patch.object(memory, "shared", lambda processes: {} if stray.lives else kill_hook())
    assert signals_recorded_by_killed_end(job) == ["TERM"]


def test_a_quick_end_writes_its_record_once(node, mocker):
    job = sge_job(node)
    job.leave()
    flush = mocker.spy(RecordWriter, "flush")
    job.end()
    assert (flush.call_count, len(job.events("signal"))) == (1, 1)
