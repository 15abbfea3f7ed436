"""The order and the timing of the signals at a job's end."""

from pytest import approx

from jobreaper.model import Stage
from tests.simulated import commands
from tests.simulated.jobs import run_job, sge_job, slurm_job
from tests.simulated.node import ANA, BEN
from tests.simulated.processes import IGNORES_TERM

WARNED = ["TERM", "CONT"]
KILLED = [*WARNED, "STOP", "KILL"]


def about(seconds):
    return approx(seconds, abs=0.06)


def test_a_process_that_obeys_term_gets_nothing_more(node):
    job = sge_job(node)
    stray = job.leave()
    job.end()
    assert stray.signals == WARNED and not stray.lives
    assert node.signalled() == {stray}


def test_one_that_ignores_term_is_stopped_and_killed_after_the_whole_grace(node):
    job = sge_job(node)
    stray = job.leave(saves_for=IGNORES_TERM)
    job.end()
    assert stray.signals == KILLED and not stray.lives
    assert stray.first_got["KILL"] - stray.first_got["TERM"] == about(5)


def test_a_wait_ends_when_nothing_is_left(node):
    job = sge_job(node)
    stray = job.leave(saves_for=1.5)
    job.end()
    assert stray.signals == WARNED
    assert job.events("end")[0]["uptime"] - stray.first_got["TERM"] == about(1.5)
    assert job.leftover(stray)["seconds"] == about(1.5)


def test_a_stopped_process_is_continued_so_that_it_can_save(node):
    job = sge_job(node)
    stray = job.leave(is_stopped=True, saves_for=1)
    job.end()
    assert stray.signals == WARNED and not stray.lives


def test_what_a_process_starts_to_save_its_work_gets_no_term(node):
    job, started = sge_job(node), []

    def save():
        started.append(node.processes.fork(stray, "gzip"))
        node.clock.after(3, lambda: node.processes.exit(*started))

    stray = job.leave(on_term=save)
    job.end()
    assert node.signalled() == {stray}
    assert started[0].ended_at - stray.first_got["TERM"] == about(3)


def test_term_goes_to_parents_first_and_kill_to_children_first(node):
    job = sge_job(node)
    parent = job.leave("parent", saves_for=IGNORES_TERM)
    child = job.run("child", parent, saves_for=IGNORES_TERM)
    job.end()
    sent = [each for each in node.processes.sent if each[1] in ("TERM", "KILL")]
    assert sent == [(parent, "TERM"), (child, "TERM"), (child, "KILL"), (parent, "KILL")]


def test_all_are_stopped_before_the_first_is_killed(node):
    job = sge_job(node)
    for _ in range(3):
        job.leave(saves_for=IGNORES_TERM)
    job.end()
    assert [name for _, name in node.processes.sent[-6:]] == ["STOP"] * 3 + ["KILL"] * 3


def test_the_policys_own_stages_are_followed(node):
    stages = (Stage("USR1", "all", 30), Stage("STOP", "all", 1), Stage("KILL", "all", 0))
    node.set_policy(stages=stages)
    job = sge_job(node)
    stray = job.leave()
    job.end()
    assert stray.signals == ["USR1", "CONT", "STOP", "STOP", "KILL"]
    assert stray.first_got["KILL"] - stray.first_got["USR1"] == about(31)
    assert job.fates() == {"stray": "ended"}


def test_a_launcher_is_warned_first_and_only_once(node):
    job = sge_job(node)
    launcher = job.leave("mpirun", saves_for=IGNORES_TERM)
    rank = job.run("rank", launcher)
    job.end()
    assert rank.first_got["TERM"] - launcher.first_got["TERM"] == about(2)
    assert launcher.signals == KILLED


def test_the_rest_are_warned_as_soon_as_the_launcher_has_left(node):
    job = sge_job(node)
    launcher, other = job.leave("mpirun", saves_for=0.3), job.leave()
    job.end()
    assert other.first_got["TERM"] - launcher.first_got["TERM"] == about(0.3)


def test_a_launcher_that_would_kill_its_ranks_is_held_while_they_save(node):
    job = sge_job(node)
    launcher = job.leave("orterun", saves_for=1)
    rank = job.run("rank", job.run("wrapper", launcher), saves_for=3)
    job.end()
    assert rank.first_got["TERM"] - launcher.first_got["TERM"] == about(0.5)
    assert rank.ended_at <= launcher.ended_at
    assert launcher.signals == rank.signals == WARNED


def test_a_held_launcher_gets_the_last_quarter_of_the_grace(node):
    job = sge_job(node)
    launcher = job.leave("orted")
    rank = job.run("rank", launcher, saves_for=IGNORES_TERM)
    job.end()
    assert launcher.first_got["TERM"] - rank.first_got["TERM"] == about(3.75)
    assert launcher.signals == WARNED and rank.signals == KILLED


def test_a_task_on_another_node_sits_out_the_launchers_stage(node):
    task = sge_job(node, part_of=sge_job(node))
    launcher = task.run("mpirun")
    began = node.clock.uptime
    task.terminate()
    assert launcher.first_got["TERM"] - began == about(2)
    assert node.signalled() == {task.script, launcher}


def test_a_fork_that_is_under_way_at_the_stop_is_stopped_before_any_kill(node):
    job = slurm_job(node)
    stray, late = job.leave(saves_for=IGNORES_TERM), []
    stray.on_stop = lambda: late.append(node.processes.fork(stray, "late"))
    job.end()
    assert (late[0].signals[0], late[0].signals[-1]) == ("STOP", "KILL")
    assert [name for _, name in node.processes.sent[-2:]] == ["KILL", "KILL"]


def test_a_stuck_process_is_given_up_on_and_named_with_what_it_waits_for(node):
    job = sge_job(node)
    stray = job.leave(is_stuck=True)
    job.end()
    assert stray.signals == KILLED
    entry = job.leftover(stray)
    assert (entry["fate"], entry["state"], entry["signal"]) == ("stuck", "D", "KILL")
    assert entry["reason"] == "nfs_wait" and entry["seconds"] == about(10)
    assert commands.log_lines(node)[0]["level"] == "warning"


def test_a_pid_that_passes_to_a_stranger_during_the_grace_gets_no_kill(node):
    job = slurm_job(node)
    stray, _ = job.leave(), job.leave(saves_for=IGNORES_TERM)

    def reuse():
        init = node.processes.init
        node.bystanders.append(node.processes.fork(init, "stray", pid=stray.pid, uid=ANA.uid))

    node.clock.after(2, reuse)
    job.end()
    assert node.processes.living[stray.pid].signals == []


def test_the_cgroup_is_killed_at_a_stroke_when_all_in_it_have_a_permit(node):
    job = sge_job(node)
    job.leave(saves_for=IGNORES_TERM)
    job.end()
    assert node.killed_cgroups == [job.described.tracking.cgroup]


def test_a_cgroup_that_holds_another_persons_process_is_not_killed(node):
    job = sge_job(node)
    stray, bens = job.leave(saves_for=IGNORES_TERM), job.leave("bens", uid=BEN.uid, groups=())
    job.end()
    assert node.killed_cgroups == [] and bens.lives
    assert node.signalled() == {stray}
    assert job.fates() == {"stray": "ended", "bens": "spared"}


def test_a_users_own_run_ends_what_hidepid_keeps_from_her(node):
    node.caller.uid = ANA.uid
    node.set_policy(spool=str(node.disk.path("/home/ana/.jobreaper")))
    job = run_job(node)
    agent = job.leave("ssh-agent", is_hidden=True, saves_for=IGNORES_TERM)
    node.bystanders.append(node.start("ssh-agent", uid=ANA.uid, is_hidden=True))
    job.end()
    assert agent.signals == KILLED and not agent.lives
    assert job.summary["fates"]["ended"] == 1 and job.fates() == {}
