"""`why`, `ps`, `sweep` and `reap` under Slurm."""

import json
import time
from contextlib import nullcontext

import pytest

from tests.lab.cluster import bystander, events
from tests.lab.killed_starts import killed_once
from tests.lab.slurm.partition import CONF
from tests.support import until

HOOK = "/var/lib/jobreaper/hooks/slurm_hook"


@pytest.fixture(scope="module", autouse=True)
def timed_job(lab, slurm):
    """Slurm's least limit is a minute, which passes while the other tests run."""
    return slurm.submit(lab.workspace(), "sleep 300", "-w node2 -t 1")


@pytest.fixture(autouse=True)
def _login(lab):
    with bystander(lab, "ana@login", "ssh node1"):
        yield


def without_hook(lab, node="node1"):
    return lab.changed(node, f"chmod -x {HOOK}", f"chmod +x {HOOK}")


def verdict_on(lab, listener, where="node1"):
    (found,) = (each for each in lab.processes(where) if each["pid"] == listener.pid)
    return found["job"], found["verdict"]


@pytest.mark.parametrize(
    ("script", "cause", "status"),
    [
        ("exit 0", "exit", 0),
        ("exit 137", "exit", 137),
        ("kill -KILL $$", "signal", 137),
        # The step must run first: Slurm can lose track of one whose job ends during its launch.
        ("srun sh -c 'echo; sleep 60' | (read _; scancel $SLURM_JOB_ID.0); exit 3", "exit", 3),
    ],
)
def test_why_by_itself(lab, slurm, space, script, cause, status):
    job = slurm.submit(space, script)
    slurm.finish(job)
    answer = lab.why("node1", job)
    assert (answer["cause"], answer["exit_status"]) == (cause, status)


@pytest.mark.parametrize("script", ["", "trap 'exit 0' TERM"])
def test_why_scancel(lab, slurm, space, script):
    job = slurm.start(space, script)
    slurm.cancel(job)
    slurm.finish(job)
    assert lab.why("node1", job)["cause"] == "deleted"


def test_ps_knows_live_jobs_with_the_controller_stopped(lab, slurm, space):
    with without_hook(lab):
        unwatched = slurm.submit(space, f"listener {space}/old")
        space.listener("old").ready()
    job = slurm.start(space, f"env -i /usr/local/bin/listener {space}/log --detach")
    with slurm.controller_stopped():
        assert lab.call("node1", "jobreaper ps").stderr == ""
        assert verdict_on(lab, space.listener("log")) == (job, "live")
        assert verdict_on(lab, space.listener("log"), "ana@node1") == (job, "live")
        assert verdict_on(lab, space.listener("old")) == (unwatched, "live")
    slurm.cancel(f"{job} {unwatched}")
    slurm.finish(job)


def test_sweep_stands_in_for_an_epilog_but_not_on_a_guess(lab, slurm, space):
    job = slurm.start(space, f"strays leave {space}/strays; listener {space}/log --detach")
    with without_hook(lab):
        space.proceed()
        slurm.finish(job)
    with slurm.controller_stopped():
        assert verdict_on(lab, space.listener("log")) == (job, "unknown")
        assert (lab.call("node1", "jobreaper sweep").returncode, space.strays()) == (1, "14 of 14")
    assert verdict_on(lab, space.listener("log")) == (job, "rogue")
    assert "its end hook never came" in lab.run("node1", "jobreaper sweep")
    assert space.strays() == "0 of 14"


def test_between_two_steps_a_job_is_live(lab, slurm, space):
    step = f"srun -N1 -n1 -w node2 listener {space}/log --detach"
    job = slurm.start(space, step, "-N 2")
    listener = space.listener("log")
    assert (lab.run("node2", "jobreaper sweep"), listener.heard) == ("", [])
    assert verdict_on(lab, listener, "node2") == (job, "live")
    space.proceed()
    assert (slurm.finish(job), listener.alive) == ("COMPLETED", False)


def test_sweep_ends_a_login_on_a_node_that_the_job_was_not_given(lab, slurm, space):
    job = slurm.start(space, f"ssh node2 strays leave {space}/strays")
    assert (lab.run("node2", "jobreaper sweep"), space.strays()) == ("", "14 of 14")
    space.proceed()
    slurm.finish(job)
    lab.run("node2", "jobreaper sweep")
    assert space.strays() == "0 of 14"


def test_sweep_asks_for_the_nodes_that_a_steps_prolog_was_not_told_of(lab, slurm, space):
    script = f"srun -N1 -n1 -w node2 true; ssh node2 listener {space}/log --detach --save 0"
    job = slurm.start(space, script, "-N 2")
    with bystander(lab, "ana@node1", "ssh node2"):
        with without_hook(lab, "node2"):
            space.proceed()
            slurm.finish(job)
        lab.run("node2", "jobreaper sweep")
    assert space.listener("log").heard == ["TERM", "saved"]


def test_sweep_ends_a_login_whose_processes_never_outlast_its_census(lab, slurm, space):
    slurm.finish(slurm.submit(space, f"ssh node2 strays leave {space}/strays hopping"))
    assert space.strays() == "1 of 1"
    with bystander(lab, "ana@node1", "ssh node2"):
        lab.run("node2", "jobreaper sweep")
    assert space.strays() == "0 of 1"


def test_an_epilog_with_no_prolog_says_why_it_only_observed(lab, slurm, space):
    job = slurm.start(space, f"ssh node2 listener {space}/log --detach", "-N 2")
    with lab.policy("node2", "stagez: 1"):
        space.proceed()
        slurm.finish(job)
    assert space.listener("log").heard == []
    assert "policy_broken" in [line["event"] for line in lab.log("node2") if line.get("job") == job]
    lab.run("node2", f"kill -KILL {space.listener('log').pid}; jobreaper sweep")


def test_sweep_reads_the_marks_that_an_epilog_could_not(lab, slurm, space):
    with without_hook(lab):
        job = slurm.start(space, f"listener {space}/log --detach --save 0")
    with lab.sabotaged("node1", "kernel/memory.py", "_PATIENCE_IN_ALL = 0"):
        space.proceed()
        slurm.finish(job)
    assert space.listener("log").heard == []
    lab.run("node1", "jobreaper sweep")
    assert space.listener("log").heard == ["TERM", "saved"]
    assert f"slurm_{job}_" not in lab.run("node1", "ls /run/jobreaper/jobs")


def call_for_rerun(job):
    given = f"SLURM_CONF={CONF} SLURMD_NODENAME=node1 SLURM_JOB_ID={job} SLURM_JOB_UID=2001"
    return f"{given} SLURM_JOB_PARTITION=all SLURM_JOB_RESTART_COUNT=1 {HOOK}"


def test_a_rerun_is_tagged_though_the_epilog_of_its_requeue_died(lab, slurm):
    call = call_for_rerun(9999)
    with lab.sabotaged("node1", "state/job_files.py", "claim = lambda *_: os._exit(1)"):
        lab.run("node1", f"{call} epilog")
    lab.run("node1", f"{call} prolog")
    assert events(lab.records("node1", "9999")[-1], "start")[0]["tracking"]["tag"]
    lab.run("node1", f"{call} epilog")


@pytest.mark.parametrize("comes_later", [False, True], ids=["none", "one for a later step"])
def test_a_rerun_that_gets_no_prolog(lab, slurm, space, comes_later):
    leave = f"env -i /usr/local/bin/listener {space}/log --detach --save 0; {space.pause('rerun')}"
    script = f'if [ "$SLURM_RESTART_COUNT" ]; then {leave}; else {space.pause()}; fi'
    job = slurm.submit(space, script)
    space.reach("go")
    lab.run("login", f"scontrol requeue {job}")
    until(lambda: slurm.state(job) == "PENDING")
    revoked = int(time.time())
    until(lambda: int(time.time()) > revoked)  # slurmd refuses a launch in the same second
    with without_hook(lab):
        resume = f"scontrol update JobId={job} StartTime=now; scontrol release {job}"
        until(lambda: lab.call("login", resume) and space.outside("rerun").exists())
    if comes_later:
        lab.run("node1", f"{call_for_rerun(job)} prolog")
    assert verdict_on(lab, space.listener("log")) == (job, "live")
    assert (lab.run("node1", "jobreaper sweep"), space.listener("log").heard) == ("", [])
    space.proceed("rerun")
    until(lambda: slurm.state(job) == "COMPLETED")
    assert space.listener("log").heard == ["TERM", "saved"]
    assert job not in lab.run("node1", "ls /run/jobreaper/slurm").split()


def test_a_rerun_is_known_by_its_tag_while_no_step_runs(lab, slurm, space):
    spare = "from jobreaper.schedulers.slurm.task_notes import *; leave_spare('9998', 'a', 1)"
    tag = lab.run("node1", f'python -c "{spare}"; head -1 /run/jobreaper/slurm/9998').strip()
    lab.run("ana@node1", f"prlimit --locks={tag} listener {space}/log --detach --save 0")
    until(lambda: "slurmstepd" not in lab.run("node1", "ps -eo comm"))
    assert verdict_on(lab, space.listener("log"))[0] == "9998"
    lab.run("node1", f"kill {space.listener('log').pid}; rm /run/jobreaper/slurm/9998")


@pytest.mark.parametrize("dies_in", ["", "note_broken_policy"], ids=["at once", "on a second try"])
def test_a_prolog_takes_over_the_spare_tag_that_the_owner_holds(lab, slurm, space, dies_in):
    spare = "from jobreaper.schedulers.slurm.task_notes import *; leave_spare('9997', 'a', 1)"
    tag = lab.run("node1", f'python -c "{spare}"; head -1 /run/jobreaper/slurm/9997')
    dying = lab.sabotaged("node1", "lifecycle/job_start.py", killed_once(space, "before", dies_in))
    with bystander(lab, "ben@node1", f"prlimit --locks={tag}"):
        older = lab.workspace()
        lab.run("ana@node1", f"prlimit --locks={tag} listener {older}/log --detach --save 0")
        script = older.listener("log").ready()
        with dying if dies_in else nullcontext():
            lab.run("node1", f"{call_for_rerun(9997)} prolog")
        assert space.outside("killed").exists() == bool(dies_in)
        tracked = json.loads(lab.run("node1", "cat /run/jobreaper/jobs/slurm_9997_*"))["job"]
        start = lab.run("node1", f"cut -d' ' -f22 /proc/{script.pid}/stat")
        assert (tracked["start"], int(tracked["tag"])) == (int(start), int(tag))
        lab.run("node1", f"{call_for_rerun(9997)} epilog")
        assert script.heard == ["TERM", "saved"]


def test_a_second_prolog_leaves_the_tag_that_the_first_died_before_noting(lab, slurm):
    call, note = call_for_rerun(9996), "/run/jobreaper/slurm/9996"
    lab.run("node1", f"{call} prolog; rm {note}; {call} prolog")
    (record,) = lab.records("node1", "9996")
    assert lab.run("node1", f"head -1 {note}") == events(record, "start")[0]["tracking"]["tag"]
    lab.run("node1", f"{call} epilog")


def test_reap_a_job_that_no_hook_saw(lab, slurm, space):
    with without_hook(lab):
        job = slurm.start(space, f"listener {space}/log --detach")
        assert "still runs" in lab.call("login", f"jobreaper reap {job}").stderr
        space.proceed()
        slurm.finish(job)
    assert space.listener("log").alive
    lab.run("login", f"jobreaper reap {job}")
    assert not space.listener("log").alive


def test_an_arrays_tasks_are_jobs_of_their_own(lab, slurm, space):
    script = f"listener {space}/log-$SLURM_ARRAY_TASK_ID --detach; sleep 300"
    array = slurm.submit(space, script, "-w node1 --array 4-5")
    first, second = (space.listener(f"log-{task}").ready() for task in (4, 5))
    slurm.cancel(f"{array}_4")
    slurm.finish(f"{array}_4")
    assert (first.alive, second.alive, second.heard) == (False, True, [])
    assert lab.why("node1", f"{array}_4")["cause"] == "deleted"
    assert lab.why("node1", f"{array}_5")["state"] == "running"
    slurm.cancel(array)


def test_a_job_that_is_being_signalled_is_live(lab, slurm, space):
    job = slurm.start(space, f"srun -N1 -n1 -w node2 listener {space}/log --detach", "-N 2")
    slurmd = slurm.daemon("node1")
    with lab.changed("node1", f"kill -STOP {slurmd}", f"kill -CONT {slurmd}"):
        lab.run("login", f"scancel -f -s CONT {job}")
        assert slurm.state(job) == "SIGNALING"
        assert (lab.run("node2", "jobreaper sweep"), space.listener("log").heard) == ("", [])
    space.proceed()
    slurm.finish(job)


@pytest.mark.parametrize(
    ("command", "cause"),
    [("srun -K -n2 sh -c 'exit 3'", "exit"), ("salloc --no-shell", "deleted")],
)
def test_why_with_no_batch_script(lab, slurm, space, command, cause):
    lab.call("ana@login", command.replace(" ", f" -w node1 -J {space} ", 1))
    job = lab.run("login", f"squeue -h -t all -n {space} -o %A")
    if cause == "deleted":  # not by salloc's own command, after which salloc may hang
        lab.run("ana@login", f"scancel {job}")
    slurm.finish(job)
    with lab.patient("node1", "spool/answers.py"):
        assert lab.why("node1", job)["cause"] == cause


def test_each_part_of_a_heterogeneous_job(lab, slurm, space):
    task = space.script("task", f"listener {space}/$SLURMD_NODENAME --detach --save 0")
    lab.run("ana@login", f"srun -J {space} -w node1 {task} : -w node2 {task}")
    job = min(lab.run("login", f"squeue -h -t all -n {space} -o %A").split(), key=int)
    assert lab.closed_record("node2", f"{job}+1")["fates"]["ended"] == 1
    assert lab.closed_record("node1", job)["fates"]["ended"] == 1


def test_why_time_limit(lab, slurm, timed_job):
    assert slurm.finish(timed_job, 120) == "TIMEOUT"
    assert lab.why("node2", timed_job)["cause"] == "time-limit"
