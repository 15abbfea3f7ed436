"""`collect` over real ssh. tests/collect has its logic."""

import json
import shlex

import pytest

from tests.conftest import running_lab
from tests.lab.upgrade.releases import earlier_release
from tests.support import until

SPOOL = "/var/spool/jobreaper"
COLLECT = "jobreaper collect -w 'node[1-2]'"
CRON = "/etc/cron.d/jobreaper-collect"
COPY = f"""
import glob, os, sys
text = open(min(glob.glob("{SPOOL}/jobs/*/*"), key=os.path.getmtime)).read()
for number in range(int(sys.argv[1])):
    os.mkdir(folder := f"{SPOOL}/jobs/{{os.getpid()}}-{{number}}")
    attempt = '"attempt":"' + os.urandom(8).hex()
    open(folder + "/0.jsonl", "w").write(text.replace('"attempt":"', attempt))
"""


@pytest.fixture(scope="module")
def lab():
    with running_lab("slurm", ["slurmctld", "slurmd", "munged"]) as lab:
        yield lab


@pytest.fixture(autouse=True)
def one_job_on_each_node(lab):
    lab.run("login", "rm -rf /var/lib/jobreaper /etc/clustershell")
    for node in ("node1", "node2"):
        lab.run(node, f"rm -rf {SPOOL}; jobreaper run true")


def add_records(lab, node, count):
    lab.run(node, f"python -c {shlex.quote(COPY)} {count}")


def archived(lab):
    """The number of records of each node, and of different ones."""
    query = "select node, count(*), count(distinct job || attempt) from jobs group by 1"
    code = (
        "import json, sqlite3; db = sqlite3.connect('/var/lib/jobreaper/archive.sqlite');"
        f" print(json.dumps(db.execute({query!r}).fetchall()))"
    )
    rows = json.loads(lab.run("login", f"python -c {shlex.quote(code)}"))
    assert all(count == different for _, count, different in rows)
    return {node: count for node, count, _ in rows}


def test_killed_and_then_run_twice_at_once_it_loses_and_doubles_nothing(lab):
    lab.run("login", COLLECT)
    add_records(lab, "node1", 300)
    # Small pages, and a KILL in the transaction of the second one.
    fault = """
import os
_real, _calls = _note, []
def _note(connection, changes):
    _real(connection, changes)
    _calls.extend(node for node in changes if node == "node1")
    if len(_calls) == 2:
        os.kill(os.getpid(), 9)
"""
    with lab.sabotaged("login", "collect/asking.py", "_MOST_ROOM = 64 << 10"):
        with lab.sabotaged("login", "archive/storing.py", fault):
            assert lab.call("login", f"{COLLECT}; echo $?").stdout == "137\n"
        assert 1 < archived(lab)["node1"] < 301
        both = [lab.start("login", f"{COLLECT} --json") for _ in range(2)]
        told = [json.loads(each.stdout.read()) for each in both]
    assert [each.wait() for each in both] == [0, 0], told
    assert archived(lab) == {"node1": 301, "node2": 1}


def test_a_node_that_was_cut_off_catches_up_and_a_wipe_is_told(lab):
    with lab.changed("node2", "ip link set eth0 down", "ip link set eth0 up"):
        done = lab.call("login", COLLECT)
    assert done.returncode == 1 and done.stderr.startswith("jobreaper: node2: ssh: ")
    assert archived(lab) == {"node1": 1}
    until(lambda: lab.call("login", "ssh node2 true").returncode == 0)
    lab.run("node1", f"rm -r {SPOOL}; jobreaper run true")
    assert lab.call("login", COLLECT).stderr.startswith("jobreaper: node1: its spool was wiped")
    assert archived(lab) == {"node1": 2, "node2": 1}
    assert "wiped" in lab.log("login")[-1]["undone"][0]


def test_a_node_of_the_earlier_release_is_named_and_follows_after_its_upgrade(lab):
    with earlier_release(lab, "node2"):
        assert "node2: its jobreaper is too old for collect" in lab.call("login", COLLECT).stderr
        lab.run("node2", "jobreaper run true")
    lab.run("login", COLLECT)
    assert archived(lab) == {"node1": 1, "node2": 2}


ASK_FOR_PROGRAMS = """
from jobreaper.cluster import programs
programs._WAIT = 1
print(*(programs.nodes_without([path], ["node2"], 20) for path in ("/bin/sh", "/bin/none")))
"""


def test_through_a_gateway_with_the_sites_settings(lab):
    """Only node1 can reach node2, and only by the site's port."""
    files = {
        "topology.conf": "[routes]\nlogin: node1\nnode1: node2",
        "clush.conf": "[Main]\nfanout: 1\nssh_options: -p 2222",
        "groups.conf": "[Main]\ndefault: site\n[site]\nmap: echo 'node[1-2]'",
    }
    for host in ("login", "node1", "node2"):
        for name, text in files.items():
            lab.write(host, f"/etc/clustershell/{name}", text)
    for node in ("node1", "node2"):
        lab.run(node, "/usr/sbin/sshd -p 2222 -o PidFile=/run/second-sshd.pid")
    add_records(lab, "node2", 500)
    block = "ip route {} prohibit 10.77.0.2"
    try:
        with lab.changed("login", block.format("add"), block.format("del")):
            lab.run("login", "jobreaper collect -w @compute")
            lacking = lab.run("login", "python -I -", ASK_FOR_PROGRAMS)
        assert archived(lab) == {"node1": 1, "node2": 501}
        assert lacking == "{} {'node2': 'not installed'}"
        # The same topology.conf lies on a compute node, where no route begins.
        assert len(lab.json("node2", "jobreaper list -w node1")) == 1
    finally:
        for node in ("node1", "node2"):
            lab.run(node, "kill $(cat /run/second-sshd.pid); rm -r /etc/clustershell")


def test_the_timer_runs_what_was_typed_and_goes_with_the_package(lab):
    assert lab.run("login", f"{COLLECT} --install-timer --dry-run") == f"would write {CRON}"
    assert "cannot hold" in lab.call("login", "jobreaper collect -w 'a%b' --install-timer").stderr
    # With no -w it asks the scheduler for its nodes.
    for nodes, expected in (("-w 'node[1]'", ["node1"]), ("", ["node1", "node2"])):
        assert lab.run("login", f"jobreaper collect {nodes} --install-timer") == f"write {CRON}"
        command = lab.run("login", f"cat {CRON}").partition(" root ")[2]
        lab.run("login", f"env -i sh -c {shlex.quote(command)}")
        assert list(archived(lab)) == expected
    assert lab.run("login", "jobreaper collect --remove-timer") == f"remove {CRON}"
    lab.run("login", f"{COLLECT} --install-timer")
    lab.run("login", f"python -I -m jobreaper.install.package_removal && [ ! -e {CRON} ]")
