"""A job's start, termination and end, and what its record then holds."""

import pytest

from jobreaper.kernel import proc
from jobreaper.kernel.ipc import Shared
from jobreaper.schedulers.openpbs import starting
from tests.simulated import commands
from tests.simulated.jobs import end_together, sge_job, slurm_job, torque_job
from tests.simulated.node import ANA, BEN, ROOT
from tests.simulated.processes import IGNORES_TERM


def kinds(job):
    return [event["event"] for event in job.record.events]


def test_a_start_tracks_the_job_and_begins_its_record(node):
    job = sge_job(node)
    (start,) = job.record.events
    assert start["tracking"]["cgroup"] == job.script.cgroup != "/"
    assert start["tracking"]["tag"] == str(job.script.tag) != "0"
    assert [each["name"] for each in start["tree"]] == ["sge_execd", *["sge_shepherd"] * 2]
    assert (job.summary["state"], job.summary["mode"]) == ("running", "enforce")


def test_a_job_that_cannot_be_put_in_its_cgroup_is_still_reaped(node):
    node.can_move_to_cgroup = False
    job = sge_job(node)
    stray, tracked_by = job.leave(), job.watch.job.tracking
    job.end()
    assert job.events("fault")[0]["error"] == "it could not be put in its cgroup"
    assert job.events("start")[0]["tracking"]["cgroup"] == tracked_by.cgroup == ""
    assert node.signalled() == {stray}


@pytest.mark.parametrize("has_earlier_task", [False, True])
def test_openpbs_keeps_a_cgroup_after_a_failed_move_only_if_a_task_is_in_it(node, has_earlier_task):
    job = torque_job(node)
    path = job.watch.job.tracking.cgroup
    if not has_earlier_task:
        job.script.cgroup = "/"
    node.can_move_to_cgroup = False
    task = node.start("task", node.daemon("pbs_mom"))
    tracked = starting._launch(job.watch, proc.read(task.pid), node.policy)
    recorded = job.events("start")[0]["tracking"]["cgroup"]
    assert recorded == tracked.job.tracking.cgroup == path * has_earlier_task
    assert job.watch == tracked and len(job.events("fault")) == 1


def test_a_start_in_two_steps_leaves_an_ordinary_watch(node):
    job = torque_job(node, hooked=False)
    with job.starting_from_a_draft():
        assert job.watch.job.tracking.tag == job.script.tag != 0
    assert not job.watch.is_draft and kinds(job) == ["start"]


def test_a_start_that_finishes_after_the_end_does_not_bring_the_job_back(node):
    job = torque_job(node, hooked=False)
    with job.starting_from_a_draft():
        job.end()
    assert job.watch is None and job.summary["state"] == "ended"


def test_a_clean_end_leaves_only_its_record(node):
    job = sge_job(node)
    job.end()
    assert kinds(job) == ["start", "end"]
    assert (job.summary["how"], job.summary["exit_status"]) == ("exited", 0)
    assert job.watch is None and list(node.cgroups.iterdir()) == []
    assert commands.logged(node) == [] and node.signalled() == set()
    assert node.alarm > sum(stage.wait for stage in node.policy.stages)


def test_a_leftover_is_recorded_logged_and_reported_to_the_owner(node):
    job = sge_job(node)
    stray = job.leave("sleep", arguments=("600",))
    job.end()
    assert kinds(job) == ["start", "signal", "leftover", "reaped", "end"]
    entry = job.leftover(stray)
    assert (entry["command"], entry["fate"], entry["detached"]) == ("sleep 600", "ended", True)
    assert commands.logged(node) == ["leftovers_found"]
    assert "sleep 600" in node.disk.path("/home/ana/.jobreaper/job-7.node1.txt").read_text()


def test_the_policy_can_do_without_the_owners_report(node):
    node.set_policy(owner_report=False)
    job = sge_job(node)
    job.leave()
    job.end()
    assert list(node.disk.path("/home/ana").iterdir()) == []


def test_another_accounts_command_line_stays_out_of_the_record(node):
    job = sge_job(node)
    bens = job.leave("login", uid=BEN.uid, arguments=("--password=secret",))
    job.end()
    assert job.leftover(bens)["command"] == ""


def test_a_process_whose_memory_cannot_be_read_is_reaped_and_named_so(node):
    job = sge_job(node)
    stray = job.leave(is_unreadable=True)
    job.end()
    assert node.signalled() == {stray} and job.events("reaped")[0]["unread"] == [stray.pid]


def test_a_failed_job_gets_the_kernels_testimony(node):
    job = sge_job(node)
    job.end(exit_status=137, signal="KILL")
    assert job.events("testimony")[0]["oom_kills"] == 0
    assert job.events("end")[0]["signal"] == "KILL"


def test_a_deleted_job_is_warned_whole_and_only_its_strays_count_as_left_behind(node):
    job = sge_job(node)
    worker, stray = job.run("worker"), job.leave()
    job.terminate()
    assert node.signalled() == {job.script, worker, stray}
    assert [job.leftover(each)["detached"] for each in (worker, stray)] == [False, True]
    assert job.summary["state"] == "running"
    job.end()
    assert job.summary["how"] == "terminated"
    assert node.disk.path("/home/ana/.jobreaper/job-7.node1.txt").exists()


def test_what_was_stuck_at_the_deletion_is_not_waited_for_again(node):
    job = sge_job(node)
    stuck = job.leave(is_stuck=True)
    job.terminate()
    began = node.clock.uptime
    job.end()
    assert stuck.signals.count("KILL") == 1 and node.clock.uptime - began < 2
    assert job.summary["fates"]["stuck"] == 1


@pytest.mark.parametrize("leaves_stray", [True, False])
def test_a_hook_that_is_the_first_to_see_a_job_writes_its_whole_record(node, leaves_stray):
    job = sge_job(node, hooked=False)
    strays = {job.leave()} if leaves_stray else set()
    job.terminate_unwatched()
    assert node.signalled() == {job.script, *strays}
    assert kinds(job)[:2] == ["start", "terminate"] and job.summary["how"] == "terminated"
    assert node.disk.path("/home/ana/.jobreaper/job-7.node1.txt").exists() == leaves_stray


def test_a_second_end_hook_leaves_the_job_to_the_first(node):
    job = sge_job(node)
    job.leave()
    with commands.at_work_on(job.described.key):
        job.end()
    assert node.signalled() == set() and kinds(job) == ["start"]


def test_an_observed_and_an_enforced_job_can_end_in_one_run(node):
    commands.install("sge", batch="enforce", trial="observe")
    enforced, observed = sge_job(node, "7"), sge_job(node, "8", queue="trial")
    stray, _ = enforced.leave(saves_for=IGNORES_TERM), observed.leave()
    end_together(enforced, observed)
    assert node.signalled() == {stray}
    assert node.killed_cgroups == [enforced.described.tracking.cgroup]
    assert observed.fates() == {"stray": "observed"}
    would_have = [(each["signal"], each["sent"]) for each in observed.events("signal")]
    assert would_have == [("TERM", False), ("KILL", False)]


def test_an_observer_does_not_delay_the_schedulers_own_kill(node):
    node.set_policy(mode="observe")
    job = sge_job(node, nodes=("node1", "node2"))
    began = node.clock.uptime
    job.terminate()
    assert node.clock.uptime == began
    assert node.signalled() == set() and node.other_nodes.calls == []


def test_a_tasks_leftovers_wait_for_the_whole_jobs_end(node):
    job = sge_job(node)
    task = sge_job(node, part_of=job)
    daemon = task.leave("orted")
    assert task.end_part()
    assert commands.sweep(node) == [] and node.signalled() == set()
    end_together(task, job)
    assert node.signalled() == {daemon}
    assert [each.get("part") for each in job.events("end")] == ["1.node1", None]


def test_a_task_that_leaves_nothing_is_closed_at_once(node):
    task = sge_job(node, part_of=sge_job(node))
    assert not task.end_part()
    assert task.watch is None and task.summary["state"] == "running"


def test_an_attempt_with_no_end_hook_is_closed_only_if_nothing_of_it_lives(node):
    empty, busy = torque_job(node, "7"), torque_job(node, "8")
    busy.leave()
    for job in (empty, busy):
        job.vanish()
        job.close_if_empty()
    assert (empty.summary["state"], busy.summary["state"]) == ("stale", "running")
    assert node.signalled() == set()


def test_a_snapshot_and_a_signal_passed_on_go_to_the_record(node):
    job = sge_job(node)
    stray = job.leave()
    job.take_snapshot()
    job.note_passed_on("USR1", [])
    job.note_passed_on("USR1", [stray])
    assert job.events("snapshot")[0]["tree"][-1]["pid"] == stray.pid
    assert [(e["to"], e["pids"]) for e in job.events("signal")] == [("detached", [stray.pid])]
    assert node.signalled() == set()


def test_a_policy_that_breaks_while_a_job_runs_is_noted_unless_it_was_observed_anyway(node):
    commands.install("slurm", batch="enforce", trial="observe")
    enforced, observed = slurm_job(node, "7"), slurm_job(node, "8", queue="trial")
    for job in (enforced, observed):
        job.note_broken_policy("line 3")
    assert [len(job.events("fault")) for job in (enforced, observed)] == [1, 0]
    assert commands.logged(node) == ["policy_broken"]


def test_a_refused_spool_stops_no_reap_and_sweep_writes_the_end_later(node):
    job = sge_job(node)
    stray, spool = job.leave(), node.disk.path("/var/spool/jobreaper")
    spool.chmod(0o777)
    job.end(exit_status=3)
    assert node.signalled() == {stray} and kinds(job) == ["start"]
    assert "record_not_written" in commands.logged(node)
    assert "spool refused" in commands.sweep(node)[0]
    spool.chmod(0o755)
    assert commands.sweep(node) == ["added to 1 record what the spool had refused"]
    assert job.fates() == {"stray": "ended"} and len(job.events("end")) == 1
    assert job.summary["exit_status"] == 3


def test_a_record_that_could_not_be_begun_gets_its_start_at_the_end(node):
    spool = node.disk.folder("/var/spool/jobreaper")
    spool.chmod(0o777)
    job = sge_job(node)
    assert commands.records(node, "7") == []
    spool.chmod(0o755)
    node.clock.advance(100)
    job.end()
    assert kinds(job) == ["start", "end"]
    assert job.summary["started"] == pytest.approx(job.started, abs=0.1)


def test_scratch_lasts_until_the_last_part_of_the_job_has_ended(node):
    node.set_policy(scratch=str(node.disk.path("/scratch")))
    job = sge_job(node)
    task = sge_job(node, part_of=job)
    results = node.disk.path("/scratch/sge-7/results")
    results.touch()
    assert node.disk.stat(results.parent).st_uid == ANA.uid
    job.end()
    assert results.exists()
    task.end()
    assert not results.parent.exists()


def test_a_scratch_base_that_others_can_write_to_is_a_fault_and_the_job_runs(node):
    base = node.disk.folder("/scratch")
    base.chmod(0o777)
    node.set_policy(scratch=str(base))
    job = sge_job(node)
    assert job.events("fault")[0]["error"].startswith("no scratch in")
    assert job.summary["state"] == "running"


@pytest.mark.parametrize(("mode", "is_removed"), [("enforce", True), ("observe", False)])
def test_a_segment_that_the_job_made_is_removed_only_where_enforced(node, mode, is_removed):
    node.set_policy(remove_ipc=True, mode=mode)
    job = sge_job(node)
    segment = Shared("shm", "5", 4096, node.clock.wall, creator=job.leave().pid)
    node.shared_memory.append(segment)
    job.end()
    assert job.events("shared")[0]["objects"][0]["removed"] == is_removed
    assert (segment not in node.shared_memory) == is_removed


@pytest.mark.parametrize(("user", "is_removed"), [(BEN, True), (ANA, False)])
def test_what_her_unwired_job_may_have_made_is_not_removed(node, user, is_removed):
    node.set_policy(remove_ipc=True)
    job = slurm_job(node, "7")
    slurm_job(node, "8", user, queue="other", hooked=False)
    semaphores = Shared("sem", "5", 1, node.clock.wall + 1, last_users=(job.leave().pid,))
    node.shared_memory.append(semaphores)
    job.end()
    assert job.events("shared")[0]["objects"][0]["removed"] == is_removed


@pytest.mark.parametrize("look", ["take_snapshot", "terminate"])
def test_a_jobs_tree_does_not_claim_a_job_that_its_restarted_daemon_has_started(node, look):
    commands.install("sge", batch="enforce")
    node.set_policy(remove_ipc=True)
    first = sge_job(node, "7")
    node.processes.exit(node.daemon("sge_execd"))
    first.leave("sge_execd", uid=ROOT.uid, groups=())
    other = sge_job(node, "8", queue="other", hooked=False)
    for process in (*other.supervisors, other.script):
        process.tag, process.cgroup = first.script.tag, first.script.cgroup
    segment = Shared("shm", "5", 4096, node.clock.wall, creator=other.run("STAR").pid)
    node.shared_memory.append(segment)
    getattr(first, look)()
    first.end()
    assert segment in node.shared_memory
