import pytest

from tests.conftest import running_openpbs
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander
from tests.lab.openpbs.batch import NODES, Batch


@pytest.fixture(scope="module")
def lab(request):
    with running_openpbs(**getattr(request.module, "LAB_SETTINGS", {})) as lab:
        for node in NODES:
            lab.write(node, POLICY, QUICK_POLICY)
        yield lab


@pytest.fixture(scope="module")
def stock_batch(lab):
    return Batch(lab)


@pytest.fixture(scope="module")
def batch(lab, stock_batch):
    stock_batch.install()
    lab.install_ssh(NODES)
    return stock_batch


@pytest.fixture(autouse=True)
def logins_of_the_owner(lab):
    with bystander(lab, "ana@node1"), bystander(lab, "ana@node2"):
        yield
