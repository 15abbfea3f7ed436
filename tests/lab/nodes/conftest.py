import pytest

from tests.conftest import running_lab
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander
from tests.lab.sge.grid import Grid

NODES = ("node1", "node2", "node3")


@pytest.fixture(scope="module")
def lab():
    programs = ["sge_qmaster", "sge_execd", "mpirun.openmpi", "mpiexec.mpich", "tmux", "xauth"]
    with running_lab("sge", programs, LAB_NODES="3") as lab:
        for node in NODES:
            lab.write(node, POLICY, f"{QUICK_POLICY}ssh_timeout: 4\n")
        lab.run("node1", "qconf -dh node2; qconf -ds node2")  # as most compute nodes are
        yield lab


@pytest.fixture(scope="module")
def stock_grid(lab):
    return Grid(lab)


@pytest.fixture(scope="module")
def grid(lab, stock_grid):
    lab.run("login", "jobreaper install sge -w 'node[1-3]'")
    lab.install_ssh(NODES)
    for node in NODES:
        stock_grid.await_wrapper(node)
    return stock_grid


@pytest.fixture(autouse=True)
def login_of_the_owner(lab):
    with bystander(lab, "ana@login", "ssh node2") as listener:
        yield listener
