"""ssh logins: which end with a job, on its first node's word or by `sweep`."""

import pytest

from jobreaper.model import Stage
from jobreaper.reaping import logins
from jobreaper.sweep import lost_logins
from tests.simulated import commands
from tests.simulated.clock import HOUR
from tests.simulated.commands import hear_of_end, sweep
from tests.simulated.jobs import sge_job, slurm_job, slurm_job_elsewhere
from tests.simulated.logins import Login
from tests.simulated.node import ANA, BEN
from tests.simulated.processes import IGNORES_TERM


@pytest.mark.parametrize("how", [{}, {"noted": False}, {"noted": False, "audited": False}])
def test_a_jobs_login_ends_with_it_and_her_own_stays(node, how):
    job = slurm_job_elsewhere(node)
    stray = Login(node, job, **how).leave(saves_for=IGNORES_TERM)
    Login(node, source="login", **how).leave()
    assert hear_of_end(job) == {"ended": 1}
    assert node.signalled() == {stray} and job.leftover(stray)["evidence"][0] == "login"


def test_the_name_systemd_spares_nothing_in_a_jobs_login(node):
    job = slurm_job_elsewhere(node)
    stray = Login(node, job).leave("systemd")
    node.start("systemd", uid=ANA.uid)
    hear_of_end(job)
    assert node.signalled() == {stray}


def test_the_sshd_that_carries_the_login_gets_no_signal(node):
    job = slurm_job_elsewhere(node)
    login = Login(node, job)
    hear_of_end(job)
    assert node.signalled() == {login.shell}


def test_a_login_from_the_job_to_its_own_node_ends_with_it(node):
    job = sge_job(node)
    stray = Login(node, job, source="node1").leave(environment={})
    job.end()
    assert node.signalled() == {stray}


def test_a_login_from_a_later_node_of_the_job_ends_with_it(node):
    job = slurm_job_elsewhere(node, nodes=("node2", "node3"))
    stray = Login(node, job, source="node3").leave()
    hear_of_end(job)
    assert node.signalled() == {stray}


def test_a_launchers_proxy_with_no_mark_ends_with_its_ranks(node):
    job = slurm_job_elsewhere(node)
    proxy = Login(node, noted=False).leave("proxy")
    rank = node.start("rank", proxy, environment={**proxy.environment, **job.environment})
    hear_of_end(job)
    assert node.signalled() == {proxy, rank}


def reason_spared(job, process):
    hear_of_end(job)
    assert job.node.signalled() == set()
    return job.leftover(process)["reason"]


def test_a_login_that_no_job_claims_is_reported_and_spared(node):
    job = slurm_job_elsewhere(node)
    assert reason_spared(job, Login(node).leave()) == logins.UNCLAIMED


def test_a_claim_from_outside_the_jobs_nodes_is_not_believed(node):
    job = slurm_job_elsewhere(node)
    assert reason_spared(job, Login(node, job, source="login").leave()) == logins.FROM_ELSEWHERE


def test_a_login_that_she_also_uses_herself_is_spared(node):
    job = slurm_job_elsewhere(node)
    login = Login(node, job)
    assert reason_spared(job, login.open_session()) == logins.PARTLY_UNCLAIMED


def test_a_login_that_began_before_sshrc_noted_sessions_is_spared(node):
    job = slurm_job_elsewhere(node)
    login = Login(node)
    login.claim.unlink()
    assert reason_spared(job, login.open_session(job)) == logins.PARTLY_UNCLAIMED


def test_an_audit_session_that_holds_a_strangers_process_is_spared(node):
    job = slurm_job_elsewhere(node)
    stray = Login(node, job).leave()
    node.start("bens", stray, uid=BEN.uid)
    assert reason_spared(job, stray) == logins.IMPURE


def test_a_login_that_two_jobs_share_ends_with_the_last(node):
    first = slurm_job_elsewhere(node, "7")
    login = Login(node, first)
    node.clock.advance(HOUR)
    second = slurm_job_elsewhere(node, "8")
    shells = {login.shell, login.open_session(second)}
    assert reason_spared(first, login.shell) == logins.SHARED
    hear_of_end(second)
    assert node.signalled() == shells


def test_a_fork_in_a_closed_login_is_stopped_before_any_kill(node):
    job = slurm_job_elsewhere(node)
    stray, late = Login(node, job).leave(saves_for=IGNORES_TERM), []
    stray.on_stop = lambda: late.append(node.processes.fork(stray, "late", detached=True))
    hear_of_end(job)
    assert late[0].signals[0] == "STOP" and not late[0].lives
    assert node.signalled() == {stray, *late}


def test_a_later_attempts_login_is_spared(node):
    job = slurm_job_elsewhere(node)
    earlier = Login(node, job).leave()
    node.clock.advance(60)
    Login(node, job).leave()
    hear_of_end(job, ended_ago=30)
    assert node.signalled() == {earlier}


def left_by_finished_job(node, job_id="7", **fields):
    job = slurm_job_elsewhere(node, job_id, **fields)
    stray = Login(node, job).leave()
    node.servers.slurm_jobs[job_id]["T"] = "COMPLETED"
    return stray


def test_sweep_reaps_the_logins_of_a_job_that_the_scheduler_says_is_over(node):
    commands.install("slurm")
    stray = left_by_finished_job(node)
    Login(node, slurm_job_elsewhere(node, "8")).leave()
    assert commands.rogues(node) == {stray}
    assert sweep(node, dry_run=True) == ["7: would reap its ssh logins!"]
    assert node.signalled() == set()
    assert sweep(node) == ["7: ssh logins: 1 reaped"]
    assert node.signalled() == {stray}


@pytest.mark.parametrize("queue", ["trial", "other"])
def test_sweep_leaves_the_logins_of_an_observed_or_unwired_queue(node, queue):
    commands.install("slurm", batch="enforce", trial="observe")
    stray = left_by_finished_job(node, queue=queue)
    assert sweep(node) == [] and commands.rogues(node) == {stray}
    assert node.signalled() == set()


def test_sweep_leaves_logins_that_came_from_where_the_job_never_ran(node):
    commands.install("slurm")
    left_by_finished_job(node, nodes=("node3",))
    assert sweep(node) == [] and node.signalled() == set()


def test_sweep_leaves_logins_that_name_anothers_job_and_asks_again_only_later(node):
    commands.install("slurm")
    left_by_finished_job(node)
    node.servers.tell_slurm("7", BEN, "COMPLETED", node.clock.wall)
    (line,) = sweep(node)
    assert line.startswith("7: its logins are left: the scheduler does not confirm")
    assert sweep(node) == []
    node.clock.advance(HOUR)
    assert sweep(node) == [line] and node.signalled() == set()


def test_one_sweep_reaps_the_logins_of_many_jobs(node):
    commands.install("slurm")
    strays = {left_by_finished_job(node, str(number)) for number in range(1, 13)}
    assert len(sweep(node)) == 12
    assert node.signalled() == strays


def test_sweep_looks_up_only_so_many_jobs(node, mocker):
    mocker.patch.object(lost_logins, "_MOST_LOOK_UPS", 5)
    commands.install("slurm")
    strays = {left_by_finished_job(node, str(number)) for number in range(1, 8)}
    assert [sum("reaped" in line for line in sweep(node)) for _ in range(2)] == [5, 2]
    assert node.signalled() == strays


@pytest.mark.parametrize("slow", ["scheduler", "strays"])
def test_sweep_leaves_to_the_next_the_logins_that_it_has_no_time_for(node, slow):
    commands.install("slurm")
    node.set_policy(stages=(Stage("TERM", "all", 7), Stage("KILL", "all", 5)))
    strays = {left_by_finished_job(node, str(number)) for number in range(1, 8)}
    if slow == "scheduler":
        node.servers.meanwhile = lambda: node.clock.advance(7)
    for stray in strays if slow == "strays" else ():
        stray.saves_for = IGNORES_TERM
    told = [line.partition(": ")[2] for line in sweep(node)]
    assert told == ["ssh logins: 1 reaped"] * 5 + ["its logins are left for the next sweep!"] * 2
    assert len(sweep(node)) == 2
    assert node.signalled() == strays


def test_sweep_asks_the_scheduler_for_the_nodes_that_a_lost_jobs_start_was_not_told_of(node):
    commands.install("slurm")
    job = slurm_job(node)
    stray = Login(node, job, source="node2").leave()
    job.vanish()
    node.servers.tell_slurm("7", ANA, "COMPLETED", job.started, nodes="node1,node2")
    assert sweep(node)[-1] == "7: ssh logins: 1 reaped"
    assert node.signalled() == {stray}
