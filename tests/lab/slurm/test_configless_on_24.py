"""A small configless cluster on Slurm 24.11, whose controller is a configless node too."""

import pytest

from tests.lab import doctor
from tests.lab.cluster import bystander
from tests.lab.slurm.partition import CONF, NODES, Partition, running_slurm_24
from tests.lab.slurm.test_sites import CACHE, KEYS, run_job, site_hooks, text_of_conf
from tests.support import until


@pytest.fixture(scope="module")
def lab():
    with running_slurm_24("linuxproc") as lab:
        yield lab


def make_configless(slurm, lines):
    lab = slurm.lab
    lab.run("node1", f"cat >>{CONF}", f"SlurmctldParameters=enable_configless\n{lines}\n")
    for node, daemon in (("node1", "slurmctld"), ("node1", "slurmd"), ("node2", "slurmd")):
        lab.run(node, f"kill {(pid := slurm.daemon(node, daemon))}")
        until(lambda node=node, pid=pid: lab.state_of(node, pid) == "")
    lab.run("node1", "slurmctld")
    until(lambda: "UP" in lab.call("node1", "scontrol ping").stdout)
    lab.run("node2", "umount /etc/slurm")
    for node in NODES:
        lab.run(node, "slurmd --conf-server node1")
    await_config(lab)


def await_config(lab):
    for node in NODES:
        until(lambda node=node: lab.call(node, f"cat {CACHE}").stdout.strip() == text_of_conf(lab))
        until(lambda node=node: lab.call(node, "pgrep -c 'slurmd(-wlm)?$'").stdout.strip() == "1")
        until(lambda node=node: lab.call(node, "scontrol show slurmd").returncode == 0)


def test_the_controller_edits_its_own_file_and_not_its_copy(lab, space):
    slurm = Partition(lab)
    make_configless(slurm, "\n".join(site_hooks(space)))
    before = text_of_conf(lab)
    with bystander(lab, "ana@node1"), bystander(lab, "ana@node2"):
        lab.run("node2", "jobreaper install slurm")
        lab.run("node1", "jobreaper install slurm --observe && scontrol reconfigure")
        await_config(lab)
        assert run_job(slurm, space, "node2") == (True, KEYS)
        assert run_job(slurm, space, "node1") == (False, KEYS)
        assert lab.run("node1", "jobreaper install slurm --observe") == "Nothing to change."
        doctor.make_sound(lab, *NODES)

        # As on a node that has the hook only because it shares /usr with one that is wired.
        lab.run("node2", "rm /etc/jobreaper-wiring/slurm.json /var/lib/jobreaper/slurm.json")
        assert run_job(slurm, space, "node2") == (False, KEYS)
    lab.run("node1", "jobreaper uninstall slurm")
    assert text_of_conf(lab) == before
