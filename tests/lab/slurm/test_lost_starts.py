"""Hooks that are killed, or that find a disk full or the policy broken."""

import pytest

from tests.lab.cluster import events, leftover
from tests.lab.killed_starts import full_run_folder, killed_once, read_only_run


@pytest.fixture(scope="module", autouse=True)
def _company(slurm):
    with slurm.bystanders():
        yield


def reaped_by(lab, job, space):
    record = lab.closed_record("node1", job)
    assert space.listener("daemon").heard == ["TERM", "saved"]
    assert len(lab.records("node1", job)) == len(events(record, "start")) == 1
    return leftover(record, space.listener("daemon"))["evidence"]


def run(slurm, space):
    job = slurm.submit(space, f"listener {space}/daemon --detach --save 0")
    assert slurm.finish(job) == "COMPLETED"
    return job


def test_a_prolog_that_is_killed_is_run_again(lab, slurm, space):
    with lab.sabotaged("node1", "lifecycle/job_start.py", killed_once(space, "after")):
        job = run(slurm, space)
    assert "tag" in reaped_by(lab, job, space)


@pytest.mark.parametrize("step", ["patience", "children.has_input"], ids=["early", "late"])
def test_so_is_one_whose_first_process_is_killed(lab, slurm, space, step):
    """Before it has a child to do the work, or after."""
    death = f"""
def _die_once(*arguments, whole={step}):
    if not os.path.exists("{space}/killed"):
        open("{space}/killed", "w").close()
        os.kill(os.getpid(), 9)
    return whole(*arguments)
{step} = _die_once
"""
    with lab.sabotaged("node1", "schedulers/slurm/hook.py", death):
        job = run(slurm, space)
    assert "tag" in reaped_by(lab, job, space)


def test_with_run_full_the_job_is_tagged(lab, slurm, space):
    with full_run_folder(lab, "node1"):
        job = run(slurm, space)
    assert "tag" in reaped_by(lab, job, space)


def test_sweep_adopts_a_job_whose_hooks_both_failed(lab, slurm, space):
    lab.closed_record("node1", slurm.submit(space, "sleep 2"))  # Slurm tells times in seconds
    with lab.sabotaged("node1", "schedulers/slurm/hook.py", "raise ImportError"):
        job = slurm.submit(space, f"listener {space}/daemon --detach --save 0 >/dev/null 2>&1")
        slurm.finish(job)
    assert space.listener("daemon").heard == []
    assert f"job {job}: no hook saw it; 1 reaped" in lab.call("node1", "jobreaper sweep").stdout
    assert reaped_by(lab, job, space)[0] == "environment"


def test_sweep_makes_up_for_a_full_spool_and_a_broken_policy(lab, slurm, space):
    with lab.full_spool("node1"), lab.policy("node1", "mode: ["):
        job = run(slurm, space)
        assert lab.call("node1", f"jobreaper sweep --metrics {space}/metrics").returncode == 2
    assert "jobreaper_policy_broken 1" in space.outside("metrics").read_text()
    assert space.listener("daemon").heard == []
    lab.call("node1", "jobreaper sweep")
    assert space.listener("daemon").heard == ["TERM", "saved"]
    record = lab.closed_record("node1", job)
    assert (record["exit_status"], record["fates"]["ended"]) == (0, 1)


def test_with_run_read_only_the_job_is_tagged(lab, slurm, space):
    """It comes last, as the node's state stays under /var/lib."""
    with read_only_run(lab, "node1"):
        job = run(slurm, space)
    assert "tag" in reaped_by(lab, job, space)
