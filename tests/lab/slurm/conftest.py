import pytest

from tests.lab.slurm.partition import NODES, Partition, running_slurm


@pytest.fixture(scope="module")
def lab():
    with running_slurm("linuxproc") as lab:
        yield lab


@pytest.fixture(scope="module")
def slurm(lab):
    partition = Partition(lab)
    partition.wire()
    lab.install_ssh(NODES)
    return partition
