"""Captured events, given to the real hooks by a stand-in MOM. CI has no OpenPBS."""

import itertools
import sys
import time
from pathlib import Path

import pytest

from tests.lab.broken_python import broken_python
from tests.lab.cluster import POLICY, QUICK_POLICY, events
from tests.lab.killed_starts import killed_once
from tests.lab.openpbs.batch import MOM_PRIV, NODES

SAMPLES = Path(__file__).parent / "samples"
EVENTS = {"node1": ("begin", "launch", "end"), "node2": ("begin", "launch", "preterm", "end")}
WARNED = ["TERM", "saved"]
COOKIE = "0" * 32
_numbers = itertools.count(100)


@pytest.fixture(scope="module")
def lab(bare_lab):
    for node in NODES:
        bare_lab.write(node, POLICY, QUICK_POLICY)
        bare_lab.write(node, "/etc/pbs.conf", "PBS_HOME=/var/spool/pbs\nPBS_START_MOM=1\n")
        bare_lab.run(
            node,
            f"mkdir -p {MOM_PRIV}/{{jobs,hooks/tmp}} && jobreaper install openpbs &&"
            f" cp {bare_lab.library}/hooks/openpbs_hook {MOM_PRIV}/hooks/jobreaper.PY",
        )
    return bare_lab


def replay(lab, space, node, script, *edits, label=""):
    """Gives the job's id, and what the stand-in and the job printed."""
    label = label or f"{next(_numbers)}.node1"
    path = space.script(f"{label}.sh", f"PATH=$PATH:/usr/local/bin\n{script}")
    for kind in EVENTS[node]:
        text = (SAMPLES / f"{node}.{kind}.in").read_text()
        for old, new in (("51.node1", label), ("argv[2]=true", f"argv[2]={path}"), *edits):
            text = text.replace(old, new)
        space.outside(kind).write_text(text)
    mom = f"/usr/bin/python3 -IS {lab.folder.parent}/scripts/openpbs/stand_in_mom.py"
    return label, lab.run(node, f"cd {space}; {mom} {' '.join(EVENTS[node])}", path)


def stray(space):
    return f"listener {space}/stray --detach --save 0"


@pytest.mark.parametrize("node", NODES)
def test_no_stray_survives(lab, space, node):
    label, said = replay(lab, space, node, f"strays leave {space}/strays; exit 3")
    assert (said, space.strays()) == ("status 3", "0 of 14")
    record = lab.closed_record(node, label)
    assert (record["nodes"], record["queue"], record["user"]) == (list(NODES), "workq", "ana")
    assert {each["evidence"][0] for each in record["leftovers"]} == {"cgroup"}
    assert bool(events(record, "before_kill")) == (node == "node1")


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_start_that_is_killed_is_run_again(lab, space, when):
    with lab.sabotaged("node1", "lifecycle/job_start.py", killed_once(space, when)):
        label, _ = replay(lab, space, "node1", f"env -i /usr/local/bin/{stray(space)}")
    assert space.listener("stray").heard == WARNED
    record = lab.closed_record("node1", label)
    assert len(lab.records("node1", label)) == len(events(record, "start")) == 1


def test_a_limit_is_named(lab, space):
    label, _ = replay(lab, space, "node1", "true", ("Exit_status=0", "Exit_status=-29"))
    assert lab.why("node1", label)["cause"] == "time-limit"


def test_a_launch_that_would_be_garbled_is_left_as_it_was_and_still_reaped(lab, space):
    script = f"{stray(space)}; ps -o comm= -p $(ps -o sid= -p $$)"
    _, said = replay(lab, space, "node1", script, ("NCPUS=1", 'NCPUS=1,ODD=a"""b'))
    assert (said, space.listener("stray").heard) == ("bash\nstatus 0", WARNED)


def save_job(lab, label, **attributes):
    """Writes the MOM's file of a job."""
    saved = (
        (len(name) + 1).to_bytes(4, sys.byteorder).decode() + "\0" * 16 + f"{name}\0{value}\0"
        for name, value in attributes.items()
    )
    lab.write("node1", f"{MOM_PRIV}/jobs/{label}.JB", "".join(saved))


@pytest.mark.parametrize(("cookie", "evidence"), [("1" * 32, "cgroup"), (COOKIE, "environment")])
def test_an_account_with_lines_of_the_events_hides_no_job(lab, space, cookie, evidence):
    """If it has the other job's cookie too, the launch is ignored, and the end makes up for it."""
    label, last = f"{next(_numbers)}.node1", "pbs.event().job.project="
    lines = ("job.id=7.node1", "job.euser=ben", "job.queue=q", "job.stime=x", "type=execjob_end")
    account = "".join(f"\npbs.event().{line}" for line in lines)
    edit = (last, f"pbs.event().job.Account_Name=x{account}\n{last}")
    save_job(lab, label, queue="workq", stime=int(time.time()), euser="ana", cookie=COOKIE)
    save_job(lab, "7.node1", euser="ben", cookie=cookie)
    _, said = replay(lab, space, "node1", f"{stray(space)}; exit 3", edit, label=label)
    lab.run("node1", f"rm {MOM_PRIV}/jobs/*.JB")
    record = lab.closed_record("node1", label)
    assert (record["user"], record["queue"], lab.records("node1", "7.node1")) == (
        "ana",
        "workq",
        [],
    )
    assert (record["leftovers"][0]["evidence"][0], "status 3" in said) == (evidence, True)
    assert space.listener("stray").heard == WARNED


def test_a_job_of_another_mom_that_has_drawn_the_same_cookie_is_left_alone(lab, space):
    """No hook saw this job start, so only its variables tie its processes."""
    label = f"{next(_numbers)}.node1"
    save_job(lab, label, queue="workq", stime=int(time.time()), euser="ana", cookie=COOKIE)
    script = f"{stray(space)}; PBS_JOBID=7.node1 listener {space}/other --detach"
    with lab.sabotaged("node1", "schedulers/openpbs/starting.py", "start_job = lambda *_: None"):
        replay(lab, space, "node1", script, ("job.stime=", "job.ctime="), label=label)
    lab.run("node1", f"rm {MOM_PRIV}/jobs/*.JB")
    assert (space.listener("stray").heard, space.listener("other").heard) == (WARNED, [])
    lab.run("node1", f"kill -KILL {space.listener('other').pid}")


def test_a_queue_that_is_not_wired_gets_nothing(lab, space):
    with lab.changed("node1", "jobreaper uninstall openpbs --queue q", "jobreaper install openpbs"):
        label, said = replay(lab, space, "node1", stray(space), ("=workq", "=q"))
    assert (said, lab.records("node1", label), space.listener("stray").heard) == (
        "status 0",
        [],
        [],
    )
    lab.run("node1", f"kill -KILL {space.listener('stray').pid}")


def test_a_missing_python_fails_no_job(lab, space):
    with broken_python(lab, "node1", "missing"):
        _, said = replay(lab, space, "node1", "exit 3")
        starter = "/usr/libexec/jobreaper/installed/openpbs_starter"
        assert lab.run("ana@node1", f"{starter} script /bin/sh title -c 'echo $0'") == "title"
    assert ("FileNotFoundError" in said, said.splitlines()[-2:].count("status 3")) == (True, 1)


def test_install_torque_names_the_right_command(lab):
    done = lab.call("node1", "jobreaper install torque --observe")
    assert (done.returncode, "`jobreaper install openpbs --observe`" in done.stderr) == (1, True)
