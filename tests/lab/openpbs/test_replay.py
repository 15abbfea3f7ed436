"""Captured events, given to the real hooks by a stand-in MOM. CI has no OpenPBS."""

import itertools
from pathlib import Path

import pytest

from tests.lab.broken_python import broken_python
from tests.lab.cluster import POLICY, QUICK_POLICY, events
from tests.lab.openpbs.batch import MOM_PRIV, NODES

SAMPLES = Path(__file__).parent / "samples"
EVENTS = {"node1": ("begin", "launch", "end"), "node2": ("begin", "launch", "preterm", "end")}
WARNED = ["TERM", "saved"]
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


def replay(lab, space, node, script, *edits):
    """Gives the job's id, and what the stand-in and the job printed."""
    label = f"{next(_numbers)}.node1"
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


def test_a_limit_is_named(lab, space):
    label, _ = replay(lab, space, "node1", "true", ("Exit_status=0", "Exit_status=-29"))
    assert lab.why("node1", label)["cause"] == "time-limit"


def test_a_launch_that_would_be_garbled_is_left_as_it_was_and_still_reaped(lab, space):
    script = f"{stray(space)}; ps -o comm= -p $(ps -o sid= -p $$)"
    _, said = replay(lab, space, "node1", script, ("NCPUS=1", 'NCPUS=1,ODD=a"""b'))
    assert (said, space.listener("stray").heard) == ("bash\nstatus 0", WARNED)


@pytest.mark.parametrize("line", ["job.id=7.node1", "job.euser=ben", "job.queue=q"])
def test_an_account_with_a_line_of_the_events_is_not_believed(lab, space, line):
    last = "pbs.event().job.project="
    account = f"pbs.event().job.Account_Name=x\npbs.event().{line}\n{last}"
    label, said = replay(lab, space, "node1", "exit 3", (last, account))
    assert (lab.records("node1", label), lab.records("node1", "7.node1")) == ([], [])
    assert ("imitates" in said, "status 3" in said) == (True, True)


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
