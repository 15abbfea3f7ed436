"""What Open Cluster Scheduler's files say of an end, from what its real daemons have written."""

import shutil
import time
from pathlib import Path

import pytest

from jobreaper.kernel import accounts, cgroup, oom
from jobreaper.lifecycle import kernel_events
from jobreaper.model import TrackedJob
from jobreaper.schedulers import commands, inquiry
from jobreaper.schedulers.base import RecordedEnd
from jobreaper.schedulers.sge import logs, past_jobs, qmaster, server
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.spool import diagnosis, reading
from tests.spool import sample

SAMPLES = Path(__file__).parent / "ocs"
LIMIT_LOGGED = 1798699288.557834  # when task 5.2 had passed its h_rss
SCOPE = "/ocs.slice/ocs-jobs.slice/ocs.5.scope"
IN_SCOPE = "enable_systemd=1\nsystemd_slice=ocs-jobs.slice\nsystemd_scope=ocs.5.scope\n"


@pytest.fixture(autouse=True)
def _in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def common(mocker, tmp_path):
    """The cell's folder. No job is queued, and no command can be run."""
    (folder := tmp_path / "default/common").mkdir(parents=True)
    (folder / "act_qmaster").write_text("node1\n")
    (folder / "bootstrap").write_text(f"qmaster_spool_dir {folder}\nreader_threads 4\n")
    shutil.copy(SAMPLES / "accounting.jsonl", folder)
    mocker.patch.object(commands, "environment", lambda: {"SGE_ROOT": str(tmp_path)})
    mocker.patch.object(commands, "beside", lambda own, program: str(tmp_path / program))
    mocker.patch.object(server, "listed", return_value=[])
    for module in (inquiry, accounts):
        mocker.patch.object(module, "uid_of", return_value=2001)
    return folder


@pytest.mark.parametrize(
    ("label", "cause", "status", "who"),
    [
        ("1", "exit", 0, ""),
        ("2", "exit", 3, ""),
        ("3", "deleted", 137, "ana"),
        ("4", "time-limit", None, ""),  # with `failed 100`, as for qdel
        ("5.2", "unknown", None, ""),  # h_rss
        ("7", "unknown", None, ""),  # a parallel job may get status 0 whatever it gave
        ("10", "exit", 4, ""),  # after qmod -rj
        ("11", "unknown", 137, ""),  # kill -KILL $$
    ],
)
def test_the_accounting_tells_how_a_job_with_no_record_ended(common, label, cause, status, who):
    answer = past_jobs.find(label, *label.partition(".")[::2], 30).answer
    assert (answer.cause, answer.exit_status, answer.cancelled_by) == (cause, status, who)


def test_a_parallel_job_has_the_nodes_of_its_tasks(common):
    assert past_jobs.find("7", "7", "", 30).nodes == ("node1", "node2")


def test_a_job_that_was_in_two_queues_has_no_one_queue(common):
    """`sweep` would otherwise enforce, on a task's node, by the queue of the first node."""
    assert server.look_up("7", "7", "").job.queue == "all.q"
    lines = (common / "accounting.jsonl").read_text().splitlines(keepends=True)
    task, whole = (each for each in lines if '"job_number":7,' in each)
    (common / "accounting.jsonl").write_text(task.replace("all.q", "stock.q") + whole)
    assert server.look_up("7", "7", "").job.queue == ""


def test_qmod_rj_is_no_deletion_though_the_accounting_says_deleted_by(common):
    lines = (common / "accounting.jsonl").read_text().splitlines(keepends=True)
    (common / "accounting.jsonl").write_text(next(e for e in lines if '"failed":25' in e))
    assert past_jobs.find("9", "9", "", 30).answer.cause == "requeued"


def test_a_command_line_that_looks_like_qaccts_lines_changes_nothing(common):
    """It holds the lines `owner ben` and `jobnumber 2`."""
    job = server.look_up("8", "8", "").job
    assert (job.owner, job.queue, job.nodes) == ("ana", "all.q", ("node1",))


def recorded_end(job, started, ordered):
    return RecordedEnd(job, "", 2001, started, ordered + 1, 137, "unknown", ordered, "", False)


def test_the_qmasters_messages_tell_qdel_from_rescheduling(common):
    (common / "accounting.jsonl").unlink()
    shutil.copy(SAMPLES / "qmaster-messages", common / "messages")
    ends = [recorded_end("3", 1798699278, 1798699286.5), recorded_end("9", 1798699427, 1798699430)]
    ends.append(recorded_end("9", 1798701600, 1798701623))  # qdel -f, in another cell
    told = [(each.cause, each.cancelled_by) for each in qmaster.explain(ends, str(common))]
    assert told == [("deleted", "ana"), ("requeued", ""), ("deleted", "root")]


def test_failed_100_alone_proves_no_deletion(common):
    """A limit has it too."""
    path = common / "accounting.jsonl"
    end = recorded_end("4", 1798699282.9, 1798699287.5)
    assert qmaster.explain([end], str(common))[0].cause == "time-limit"
    path.write_text(path.read_text().replace('"deleted_by":"execd@node1",', ""))
    assert qmaster.explain([end], str(common)) == [None]


def job_folder(tmp_path, task, settings=""):
    (folder := tmp_path / f"active_jobs/5.{task or 1}").mkdir(parents=True)
    (folder / "config").write_text(f"job_owner=ana\nja_task_id={task}\n{settings}")
    return JobFolder(str(folder))


@pytest.mark.parametrize(
    ("task", "killed_after", "cause"),
    [(0, 60, "memory-limit"), (2, 0.01, "memory-limit"), (1, 60, "unknown"), (1, -1, "unknown")],
    ids=["no array", "the task that passed it", "another task, later", "another task, before"],
)
def test_a_limit_that_is_logged_with_no_task(tmp_path, task, killed_after, cause):
    shutil.copy(SAMPLES / "execd-messages", tmp_path / "messages")
    writer, record = sample.write(tmp_path, closed=False)
    writer.add(
        "received",
        signal="TSTP",
        means="KILL",
        from_scheduler=True,
        action="",
        sender={"pid": 1, "uid": 0, "name": "sge_execd"},
        time=LIMIT_LOGGED + killed_after,
    )
    writer.flush()
    writer.add_stamped(logs.examine(job_folder(tmp_path, task), 0, "KILL", record=str(record)))
    writer.add("end", how="exited", exit_status=137, signal="KILL")
    writer.flush()
    found = diagnosis.diagnose(reading.read(str(record)))
    assert (found.cause, "h_rss" in found.sentence) == (cause, cause == "memory-limit")
    assert not any("memory-limit" in line for line in found.ruled_out)


@pytest.mark.parametrize(
    ("limits", "full_cgroup", "named"),
    [
        ("h_rss=90M\nh_vmem=1G\n", SCOPE, "h_rss"),
        ("h_rss=1G\nh_vmem=1g\n", SCOPE, "h_vmem"),
        ("h_rss=90M\n", "/ocs.slice", ""),
    ],
    ids=["h_rss", "h_vmem is lower", "the admin's limit on all jobs"],
)
def test_an_oom_kill_names_the_limit_only_if_the_scope_was_full(
    mocker, tmp_path, limits, full_cgroup, named
):
    log = [
        "6,1,1,-;oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,"
        f"oom_memcg={full_cgroup},task_memcg={SCOPE},task=dd,pid=50,uid=2001\n",
        "3,2,1,-;Memory cgroup out of memory: Killed process 50 (dd) total-vm:207348kB\n",
    ]
    mocker.patch.object(oom, "_log", return_value=log)
    mocker.patch.object(oom, "count", return_value=1)
    mocker.patch.object(cgroup, "oom_kills", return_value=None)
    folder = job_folder(tmp_path, 0, IN_SCOPE + limits)
    tracked = TrackedJob(folder.job(2001, 0, "a"), "enforce", (), (), str(tmp_path), oom_kills=0)
    writer, record = sample.write(tmp_path, closed=False)
    writer.add_stamped(logs.examine(folder, 0, "KILL", was_signalled=False))
    writer.add_stamped([kernel_events._out_of_memory(tracked, set(), top=50)])
    writer.add("end", how="exited", exit_status=137, signal="KILL")
    writer.flush()
    found = diagnosis.diagnose(reading.read(str(record)))
    assert found.cause == "oom"
    assert [name for name in ("h_rss", "h_vmem") if name in found.sentence] == named.split()
    assert not any("memory-limit" in line for line in found.ruled_out)


def test_a_scope_takes_the_place_of_the_group_kill(tmp_path):
    folder = job_folder(tmp_path, 0, f"{IN_SCOPE}enable_addgrp_kill=1\nadd_grp_id=0\n")
    assert (folder.scope, folder.has_group_kill) == (SCOPE, False)
