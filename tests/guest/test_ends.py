"""Each cause of an end, on Slurm 24.11 with cgroup v2. tests/lab/slurm has the rest."""

import pytest

from tests.guest.node import CONF

HOG = "dd if=/dev/zero of=/dev/null bs=200M count=1"
MEMORY = "--mem 40"
WAIT = "touch ready-$SLURM_JOB_ID; sleep 900 & wait"
SITE_PROLOG = '#!/bin/sh\n[ "$SLURM_JOB_COMMENT" != fail ] || exit 7\n'


@pytest.fixture(scope="module", params=["info", "none"])
def node(request, guest):
    """With slurmd's log, and then without."""
    if request.param == "info":
        guest.write("/etc/slurm/site-prolog", SITE_PROLOG, "755")
        guest.run(f"echo Prolog=/etc/slurm/site-prolog >>{CONF}")
        guest.wire()
    else:
        guest.run(f"sed -i /^SlurmdLogFile/d {CONF} && systemctl restart slurmd")
    guest.until("sinfo -ho %T | grep -x idle")
    return guest


def started(node, options=""):
    job = node.submit(WAIT, options)
    node.until(f"test -e ready-{job}", "ana")
    return job


def explained(node, job, name="sbatch"):
    """Having checked that `list` agrees."""
    node.finish(job)
    why = node.json(f"jobreaper why {job}")
    (listed,) = (each for each in node.json("jobreaper list") if each["job"] == job)
    assert (listed["cause"], listed["exit_status"]) == (why["cause"], why["exit_status"])
    assert listed["name"] == name
    assert why["cause"] not in " ".join(line.partition(":")[0] for line in why["ruled_out"])
    return why


@pytest.mark.parametrize("launch", ["", "srun"], ids=["script", "step"])
def test_an_oom_kill_is_named_with_its_victim(node, launch):
    why = explained(node, node.submit(f"{launch} {HOG}", MEMORY))
    # Only slurmd's log tells that the step was the job's last.
    is_told = not launch or "\nSlurmdLogFile" in node.run(f"cat {CONF}")
    assert (why["cause"], "dd (pid " in why["sentence"]) == ("oom" if is_told else "unknown", True)
    assert not any(line.startswith("oom") for line in why["ruled_out"])
    assert why["exit_status"] in (None, 1, 137)
    assert not any("memory-limit" in line for line in why["ruled_out"])


def test_a_script_that_goes_on_after_a_steps_oom_kill_exits(node):
    why = explained(node, node.submit(f"srun {HOG}; exit 3", MEMORY))
    assert (why["cause"], why["exit_status"]) == ("exit", 3)
    assert not any(line.startswith("oom") for line in why["ruled_out"])


@pytest.mark.parametrize(
    ("script", "cause", "status"), [("true", "exit", 0), ("kill -SEGV $$", "signal", 139)]
)
def test_an_end_of_its_own(node, script, cause, status):
    why = explained(node, node.submit(script))
    assert (why["cause"], why["exit_status"]) == (cause, status)


def test_scancel_names_who_asked(node):
    if "slurmdbd" not in node.run(f"cat {CONF}"):
        node.start_accounting()
    job = started(node)
    node.run(f"scancel {job}")
    node.until(f"sacct -nXP -j {job} -o State | grep 'CANCELLED by'")
    why = explained(node, job)
    assert (why["cause"], why["cancelled_by"]) == ("deleted", "root")
    assert why["exit_status"] in (None, 143)


def test_the_time_limit_and_its_warning(node):
    timed, warned = started(node, "-t 1"), started(node, "-t 2 --signal=B:USR1@60")
    assert explained(node, timed)["cause"] == "time-limit"
    why = explained(node, warned)
    assert (why["cause"], "--signal" in why["sentence"]) == ("signal", True)
    assert not any("time-limit" in line for line in why["ruled_out"])


def test_a_requeue_and_a_failed_prolog(node):
    requeued = started(node)
    node.run(f"scontrol requeuehold {requeued}")
    node.closed_record(requeued)
    failed = node.submit("true", "--comment fail")
    node.closed_record(failed)
    node.run(f"scancel {requeued} {failed}; scontrol update NodeName=node1 State=RESUME")
    assert explained(node, requeued)["cause"] == "requeued"
    why = explained(node, failed)
    assert (why["cause"], "Prolog exited with status 7" in why["sentence"]) == ("hook-failed", True)
