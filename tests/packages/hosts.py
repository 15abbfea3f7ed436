"""Lab hosts on which packages can be installed."""

import shutil
import subprocess
from contextlib import contextmanager

from tests.conftest import require, running_lab
from tests.lab.cluster import SYSTEM_PYTHON
from tests.lab.sge.grid import Grid

NODES = ("node1", "node2")


@contextmanager
def grid_without_jobreaper(*packages):
    """Each node has a /usr of its own and a cron daemon, and root has the packages in `dist`."""
    libraries = [SYSTEM_PYTHON, "-I", "-c", "import ClusterShell, psutil, structlog, yaml"]
    has_libraries = subprocess.run(libraries, capture_output=True).returncode == 0
    require(has_libraries, "this needs the Debian packages that the .deb depends on")
    with running_lab("sge", ["sge_qmaster", "sge_execd", "qsub", "cron"], LAB_PATH="") as lab:
        lab.outside("/home/root/dist").mkdir()
        for package in packages:
            shutil.copy(package, lab.outside("/home/root/dist"))
        for node in NODES:
            lab.own_usr(node)
            lab.run(node, "rm -rf /etc/crontab /etc/cron.d/* /var/spool/cron/crontabs/* && cron")
        grid = Grid(lab)
        grid.add_queue("test.q")
        yield grid


def settings(grid):
    """All of Grid Engine's that `install` may change."""
    return [grid.qconf(each) for each in ("-sconfl || :", "-sconf", "-sq all.q", "-sq test.q")]
