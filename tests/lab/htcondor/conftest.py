import os

import pytest

from tests.conftest import running_lab
from tests.lab.cluster import POLICY, bystander
from tests.lab.htcondor.pool import Pool, ReplayedPool

STAGES = "stages: [{signal: TERM, wait: 1}, {signal: KILL, wait: 10}]"


@pytest.fixture(scope="package", params=["real", "replayed"])
def pool(request):
    """Debian 12 has no HTCondor, so CI does with stand-ins that replay the samples."""
    is_real = request.param == "real"
    if is_real and not os.environ.get("CONDOR_PREFIX"):
        pytest.skip("set CONDOR_PREFIX to where HTCondor is unpacked")
    with running_lab("htcondor" if is_real else "bare") as lab:
        for node in ("node1", "node2"):
            lab.write(node, POLICY, STAGES)
        yield Pool(lab) if is_real else ReplayedPool(lab)


@pytest.fixture(scope="package")
def lab(pool):
    return pool.lab


@pytest.fixture
def real_pool(pool):
    if isinstance(pool, ReplayedPool):
        pytest.skip("only HTCondor itself can show this")
    return pool


@pytest.fixture
def wired(lab):
    with lab.changed("node1", "jobreaper install htcondor", "jobreaper uninstall htcondor"):
        yield


@pytest.fixture
def neighbour(lab, pool, wired):
    """Another job of the owner's, and a plain process of hers. Neither may get a signal."""
    with bystander(lab, "ana@node1"), pool.listening() as job:
        yield job


@pytest.fixture
def logins(lab, wired):
    """Both nodes are wired, for HTCondor and for ssh, and the stand-in schedds answer."""
    unwire = "jobreaper uninstall ssh -w node[1-2] && jobreaper uninstall htcondor -w node2"
    undo = f"rm -r /home/schedd && {unwire}"
    with lab.changed("login", "mkdir /home/schedd; jobreaper install htcondor -w node2", undo):
        lab.install_ssh(("node1", "node2"))
        yield
