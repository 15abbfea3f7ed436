"""TaskEpilog warns and records what Slurm itself is about to kill."""

import pytest

from tests.lab.cluster import events, leftover
from tests.lab.slurm.partition import CONF, running_slurm, with_long_deadlines
from tests.patching import sed
from tests.support import until

LONG_GRACE = "stages: [{signal: TERM, wait: 5m}, {signal: KILL, wait: 5}]"


@pytest.fixture(scope="module", params=["cgroup", "pgid"])
def lab(request):
    with running_slurm(request.param) as lab, with_long_deadlines(lab):
        lab.proctrack = request.param
        longer = sed("s/KillWait=5/KillWait=12/", CONF)  # a busy machine uses up the lab's 5 s
        lab.run("login", f"{longer} && scontrol reconfigure")
        yield lab


@pytest.fixture(scope="module", autouse=True)
def _company(slurm):
    with slurm.bystanders():
        yield


@pytest.fixture(scope="module", autouse=True)
def near_its_limit(lab, slurm):
    """A job that is done at once, with a grace longer than its time. It runs beside the tests."""
    space = lab.workspace()
    with lab.policy("node2", LONG_GRACE):
        job = slurm.start(space, leave(space, options=""), "-w node2 -t 1")
    space.proceed()
    return job


def leave(space, name="log", options="--save 1"):
    """In the step's process group, and so in its cgroup too."""
    wait = f"until [ -s {space}/{name} ]; do sleep 0.1; done"
    return f"listener {space}/{name} {options} & {wait}"


def test_what_a_script_leaves_has_its_grace_and_the_job_its_status(lab, slurm, space):
    detached = f"listener {space}/detached --detach --save 0"
    job = slurm.submit(space, f"{leave(space)}\n{leave(space, 'deaf', '')}\n{detached}\nexit 3")
    assert slurm.finish(job) == "FAILED"
    assert "ExitCode=3:0" in lab.run("login", f"scontrol show job {job}")
    record = lab.closed_record("node1", job)
    saver, deaf, detached = map(space.listener, ("log", "deaf", "detached"))
    assert (saver.heard, detached.heard) == (["TERM", "saved"], ["TERM", "saved"])
    assert (deaf.heard, deaf.alive) == (["TERM", "CONT"], False)
    assert [leftover(record, each)["signal"] for each in (saver, deaf)] == ["TERM", "KILL"]
    assert (record["exit_status"], record["cause"], record["fates"]["ended"]) == (3, "exit", 3)
    assert leftover(record, saver)["owners_word"]
    assert "her word" in lab.run("node1", f"jobreaper show {job}")


def test_a_tasks_end_ends_nothing_until_it_is_the_steps_last(lab, slurm, space):
    first = f"{leave(space)}; echo $$ >{space}/first"
    task = space.script(
        "task", f"if [ $SLURM_LOCALID = 0 ]; then {first}; else {space.pause('last')}; fi"
    )
    job = slurm.submit(
        space,
        f"{leave(space, 'scripts')}\nsrun -n 2 {task}\n{space.pause()}",
        "-w node1 -n 2",
    )
    until(lambda: space.outside("first").exists() and space.outside("first").read_text())
    pid = space.outside("first").read_text().strip()
    until(lambda: not lab.state_of("node1", pid) and not runs_task_epilog(lab))
    assert (space.listener("log").alive, space.listener("log").heard) == (True, [])
    space.proceed("last")
    space.reach("go")
    assert space.listener("log").heard == ["TERM", "saved"]
    assert (space.listener("scripts").alive, space.listener("scripts").heard) == (True, [])
    space.proceed()
    assert slurm.finish(job) == "COMPLETED"
    record = lab.closed_record("node1", job)
    steps = [leftover(record, space.listener(name))["step"] for name in ("log", "scripts")]
    assert steps == ["0", "batch"]


def runs_task_epilog(lab):
    return "task_epilog" in lab.run("node1", "ps -u ana -o args=")


def test_at_scancel_a_steps_task_keeps_slurms_own_grace(lab, slurm, space):
    job = slurm.submit(space, f"{leave(space)}\nsrun listener {space}/task --save 3")
    space.listener("task").ready()
    slurm.cancel(job)
    assert slurm.finish(job) == "CANCELLED"
    heard = [word for word in space.listener("log").heard if word != "CONT"]
    assert heard == ["TERM", "saved"]
    # With pgid, Slurm itself sends srun the TERM on which it has its tasks killed.
    assert "saved" in space.listener("task").heard or lab.proctrack == "pgid"
    assert not leftover(lab.closed_record("node1", job), space.listener("log"))["detached"]


def test_a_grace_that_killwait_cuts_short_is_named(lab, slurm, space):
    with lab.policy("node1", LONG_GRACE):
        job = slurm.start(space, leave(space, options=""))
        slurm.cancel(job)
        slurm.finish(job)
    record = lab.closed_record("node1", job)
    assert [fault["limit"] for fault in events(record, "fault")] == ["KillWait"]
    assert "KillWait" in lab.run("node1", f"jobreaper why {job}")


def test_observe_mode_records_it_and_sends_nothing(lab, slurm, space):
    with lab.policy("node1", "mode: observe"):
        job = slurm.submit(space, leave(space))
        slurm.finish(job)
    assert (space.listener("log").heard, space.listener("log").alive) == ([], False)
    assert leftover(lab.closed_record("node1", job), space.listener("log"))["fate"] == "observed"


def test_only_a_job_that_was_seen_to_be_clean_is_called_so(lab, slurm, space):
    def shown(script):
        job = slurm.submit(space, script)
        assert slurm.finish(job) == "COMPLETED"
        lab.closed_record("node1", job)
        return lab.run("node1", f"jobreaper show {job}")

    assert "none left behind" in shown("srun true")
    with lab.sabotaged("node1", "schedulers/slurm/task_epilog.py", "raise SystemExit(1)"):
        assert "could not list them" in shown(leave(space))
    if lab.proctrack == "cgroup":  # where a clean step starts no Python
        with lab.sabotaged("node1", "schedulers/slurm/task_epilog.py", "pass", loaded=False):
            assert "none left behind" in shown("srun true")


def test_a_grace_does_not_take_a_finished_job_past_its_time_limit(lab, slurm, near_its_limit):
    assert slurm.finish(near_its_limit, 90) == "COMPLETED"
    faults = events(lab.closed_record("node2", near_its_limit), "fault")
    assert [fault["limit"] for fault in faults] == ["TimeLimit"]
