"""Whose OOM kill it was, and whether it was what ended the job."""

import pytest

from jobreaper.kernel import cgroup, oom
from jobreaper.lifecycle import kernel_events
from jobreaper.model import Job, TrackedJob
from jobreaper.schedulers.base import Answer
from jobreaper.schedulers.slurm import adapter, logs
from jobreaper.spool import diagnosis, reading
from tests.spool import sample


@pytest.mark.parametrize(("counted", "is_tied"), [(None, True), (0, False), (1, True)])
def test_a_cgroup_that_counts_no_kill_outranks_a_kill_at_that_moment(
    mocker, tmp_path, counted, is_tied
):
    mocker.patch.object(oom, "count", return_value=1)
    mocker.patch.object(oom, "kills", return_value=[oom.Kill(1.0, 99, 2001, "/other", "Killed")])
    mocker.patch.object(cgroup, "oom_kills", return_value=counted)
    job = Job("sge", "7", 2001, "", 0).tracked_by(cgroup="/job")
    tracked = TrackedJob(job, "enforce", (), (), str(tmp_path), oom_kills=0)
    assert bool(kernel_events._out_of_memory(tracked, set())["oom_tie"]) == is_tied


@pytest.mark.parametrize(
    ("seconds_ago", "victim", "path", "died_of", "cause"),
    [
        (8.0, 50, "/other", "KILL", "oom"),
        (0.1, 99, "/job", "", "oom"),
        (0.1, 99, "/job", "KILL", "unknown"),
        (5.0, 99, "/job", "", "unknown"),
        (0.1, 99, "/other", "", "unknown"),
        (0.1, 99, "/other", "KILL", "unknown"),
        (60.0, 99, "/other", "KILL", "signal"),
    ],
)
def test_only_a_kill_that_ended_it_is_the_cause(
    mocker, tmp_path, seconds_ago, victim, path, died_of, cause
):
    """Its top process is 50. The scheduler sees only a KILL, which settles nothing."""
    mocker.patch.object(oom, "count", return_value=1)
    mocker.patch.object(oom, "kills", return_value=[oom.Kill(seconds_ago, victim, 2001, path, "x")])
    mocker.patch.object(cgroup, "oom_kills", return_value=None)
    job = Job("sge", "7", 2001, "", 0).tracked_by(cgroup="/job")
    tracked = TrackedJob(job, "enforce", (), (), str(tmp_path), oom_kills=0)
    writer, record = sample.write(tmp_path, closed=False)
    writer.add_stamped([kernel_events._out_of_memory(tracked, set(), top=50)])
    writer.add("end", how="exited", exit_status=137, signal=died_of)
    writer.add("answer", **Answer("signal", "It died of KILL.")._asdict())
    writer.flush()
    assert diagnosis.diagnose(reading.read(str(record))).cause == cause


@pytest.mark.parametrize(
    ("status", "path", "cause"),
    [(1, "/job", "unknown"), (3, "/job", "exit"), (1, "/other", "exit")],
)
def test_a_steps_kill_leaves_sruns_status_open_without_slurmds_log(
    mocker, tmp_path, status, path, cause
):
    mocker.patch.object(oom, "count", return_value=1)
    mocker.patch.object(oom, "kills", return_value=[oom.Kill(60.0, 99, 2001, path, "x", "dd")])
    mocker.patch.object(cgroup, "oom_kills", return_value=None)
    job = Job("slurm", "7", 2001, "", 0).tracked_by(cgroup="/job")
    details = adapter.Details(str(tmp_path), "", 0, None, "")
    tracked = TrackedJob(job, "enforce", (), (), str(tmp_path), oom_kills=0, details=details)
    writer, record = sample.write(tmp_path, closed=False)
    writer.add_stamped(logs.ending(tracked, logs.Told(status << 8)).facts)
    writer.add_stamped([kernel_events._out_of_memory(tracked, set())])
    writer.add("end", how="exited", exit_status=status, signal="")
    writer.add("answer", **Answer("exit", "It exited.")._asdict())
    writer.flush()
    found = diagnosis.diagnose(reading.read(str(record)))
    assert (found.cause, "dd (pid 99)" in found.sentence) == (cause, cause == "unknown")
    assert not any(line.startswith("oom") for line in found.ruled_out)
