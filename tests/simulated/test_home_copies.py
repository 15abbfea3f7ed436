"""The copy of a record that its owner finds in her home."""

import errno
import os
import shutil

import pytest

from jobreaper.lifecycle import owner_report
from jobreaper.schedulers import base
from jobreaper.spool import diagnosis, entries, home_copies, reading
from jobreaper.spool.writer import RecordWriter
from tests.simulated import commands
from tests.simulated.clock import DAY, HOUR, MINUTE
from tests.simulated.jobs import sge_job, slurm_job
from tests.simulated.node import ROOT

HOME = "/home/ana/.jobreaper"
NOTES = "/run/jobreaper/copies-due"
UNEXPLAINED = {"exit_status": None, "facts": [entries.log_order("unknown", "No log tells.")]}


def copies(node, folder="*"):
    paths = sorted(node.disk.path(HOME).glob(f"copies/{folder}/*.jsonl"))
    return [reading.read(str(path)) for path in paths]


def is_up_to_date(job):
    (copy,) = copies(job.node)
    for_her = [event for event in job.record.events if event["event"] != "owner"]
    return (copy.job, [e for e in copy.events if e["event"] != "owner"]) == (
        job.record.job,
        for_her,
    )


@pytest.mark.parametrize(
    "ending",
    [
        {"exit_status": 3},
        {"exit_status": None, "signal": "SEGV"},
        {"exit_status": None, "how": base.SUPERVISOR_LOST},
        {"facts": [entries.log_order("time-limit", "It caught the warning.")]},
        {"facts": [entries.log_order("unknown", "Its server asked.", by_server=True)]},
    ],
)
def test_a_job_that_did_not_end_cleanly_leaves_its_record_and_no_report(node, ending):
    job = sge_job(node)
    job.end(**ending)
    assert is_up_to_date(job) and os.listdir(node.disk.path(HOME)) == ["copies"]
    assert os.stat(copies(node)[0].path).st_mode & 0o777 == 0o600


def test_a_job_that_left_something_leaves_its_record(node):
    job = sge_job(node)
    job.leave()
    job.end()
    assert is_up_to_date(job)


@pytest.mark.parametrize("ending", [{}, UNEXPLAINED])
def test_a_job_with_no_sign_of_failure_does_not_touch_the_home(node, mocker, ending):
    leave = mocker.spy(owner_report, "leave_report")
    slurm_job(node).end(**ending)
    commands.sweep(node)
    assert leave.call_count == 0 and not node.disk.path(HOME).exists()


def test_root_gets_no_copy_and_the_policy_can_do_without(node):
    sge_job(node, user=ROOT).end(exit_status=1)
    node.set_policy(owner_report=False)
    sge_job(node, "8").end(exit_status=1)
    sge_job(node, "9")
    node.reboot()
    commands.sweep(node)
    assert list(node.disk.top.glob("home/*/.jobreaper")) == []


@pytest.mark.parametrize(("cause", "status", "count"), [("deleted", None, 1), ("exit", 0, 0)])
def test_the_schedulers_later_answer_decides_an_unexplained_end(node, mocker, cause, status, count):
    job = slurm_job(node)
    job.end(**UNEXPLAINED)
    answer = base.Answer(cause, "Slurm says so.", exit_status=status)
    slurm = type(base.REGISTERED["slurm"])
    mocker.patch.object(slurm, "ask_causes", lambda _, ends, patience: dict.fromkeys(ends, answer))
    commands.sweep(node)
    assert job.events("answer")
    assert [diagnosis.diagnose(each).cause for each in copies(node)] == [cause] * count


def test_a_record_that_a_reboot_left_open_reaches_the_home(node):
    job = sge_job(node)
    node.reboot()
    shutil.rmtree(node.disk.path("/run"))
    commands.sweep(node)
    assert is_up_to_date(job) and diagnosis.diagnose(copies(node)[0]).cause == "node-reboot"


def test_a_stuck_process_that_has_gone_since_is_so_in_the_copy(node):
    job = sge_job(node)
    stuck = job.leave(is_stuck=True)
    job.end()
    node.processes.exit(stuck)
    commands.sweep(node)
    assert is_up_to_date(job) and copies(node)[0].summary()["fates"]["stuck"] == 0


def test_what_reap_ends_later_is_so_in_the_copy(node):
    node.set_policy(mode="observe")
    job = sge_job(node)
    stray = job.leave()
    job.end()
    commands.reap(job)
    assert node.signalled() == {stray}
    assert is_up_to_date(job) and copies(node)[0].summary()["fates"]["ended"] == 1


def test_a_slow_writer_does_not_leave_an_older_copy(node, mocker):
    job, write = sge_job(node), home_copies.write

    def write_slowly(home, record):
        if not job.events("fault"):
            writer = RecordWriter(node.policy.spool, job.described)
            writer.add("fault", error="added meanwhile")
            writer.flush()
        write(home, record)

    mocker.patch.object(home_copies, "write", write_slowly)
    job.end(exit_status=1)
    assert job.events("fault") and is_up_to_date(job)


def test_an_end_that_a_slow_spool_takes_late_is_waited_for(node, mocker):
    job, pending = sge_job(node), []

    def be_late(writer, batch):
        pending.append((writer, batch))
        writer.is_late = True

    append = RecordWriter._append
    mocker.patch.object(RecordWriter, "_append", be_late)
    mocker.patch.object(owner_report.clock, "sleep", lambda seconds: append(*pending.pop(0)))
    job.end(exit_status=1)
    assert job.events("end") and is_up_to_date(job)


def test_only_our_oldest_files_are_removed(node, mocker):
    mocker.patch.object(home_copies, "MAX_COPIES", 2)
    mocker.patch.object(owner_report, "KEPT_REPORTS", 1)
    hers = ["job-notes.txt", "jobs/run-1/0_run_a.jsonl", "copies/first-node/notes.jsonl"]
    draft = "copies/first-node/.1__sge_a_node2.jsonl.77"
    for name in (*hers, draft):
        (path := node.disk.path(f"{HOME}/{name}")).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for number in "345":
        for path in node.disk.path(HOME).rglob("*"):
            os.utime(path, (0, path.stat().st_mtime - 60))
        job = sge_job(node, number)
        job.leave()
        job.end()
    left = {str(p.relative_to(node.disk.path(HOME))) for p in node.disk.path(HOME).rglob("*.*")}
    ours = sorted(name.partition("_")[0] for name in left.difference(hers))
    assert left.issuperset(hers)
    assert ours == ["copies/first-node/4", "copies/first-node/5", "job-5.node1.txt"]


def test_a_jobs_many_nodes_do_not_collide_or_push_out_a_first_nodes_copy(node, mocker):
    job, home = sge_job(node), str(node.disk.path(HOME))
    job.end(exit_status=1)
    start, *rest = job.record.events
    for name in ("node2", "node3", "node4"):
        events = [{**start, "first_node": False}, *rest]
        home_copies.write(
            home, job.record._replace(job={**job.record.job, "node": name}, events=events)
        )
    assert len(copies(node, "other-nodes")) == 3
    size = os.path.getsize(copies(node, "other-nodes")[0].path)
    mocker.patch.object(home_copies, "MAX_FOLDER_BYTES", 2 * size)
    home_copies.remove_oldest(home)
    assert [len(copies(node, each)) for each in ("first-node", "other-nodes")] == [1, 2]


def test_a_large_record_is_cut_and_keeps_its_cause_and_counts(node, mocker):
    mocker.patch.object(home_copies, "MAX_COPY_BYTES", 8000)
    job = sge_job(node)
    for _ in range(60):
        job.leave()
    job.end(exit_status=None, signal="SEGV")
    (copy,) = copies(node)
    assert os.path.getsize(copy.path) <= 8000 < os.path.getsize(job.record.path)
    assert (diagnosis.diagnose(copy).cause, copy.summary()["fates"]["ended"]) == ("signal", 60)
    assert "This copy omits" in copy.of_kind("unchecked")[0]["reason"]


@pytest.fixture
def full_home(mocker):
    """It refuses each copy, until the test clears `side_effect`."""
    full = OSError(errno.EDQUOT, "Disk quota exceeded")
    return mocker.patch.object(home_copies, "write", wraps=home_copies.write, side_effect=full)


def sweep_after(node, *waits):
    for seconds in waits:
        node.clock.advance(seconds)
        commands.sweep(node)


def test_a_copy_that_a_full_home_refused_comes_later_and_once(node, full_home):
    job = sge_job(node)
    job.end(exit_status=1)
    sweep_after(node, 2 * MINUTE)
    assert copies(node) == []
    full_home.side_effect = None
    sweep_after(node, 5 * MINUTE)
    assert is_up_to_date(job)
    shutil.rmtree(node.disk.path(HOME))
    sweep_after(node, HOUR)
    assert copies(node) == [] and os.listdir(node.disk.path(NOTES)) == []


def test_a_home_that_stays_full_is_tried_ever_less_often_and_then_no_more(node, full_home):
    sge_job(node).end(exit_status=1)
    sweep_after(node, *[2 * MINUTE] * 30)
    assert 4 <= full_home.call_count <= 7
    sweep_after(node, DAY)
    assert os.listdir(node.disk.path(NOTES)) == []


def test_what_a_stray_has_used_reaches_the_copy_once_it_has_gone(node):
    commands.install("sge", batch="observe")
    job = sge_job(node)
    stray = job.leave()
    job.end()
    sweep_after(node, 2 * MINUTE, 2 * MINUTE)
    node.processes.exit(stray)
    sweep_after(node, 2 * MINUTE)
    assert job.events("use") and is_up_to_date(job)


def test_the_group_that_is_added_after_a_reboot_does_not_move_the_jobs_start(node):
    node.clock.advance(DAY)
    job = sge_job(node)
    started = job.record.summary()["started"]
    node.reboot()
    shutil.rmtree(node.disk.path("/run"))
    sweep_after(node, MINUTE, MINUTE)
    assert job.events("owner") and job.record.summary()["started"] == started
