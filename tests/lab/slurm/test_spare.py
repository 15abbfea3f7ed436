"""From observing to enforcing with a list of exemptions, under a Slurm that kills some itself."""

import pytest

from tests.lab.cluster import leftover
from tests.lab.slurm.partition import running_slurm, with_long_deadlines
from tests.support import until

ENTRIES = """
spare:
  licences: {user: ana, group: ana, program: lmgrd, max_age: %s}
  wind: {account: wind, queue: %s, command: 'mast$', max_age: %s}
"""


@pytest.fixture(scope="module")
def lab():
    with running_slurm("pgid") as lab, with_long_deadlines(lab):
        yield lab


@pytest.fixture(scope="module", autouse=True)
def _company(slurm):
    with slurm.bystanders():
        yield


def entries(lab, max_age):
    return ENTRIES % (max_age, lab.run("login", "sinfo -ho %R").split()[0], max_age)


def test_an_observed_job_shows_from_afar_what_to_spare(lab, slurm, space):
    with lab.policy("node2", "mode: observe"):
        script = f"for log in a b; do listener {space}/$log --detach --name lmgrd --save 0; done"
        job = slurm.submit(space, script, "-w node2")
        slurm.finish(job)
        lab.closed_record("node2", job)
    command = "jobreaper list --would-end -w node[1-2]"
    (row,) = lab.json("login", command)
    assert [row[key] for key in ("program", "user", "processes", "nodes", "spare")] == [
        *("lmgrd", "ana", 2, ["node2"], None)
    ]
    with lab.policy("login", entries(lab, "1h")):
        assert " licences " in lab.run("login", command)
    lab.run("node2", f"jobreaper reap {job}")


def test_an_entry_holds_in_every_hook_until_sweep_finds_its_time_up(lab, slurm, space):
    script = f"""
        listener {space}/lmgrd --detach --name lmgrd --save 0
        listener --detach --save 0 {space}/mast
        listener {space}/stray --detach --save 0
        listener {space}/doomed --name lmgrd --save 0 &
        until [ -s {space}/doomed ]; do sleep 0.1; done
    """
    names = ("lmgrd", "mast", "stray", "doomed")
    with lab.policy("node1", entries(lab, "1h")):
        job = slurm.submit(space, script, "-w node1 -A wind")
        assert slurm.finish(job) == "COMPLETED"
        record = lab.closed_record("node1", job)
        daemon, mast, stray, doomed = map(space.listener, names)
        lab.run("node1", "jobreaper sweep")
        assert [(each.alive, each.heard) for each in (daemon, mast)] == [(True, [])] * 2
        assert (stray.alive, stray.heard) == (False, ["TERM", "saved"])
        assert (doomed.alive, doomed.heard) == (False, [])
        assert [leftover(record, each)["reason"] for each in (daemon, mast, doomed)] == [
            "the policy's entry licences",
            "the policy's entry wind",
            "the policy's entry licences; the scheduler may kill it all the same",
        ]
        assert lab.run("node1", "jobreaper ps --check").startswith(
            "OK: 0 rogue processes; 2 spared"
        )
        assert " licences, " in lab.run("login", "jobreaper ps --verdict spared -w node1")
        assert "by proctrack/pgid" in lab.call("node1", "jobreaper doctor").stdout
    with lab.policy("node1", entries(lab, "1s")):
        until(lambda: lab.call("node1", "jobreaper ps --check").returncode)
        assert lab.run("node1", "jobreaper sweep").endswith("2 reaped")
    assert [each.heard for each in (daemon, mast)] == [["TERM", "saved"]] * 2
