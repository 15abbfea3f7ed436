import os

import pytest

from jobreaper.schedulers.torque import mom
from tests.simulated import stand_ins
from tests.simulated.guard import guarding
from tests.simulated.node import Node


@pytest.fixture
def guard(tmp_path):
    with pytest.MonkeyPatch.context() as patch, guarding(tmp_path, patch) as guard:
        yield guard
    assert guard.refused == []


@pytest.fixture(autouse=True)
def node(guard, tmp_path):
    umask = os.umask(0o022)  # root refuses a spool below a folder that others can write to
    node = Node(tmp_path)
    slurm_conf = node.disk.folder("/etc/slurm") / "slurm.conf"
    slurm_conf.write_text("SlurmUser=slurm\n")
    with pytest.MonkeyPatch.context() as patch:
        # The caller's own settings must not reach the schedulers' commands.
        for name in [each for each in os.environ if each.startswith(("SLURM", "SQUEUE", "SACCT"))]:
            patch.delenv(name)
        patch.setenv("SLURM_CONF", str(slurm_conf))
        patch.setenv(
            "PBS_HOME", str(node.disk.folder("/var/spool/torque/mom_priv/jobs").parents[1])
        )
        patch.setattr(mom, "USUAL_HOMES", ())
        patch.setenv("SGE_ROOT", str(node.disk.folder("/var/lib/gridengine")))
        patch.setenv("HOME", str(node.disk.folder("/home/ana")))
        stand_ins.install(node, patch)
        yield node
    node.disk.close()
    os.umask(umask)
    assert [each for each in node.bystanders if each.signals or not each.lives] == []
