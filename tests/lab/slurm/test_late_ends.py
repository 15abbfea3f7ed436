"""A leftover that holds up Slurm's end of a job, and hooks that pass their deadline."""

import pytest

from tests.lab.cluster import bystander, events, leftover
from tests.support import until


@pytest.fixture(autouse=True)
def _company(lab):
    with bystander(lab, "ana@node1"):
        yield


def hold_output(slurm, space, then):
    """The stray is out of linuxproc's sight, and has its step's output open."""
    wait = f"until [ -s {space}/log ]; do sleep 0.1; done"
    task = space.script("task", f"(setsid listener {space}/log --save 0 &); {wait}\n{then}")
    return slurm.submit(space, f"srun {task}")


def test_a_stray_that_holds_a_cancelled_steps_output_is_reaped_by_the_hook(lab, slurm, space):
    job = hold_output(slurm, space, f"exec listener {space}/task-log")
    space.listener("task-log").ready()
    slurm.cancel(job)
    assert slurm.finish(job, 45) == "CANCELLED"  # Slurm would drain the node after a minute
    assert space.listener("log").heard == ["TERM", "saved"]
    assert leftover(lab.closed_record("node1", job), space.listener("log"))["signal"] == "TERM"


def test_what_a_step_leaves_in_a_job_that_goes_on_is_left(lab, slurm, space):
    job = slurm.start(space, f"srun listener {space}/log --detach --save 0")
    assert (space.listener("log").alive, space.listener("log").heard) == (True, [])
    space.proceed()
    slurm.finish(job)
    assert "owners_word" not in leftover(lab.closed_record("node1", job), space.listener("log"))


@pytest.mark.parametrize("command", ["sweep", "reap {}"])
def test_without_that_hook_a_command_reaps_it_once_the_end_has_begun(lab, slurm, space, command):
    def verdict():
        return next(p["verdict"] for p in lab.processes("node1") if p["pid"] == stray.pid)

    with lab.sabotaged("node1", "schedulers/slurm/task_epilog.py", "raise SystemExit(1)"):
        job = hold_output(slurm, space, "")
        stray = space.listener("log").ready()
        lab.call("node1", f"jobreaper {command.format(job)}")
        assert (verdict(), stray.heard) == ("live", [])
        slurm.cancel(job)
        until(lambda: verdict() == "rogue")
        lab.run("node1", f"jobreaper {command.format(job)}")
        assert (slurm.finish(job, 45), stray.heard) == ("CANCELLED", ["TERM", "saved"])
    record = lab.closed_record("node1", job)
    assert (leftover(record, stray)["signal"], record["cause"]) == ("TERM", "deleted")


def test_a_grace_that_outlasts_the_epilog_is_a_fault_in_the_record(lab, slurm, space):
    with (
        lab.policy("node1", "stages: [{signal: TERM, wait: 5m}, {signal: KILL, wait: 5}]"),
        slurm.configure("PrologEpilogTimeout=8"),
    ):
        job = slurm.submit(space, f"listener {space}/log --detach")
        slurm.finish(job)
        (fault,) = until(lambda: events(lab.records("node1", job)[-1], "fault"))
    assert "may hold the node for only 4 s" in fault["error"]
    assert "node_released_early" in [line["event"] for line in lab.log("node1")]
    lab.run("node1", f"kill -KILL {space.listener('log').pid}")


@pytest.mark.parametrize(
    ("module", "hang"),
    [
        ("schedulers/slurm/adapter.py", "import time; time.sleep(60)"),
        ("schedulers/slurm/hook.py", "import time\n_Hook.start = lambda *_, **__: time.sleep(20)"),
    ],
    ids=["import", "work"],
)
def test_a_late_prolog_leaves_a_late_record_and_a_log_line(lab, slurm, space, module, hang):
    with lab.sabotaged("node1", module, hang):
        job = slurm.start(space, "true")
    space.proceed()
    assert slurm.finish(job) == "COMPLETED"
    (fault,) = events(lab.closed_record("node1", job), "fault")
    assert "Prolog passed its deadline" in fault["error"]
    assert ("prolog_late", job) in [(line["event"], line.get("job")) for line in lab.log("node1")]


def test_a_stray_that_locks_the_owners_reports_is_reaped_all_the_same(lab, slurm, space):
    reports = "/run/jobreaper/slurm/$SLURM_JOB_ID.steps"
    script = f"""echo >>{reports}; exec 9<{reports}; flock 9
        (setsid sleep 300 & echo $! >{space}/pid)"""
    with (
        lab.sabotaged("node1", "schedulers/slurm/hook.py", "_LIFETIME = 10"),
        lab.sabotaged("node1", "schedulers/slurm/steps_in_record.py", "_LONGEST_WAIT = 11"),
    ):
        job = slurm.submit(space, script)
        assert slurm.finish(job) == "COMPLETED"
    assert lab.closed_record("node1", job)["fates"]["ended"] == 1
    assert lab.state_of("node1", space.outside("pid").read_text().strip()) == ""
