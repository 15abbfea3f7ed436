import pytest

from tests.conftest import running_torque
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander
from tests.lab.torque.batch import NODES, Batch


@pytest.fixture(scope="module")
def lab():
    with running_torque() as lab:
        for node in NODES:
            lab.write(node, POLICY, QUICK_POLICY)
        yield lab


@pytest.fixture(scope="module")
def stock_batch(lab):
    batch = Batch(lab)
    for node in NODES:
        batch.configure(node, "$check_poll_time 2")
    return batch


@pytest.fixture(scope="module")
def batch(lab, stock_batch):
    for node in NODES:
        lab.run(node, "jobreaper install torque")
    return stock_batch


@pytest.fixture(autouse=True)
def logins_of_the_owner(lab):
    with bystander(lab, "ana@node1"), bystander(lab, "ana@node2"):
        yield
