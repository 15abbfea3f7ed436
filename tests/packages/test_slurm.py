"""The .deb's removal from a Slurm node, which a missing Prolog would drain."""

import shutil

from tests.lab.slurm.partition import CONF, Partition, running_slurm
from tests.support import until


def test_removal_is_refused_on_a_configless_node_that_is_wired_by_hand(deb):
    with running_slurm("linuxproc") as lab:
        shutil.copy(deb, lab.outside("/home/root"))
        lab.own_usr("node2")
        slurm, by_hand = Partition(lab), "Prolog=/usr/libexec/jobreaper/slurm_prolog"
        lab.run("node2", f"dpkg -i {deb.name}")
        lab.run("node1", f"echo SlurmctldParameters=enable_configless >>{CONF}")
        for node, daemon in (("node1", "slurmctld"), ("node2", "slurmd")):
            lab.run(node, f"kill {(pid := slurm.daemon(node, daemon))}")
            until(lambda node=node, pid=pid: lab.state_of(node, pid) == "")
        lab.run("node1", f"echo {by_hand} >>{CONF} && slurmctld")
        until(lambda: "UP" in lab.call("node1", "scontrol ping").stdout)
        lab.run("node2", "umount /etc/slurm && slurmd --conf-server node1")
        until(lambda: lab.call("node2", "test -e /run/slurm/conf/slurm.conf").returncode == 0)
        refusal = lab.call("node2", "dpkg --remove jobreaper")
        assert (refusal.returncode, "slurm was wired by hand" in refusal.stdout) == (1, True)
