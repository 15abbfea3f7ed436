"""Our faults requeue no job and take no node down, which `Batch.finish` checks."""

import re
from contextlib import ExitStack

import pytest

from tests.lab.broken_python import broken_python
from tests.lab.torque.batch import NODES, on_sister

CRASH = "import os\ndef _crash(*_, **__):\n    os.kill(os.getpid(), 9)\n"
FAULTS = {
    "broken policy": lambda lab, node: lab.policy(node, "mode: ["),
    "full spool": lambda lab, node: lab.full_spool(node),
    "no library": lambda lab, node: lab.sabotaged(node, "__init__.py", "raise ImportError"),
    "no Python": lambda lab, node: broken_python(lab, node, "missing"),
    "broken Python": lambda lab, node: broken_python(lab, node, "dies as it starts"),
    "crash": lambda lab, node: lab.sabotaged(
        node, "lifecycle/job_start.py", f"{CRASH}start = deadline = _crash"
    ),
    "exception": lambda lab, node: lab.sabotaged(node, "state/job_files.py", "load_all = None"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_job_runs_once_and_keeps_its_output_and_status(lab, batch, space, fault):
    script = f"{on_sister(space, f'touch {space}/task')}; echo out; exit 4"
    with ExitStack() as stack:
        for node in NODES:
            stack.enter_context(FAULTS[fault](lab, node))
        job = batch.submit(space, script, "-N job", "node1+node2")
        assert batch.finish(job) == 4
    assert space.outside("task").exists()
    assert space.outside(f"job.o{job.partition('.')[0]}").read_text() == "out\n"


@pytest.mark.parametrize("limit", ["pvmem=12mb", "pmem=3mb"])
def test_a_limit_too_small_for_python_fails_no_job(lab, batch, space, limit):
    job = batch.submit(space, "echo out; exit 4", f"-N job -S /bin/sh -l {limit}")
    assert batch.finish(job) == 4
    assert space.outside(f"job.o{job.partition('.')[0]}").read_text() == "out\n"


def test_a_job_sees_the_same_with_no_python(lab, batch, space):
    portrait = """tr '\\0' '\\n' </proc/$PPID/cmdline; tr '\\0' '\\n' </proc/$PPID/environ | sort
        ls /proc/$$/fd; grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status; cat /proc/self/limits"""

    def seen():
        job = batch.submit(space, portrait, "-N job -v odd-name=1")
        assert batch.finish(job) == 0
        number = job.partition(".")[0]
        text = space.outside(f"job.o{number}").read_text()
        tag = "Max (file locks|realtime timeout).*"
        return re.sub(rf"\b{number}(?=\.node1)|PBS_JOBCOOKIE.*|{tag}", "", text)

    with broken_python(lab, "node1", "missing"):
        without = seen()
    assert without == seen()
    assert without.startswith("-") and "odd-name=1" in without


def test_a_full_spool_stops_no_reap(lab, batch, space):
    with lab.full_spool("node1"):
        batch.finish(batch.submit(space, f"listener {space}/daemon --detach --save 0"))
    assert space.listener("daemon").heard == ["TERM", "saved"]


def test_with_a_broken_policy_the_hooks_log_and_observe(lab, batch, space):
    with lab.policy("node1", "stagez: 1"):
        job = batch.submit(space, f"listener {space}/daemon --detach")
        batch.finish(job)
    assert (space.listener("daemon").alive, space.listener("daemon").heard) == (True, [])
    assert lab.closed_record("node1", job)["fates"]["observed"] == 1
    assert "policy_broken" in [line["event"] for line in lab.log("node1") if line.get("job") == job]


def test_a_hook_that_hangs_on_a_sister_does_not_hold_its_mom(lab, batch, space):
    hang = "def start(*_, **__):\n    time.sleep(999)\nnew_attempt = start"
    with lab.sabotaged("node2", "lifecycle/job_start.py", hang):
        job = batch.submit(space, on_sister(space, "true"), nodes="node1+node2")
        assert batch.finish(job) == 0
        assert lab.run("node2", "ps -C epilogue.parallel -o pid=")  # it hangs on by itself


def test_the_jobs_environment_reaches_no_hook(lab, batch, space):
    for module in ("sitecustomize", "jobreaper", "json"):
        space.outside(f"{module}.py").write_text(f"open('{space}/sprung', 'w')")
    options = f"-d {space} -v PYTHONPATH={space},PYTHONHOME={space}"
    job = batch.submit(space, f"listener {space}/daemon --detach --save 0", options)
    assert (batch.finish(job), space.outside("sprung").exists()) == (0, False)
    assert space.listener("daemon").heard == ["TERM", "saved"]
