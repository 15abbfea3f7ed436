"""`doctor` on the policy and on sshd's blocks, with other schedulers' packages at hand."""

import json
import re

import pytest

from tests.lab import doctor
from tests.lab.cluster import bystander
from tests.lab.slurm.partition import NODES
from tests.lab.upgrade.releases import earlier_release
from tests.support import until

SSHD_CONFIG = "/etc/ssh/sshd_config"
OTHER_SCHEDULERS = re.compile("sge|grid ?engine|qconf|torque|pbs|condor", re.IGNORECASE)
MISTAKES = """
scratch: /var/scratch
metrics_file: /var/lib/exporter/jobreaper.prom
queues:
  al: {mode: observe}
  all: {stages: [{signal: TERM, wait: 5m}, {signal: KILL, wait: 5s}]}
"""


@pytest.fixture(scope="module", autouse=True)
def sound(lab, slurm):
    doctor.make_sound(lab, *NODES)


def test_a_policy_that_suits_neither_slurm_nor_the_node_nor_its_neighbour(lab):
    with lab.policy("node2", MISTAKES):
        found = doctor.faults(lab, "login", "-w node[1-2]")
        told = lab.call("login", "jobreaper doctor -w node[1-2]").stdout
        lab.run("login", "\n".join(found["scratch"] + found["metrics"]))
        left = doctor.faults(lab, "node2")
    assert set(found) == {*left, "scratch", "metrics", "policy-differs"}
    assert set(left) == {"grace", "queue-name"}
    assert "node1: sound" in told and "after 5 s, by KillWait" in told and "is it all?" in told
    assert not OTHER_SCHEDULERS.search(told)


def test_a_node_that_is_not_wired_hears_only_of_the_scheduler_that_runs(lab):
    with lab.changed("node2", "jobreaper uninstall slurm", "jobreaper install slurm"):
        told = lab.call("node2", "jobreaper doctor --trial ana").stdout
    assert "jobreaper install slurm --observe" in told and not OTHER_SCHEDULERS.search(told)


def test_a_match_block_is_named_and_after_its_mend_the_strays_end(lab, slurm, space):
    block = r"Match Group ana\n  AcceptEnv TZ\n"
    reread = "kill -HUP $(cat /run/sshd.pid)"
    add = f"cp {SSHD_CONFIG} /tmp/kept && printf '{block}' >>{SSHD_CONFIG} && {reread}"
    probe = "TZ=x JOBREAPER_SLURM_JOB=y ssh -o SendEnv=TZ node2 'echo $TZ$JOBREAPER_SLURM_JOB'"

    def arrives(text):
        until(lambda: lab.call("ana@node1", probe).stdout.strip() == text)

    with lab.changed("node2", add, f"cp /tmp/kept {SSHD_CONFIG} && {reread}"):
        arrives("x")
        told = lab.call("node2", "jobreaper doctor").stdout
        assert f"`Match Group ana` at {SSHD_CONFIG}:" in told and not OTHER_SCHEDULERS.search(told)
        lab.run("node2", *doctor.faults(lab, "node2")["ssh-mark"])
        assert doctor.faults(lab, "node2") == {}
        arrives("xy")
        with bystander(lab, "ana@login", "ssh node2"):
            script = f"ssh node2 listener {space}/stray --detach --save 0"
            slurm.finish(slurm.submit(space, script, "-N 2"))
            assert space.listener("stray").heard[0] == "TERM"
    arrives("y")


def test_a_misspelt_partition_on_a_node_of_the_earlier_release(lab):
    lab.run("node2", "jobreaper uninstall slurm && jobreaper uninstall ssh")
    until(lambda: lab.call("login", "ssh node2 true").returncode == 0)
    with earlier_release(lab, "node2"):
        lab.run("node2", "jobreaper install slurm --queue alll --observe")
        reports = json.loads(lab.call("login", "jobreaper doctor -w node[1-2] --json").stdout)
    found = {each["check"]: each for each in reports[1]["findings"]}
    assert {"release-differs", "wiring-differs", "unexamined", "queue-name"} <= set(found)
    lab.run("login", found["queue-name"]["mend"])
    assert lab.json("node2", "jobreaper sweep >&2; jobreaper doctor")[0]["wired"] == {
        "slurm": {"all": "observe", "alll": "unwired"}
    }
    lab.run("node2", "jobreaper install slurm")
    lab.install_ssh(["node2"])
