"""Jobs whose start hook died, and jobs that no hook on this node saw at all."""

import os
import shutil
from pathlib import Path

import pytest

from jobreaper import config
from jobreaper.lifecycle import job_start
from jobreaper.schedulers.slurm import install
from jobreaper.spool import waiting
from jobreaper.wiring import hook_files
from tests.simulated import commands
from tests.simulated.clock import MINUTE
from tests.simulated.commands import sweep
from tests.simulated.jobs import slurm_job, slurm_job_elsewhere
from tests.simulated.logins import Login
from tests.simulated.node import ANA, BEN


@pytest.fixture
def hooks(node, monkeypatch):
    """Those that slurm.conf names, on a node that has been wired and at work for a while."""
    named = ["ours"]
    monkeypatch.setattr(install, "hooks_in_force", lambda: named)
    monkeypatch.setattr(hook_files, "is_our_command", "ours".__eq__)
    commands.install("slurm", batch="enforce", trial="observe")
    slurm_job(node, "1").end()
    node.clock.advance(10 * MINUTE)
    return named


def unseen(node, **fields):
    job = slurm_job(node, hooked=False, **fields)
    stray = job.leave()
    job.vanish()
    return job, stray


def test_sweep_adopts_a_job_that_no_hook_saw(node, hooks):
    older = node.start("older", uid=ANA.uid, environment={"JOBREAPER_SLURM_JOB": "7"})
    node.clock.advance(MINUTE)
    job, stray = unseen(node)
    running = slurm_job(node, "8", hooked=False)
    copied = {"environment": job.environment}
    node.bystanders += older, running.leave(), running.run("step", **copied)
    node.bystanders.append(node.start("bens", uid=BEN.uid, **copied))
    node.bystanders.append(node.start("at-job", node.daemon("atd"), uid=ANA.uid, **copied))
    assert sweep(node, dry_run=True) == ["7: no hook saw it; would reap what it has left!"]
    assert node.signalled() == set()
    assert sweep(node) == ["7: no hook saw it; 1 reaped, 2 spared"]
    assert node.signalled() == {stray} and job.leftover(stray)["evidence"][0] == "environment"
    assert job.summary["how"] == "unseen" and not job.record.was_all_seen()


def dated_now(node, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).touch()
    os.utime(path, (node.clock.wall,) * 2)


DOUBTS = {
    "it ran elsewhere": lambda node, hooks: node.servers.slurm_jobs["7"].update(N="node2"),
    "it was another's": lambda node, hooks: node.servers.slurm_jobs["7"].update(U=str(BEN.uid)),
    "it runs again": lambda node, hooks: node.servers.slurm_jobs["7"].update(T="RUNNING"),
    "observed": lambda node, hooks: node.servers.slurm_jobs["7"].update(P="trial"),
    "unwired": lambda node, hooks: node.servers.slurm_jobs["7"].update(P="other"),
    "forgotten": lambda node, hooks: node.servers.slurm_jobs.clear(),
    "no server": lambda node, hooks: setattr(node.servers, "are_down", True),
    "hooks taken out by hand": lambda node, hooks: hooks.clear(),
    "rewired": lambda node, hooks: dated_now(node, commands.notes_of("slurm")),
    "new policy": lambda node, hooks: dated_now(node, config.MAIN_FILE),
    "wiped spool": lambda node, hooks: shutil.rmtree(node.policy.spool),
    "full spool": lambda node, hooks: dated_now(node, f"{waiting._RUN_FOLDER}/note"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_any_doubt_leaves_it_alone(node, hooks, doubt):
    unseen(node)
    node.clock.advance(MINUTE)
    DOUBTS[doubt](node, hooks)
    sweep(node)
    assert node.signalled() == set()


def test_the_variables_of_a_job_that_was_tracked_tie_nothing(node, hooks):
    job = slurm_job(node)
    job.learn_that_tasks_are_tagged()
    node.bystanders.append(node.start("copy", uid=ANA.uid, environment=job.environment))
    job.end()
    assert sweep(node) == []


@pytest.mark.parametrize("loss", ["expired", "damaged"])
def test_a_job_whose_record_is_lost_does_not_pass_for_unseen(node, hooks, loss):
    slurm_job(node, "2")  # it runs on, so its older record outlasts the spool's limit
    node.clock.advance(MINUTE)
    job = slurm_job(node)
    job.learn_that_tasks_are_tagged()
    job.end()
    if loss == "damaged":
        Path(job.record.path).write_text("damaged")
    else:
        node.set_policy(spool_limit=1)
        assert sweep(node) == ["expired 2 records"]
    node.bystanders.append(node.start("copy", uid=ANA.uid, environment=job.environment))
    sweep(node)
    assert node.signalled() == set()


@pytest.mark.parametrize("had_written", [False, True])
def test_a_start_that_is_run_again_leaves_one_start(node, had_written):
    job = slurm_job(node)
    if not had_written:
        shutil.rmtree(node.policy.spool)
    job_start.start(job.watch, node.policy, [], is_repeat=True)
    stray = job.leave(environment={})
    job.end()
    assert node.signalled() == {stray} and len(job.events("start")) == 1


@pytest.mark.parametrize("queue", ["batch", "trial"])
def test_a_login_that_untracked_jobs_share_goes_with_the_last(node, hooks, queue):
    """Case E1."""
    jobs = [slurm_job_elsewhere(node, "7", queue=queue), slurm_job_elsewhere(node, "8")]
    login = Login(node, jobs[0])
    login.open_session(jobs[1])
    stray = login.leave()
    node.servers.slurm_jobs["8"]["T"] = "COMPLETED"
    sweep(node)
    assert commands.ps_row(node, stray)["verdict"] == "live" and node.signalled() == set()
    node.servers.slurm_jobs["7"]["T"] = "COMPLETED"
    assert stray in commands.rogues(node)
    sweep(node)
    assert (stray in node.signalled()) == (queue == "batch")
