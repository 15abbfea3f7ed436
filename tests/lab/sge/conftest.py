import pytest

from tests.lab.cluster import POLICY, QUICK_POLICY, bystander
from tests.lab.sge.grid import Grid, running_grid_engine


@pytest.fixture(scope="module")
def lab():
    with running_grid_engine() as lab:
        for node in ("node1", "node2"):
            lab.write(node, POLICY, QUICK_POLICY)
        yield lab


@pytest.fixture(scope="module")
def stock_grid(lab):
    grid = Grid(lab)
    grid.add_queue("stock.q")
    return grid


@pytest.fixture(scope="module")
def grid(lab, stock_grid):
    """all.q is wired on both nodes; stock.q is not."""
    for node in ("node1", "node2"):
        lab.run(node, "jobreaper install sge --queue all.q")
    for node in ("node1", "node2"):
        stock_grid.await_wrapper(node)
    return stock_grid


@pytest.fixture(autouse=True)
def login_of_the_owner(lab):
    with bystander(lab, "ana@node1") as listener:
        yield listener
