"""Commands on a node whose name service hangs, and a job that lifts its limits."""

import pytest

from tests.lab.cluster import bystander, leftover

SILENT = "the name service gave no answer"
# The password file becomes a FIFO that nobody writes to, for that command alone.
STALL = "mkfifo /tmp/$$; mount --bind /tmp/$$ /etc/passwd; rm /tmp/$$"


@pytest.fixture(scope="module")
def job(lab, slurm):
    with bystander(lab, "ana@node1"):
        yield slurm.start(lab.workspace(), "")


def test_each_command_answers_and_says_what_it_could_not_look_up(lab, job):
    expected = {
        "ps": (0, f"{SILENT} in time for uid 0, "),
        "ps -u 2001": (0, "uid 2001"),
        "ps -u ana": (1, f"cannot look up user 'ana': {SILENT}"),
        "ps --check -u ana": (1, SILENT),
        "ps -w node2": (1, "the name service, which hangs"),
        "reap --rogue -u ana": (1, SILENT),
        f"reap {job}": (1, "name service"),
        "doctor": (1, "name service"),
        "list": (0, ""),
        "report": (0, ""),
    }
    started = {
        each: lab.start("node1", f"unshare -m sh -c '{STALL}; exec jobreaper {each}' 2>&1")
        for each in expected
    }
    told = {each: (call.communicate(timeout=120)[0], call) for each, call in started.items()}
    wrong = {
        each: (call.returncode, text)
        for each, (text, call) in told.items()
        if call.returncode != expected[each][0] or expected[each][1] not in text
    }
    assert wrong == {}
    assert not any("No such process" in text for text, _ in told.values())


def test_a_job_may_lift_the_limit_on_locks_and_is_still_reaped(lab, slurm, space):
    script = f"bash -ec 'ulimit -x unlimited; listener {space}/stray --detach --save 0'"
    job = slurm.submit(space, script)
    assert slurm.finish(job) == "COMPLETED"
    stray = space.listener("stray")
    assert stray.heard == ["TERM", "saved"]
    assert "tag" in leftover(lab.records("node1", job)[-1], stray)["evidence"]
