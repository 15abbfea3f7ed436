"""`reap --rogue` after a spell of observing, and `reap JOB` beside the Epilog."""

import json

import pytest

from tests.lab.cluster import events, leftover
from tests.lab.slurm.partition import NODES
from tests.lab.upgrade.releases import earlier_release
from tests.support import until

REAP = "jobreaper reap --rogue -w node[1-2]"
ENTRY = "spare: {licences: {user: ana, program: lmgrd, max_age: 1h}}"
WAITING_EPILOG = (
    "find /proc/[0-9]*/fd -lname /run/jobreaper/locks | sed 's,fd/.*,environ,'"
    " | xargs -r grep -ls SLURM_SCRIPT_CONTEXT=epilog"
)


@pytest.fixture(scope="module", autouse=True)
def _company(slurm):
    with slurm.bystanders():
        yield


def test_the_rogues_of_observed_jobs_are_cleared_after_the_switch(lab, slurm, space):
    slurm.wire("--observe")
    scripts = {
        "a": ("node1", f"listener {space}/a --detach --save 0"),
        "b": ("node2", f"listener {space}/b --detach --save 0"),
        "login": ("node1", f"ssh node2 listener {space}/login --detach --save 0"),
        "lmgrd": ("node1", f"listener {space}/lmgrd --detach --name lmgrd --save 0"),
    }
    jobs = {name: slurm.submit(space, text, f"-w {node}") for name, (node, text) in scripts.items()}
    for job in jobs.values():
        slurm.finish(job)
    slurm.wire()
    homes = {"a": "node1", "b": "node2", "login": "node2"}
    rogues = {name: space.listener(name).ready() for name in homes}
    expected = {(homes[name], jobs[name], each.pid) for name, each in rogues.items()}
    licences = space.listener("lmgrd").ready()

    with lab.policy("node1", ENTRY):
        listed = lab.json("login", "jobreaper ps --rogue -w node[1-2]")
        assert {(each["node"], each["job"], each["pid"]) for each in listed} == expected
        dry = lab.call("login", f"{REAP} --dry-run --json")
        assert dry.returncode == 1
        assert expected == {
            (reply["node"], each["job"], each["pid"])
            for reply in json.loads(dry.stdout)
            for each in reply["leftovers"]
            if each["fate"] == "observed"
        }
        assert lab.run("ben@node1", "jobreaper reap --rogue") == "node1: no rogues"
        assert [each.heard for each in rogues.values()] == [[]] * 3

        with earlier_release(lab, "node2"):
            mixed = lab.call("login", REAP)
        assert (mixed.returncode, mixed.stdout.splitlines()[0]) == (1, "node1: 1 reaped")
        assert "node2: this node's jobreaper is too old for 'reap --rogue'" in mixed.stderr
        assert [rogues[name].heard for name in homes] == [["TERM", "saved"], [], []]

        assert lab.run("login", REAP).startswith("node2: 2 reaped")
        assert lab.run("login", f"{REAP} --dry-run") == "node[1-2]: no rogues"
    for name, listener in rogues.items():
        assert (listener.alive, listener.heard) == (False, ["TERM", "saved"])
        (record,) = lab.records(homes[name], jobs[name])
        assert leftover(record, listener)["fate"] == "ended"
    assert (licences.alive, licences.heard) == (True, [])
    lab.run("ana@node1", "jobreaper reap --rogue")
    assert licences.heard == ["TERM", "saved"]
    assert [line for node in NODES for line in lab.log(node) if line["level"] == "error"] == []


def test_the_epilog_waits_for_a_slow_reap_and_then_records_the_end(lab, slurm, space):
    job = slurm.start(space, f"listener {space}/saver --detach")
    saver = space.listener("saver").ready()
    slow = "stages: [{signal: TERM, wait: 60}, {signal: KILL, wait: 5}]"
    # The least that the Epilog waits is made nothing, which saves sitting it out.
    hasty = lab.sabotaged("node1", "schedulers/slurm/hook.py", "_CLAIM_PATIENCE = 0.0")
    with hasty, lab.policy("node1", slow):
        reaping = lab.start("node1", f"jobreaper reap {job} --force")
        until(lambda: saver.heard)
        until(lambda: lab.call("node1", WAITING_EPILOG).stdout)
        assert slurm.state(job) == "COMPLETING"
        lab.run("node1", f"kill -KILL {saver.pid}")
        assert reaping.wait(60) == 0
        slurm.finish(job)
    (record,) = lab.records("node1", job)
    assert (record["state"], len(events(record, "end"))) == ("ended", 1)
    assert saver.heard == ["TERM", "CONT"]
