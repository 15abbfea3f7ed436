"""On a reconfigure, Debian's Slurm 24.11 starts new daemons, named slurmd-wlm and slurmctld-wlm."""

import pytest

from tests.lab.cluster import bystander
from tests.lab.slurm.partition import Partition, running_slurm_24
from tests.support import until


@pytest.fixture(scope="module")
def lab():
    with running_slurm_24("linuxproc") as lab:
        yield lab


def test_install_reaches_a_slurmd_that_has_been_reconfigured(lab, space):
    slurm = Partition(lab)
    lab.run("login", "scontrol reconfigure")
    until(lambda: lab.call("node1", "ps -C slurmd,slurmd-wlm -o comm=").stdout == "slurmd-wlm\n")
    slurm.wire()
    with bystander(lab, "ana@node1"):
        slurm.finish(slurm.submit(space, f"listener {space}/log --detach --save 0"))
    assert space.listener("log").heard == ["TERM", "saved"]
