"""Job managers against the real queues of Torque, Slurm and HTCondor."""

import os
from contextlib import contextmanager

import pytest

from tests.conftest import running_lab, running_torque
from tests.lab.cluster import bystander
from tests.lab.globus import HOST, Gatekeeper
from tests.support import until


@contextmanager
def gatekeeper_in(lab):
    gatekeeper = Gatekeeper(lab, lab.workspace())
    with bystander(lab, f"ana@{HOST}"):
        yield gatekeeper


def states(lab, managers, prefix=""):
    found = lab.json(HOST, f"{prefix} jobreaper ps --managers")
    by_pid = {each["pid"]: each["manager"]["jobs"][0]["state"] for each in found}
    return [by_pid[manager.pid] for manager in managers]


def test_slurm():
    with running_lab("slurm", ["slurmctld", "slurmd"]) as lab, gatekeeper_in(lab) as gatekeeper:
        submit = "sbatch --parsable -o /dev/null --wrap 'sleep 600'"
        ids = [lab.run(f"ana@{HOST}", f"{submit} {more}") for more in ("", "-H", "-H -a 1-3", "-H")]
        managers = [gatekeeper.add(each, lrm="slurm") for each in ids]
        gatekeeper.start()
        lab.run(HOST, f"scancel {ids[-1]}")
        for prefix in (
            "",
            "SQUEUE_STATES=R SQUEUE_FORMAT2=name SQUEUE_ARRAY=1",
            "SQUEUE_USERS=root",
        ):
            assert states(lab, managers, prefix) == ["queued"] * 3 + ["gone"]
        for prefix in ("SLURM_CONF=/dev/null",):
            assert states(lab, managers, prefix) == ["unknown"] * 4
        gatekeeper.sweep()
        assert gatekeeper.living() == {each.pid for each in managers[:3]}
        lab.run(HOST, f"scancel {' '.join(ids[:3])}")
        until(lambda: states(lab, managers[:3]) == ["gone"] * 3)


def test_torque():
    with running_torque() as lab, gatekeeper_in(lab) as gatekeeper:
        submit = "echo sleep 600 | qsub -o /dev/null -j oe"
        server = lab.run("node1", "qstat -Bf").split()[1]
        never = gatekeeper.add(f"99.{server}", lrm="pbs")
        elsewhere = gatekeeper.add("99.elsewhere.example.org", lrm="pbs")
        gatekeeper.start()
        assert states(lab, [never, elsewhere]) == ["gone", "unknown"]

        ids = [lab.run(f"ana@{HOST}", f"{submit} {more}") for more in ("", "-h", "-h -t 1-3", "-h")]
        managers = [gatekeeper.add(each, lrm="pbs") for each in ids]
        gatekeeper.start()
        lab.run("node1", f"qdel {ids[-1]}; qmgr -c 'set server query_other_jobs = true'")
        until(lambda: states(lab, managers) == ["queued"] * 3 + ["gone"])
        assert states(lab, managers, "PBS_QSTAT_EXECONLY=1") == ["unknown"] * 4
        gatekeeper.sweep()
        assert gatekeeper.living() == {each.pid for each in (elsewhere, *managers[:3])}

        lab.run("node1", "qmgr -c 'set server query_other_jobs = false'")
        for role in ("managers", "operators"):
            lab.run("node1", f"qmgr -c 'set server {role} = root@{server}'")
        assert lab.run(HOST, "qstat") == ""
        assert states(lab, managers[:3]) == ["unknown"] * 3


def test_htcondor():
    if not os.environ.get("CONDOR_PREFIX"):
        pytest.skip("set CONDOR_PREFIX to where HTCondor is unpacked")
    with running_lab("htcondor") as lab, gatekeeper_in(lab) as gatekeeper:
        never = gatekeeper.add("099.000.000", lrm="condor")
        gatekeeper.start()
        assert states(lab, [never]) == ["gone"]

        managers = []
        for more in ("requirements = false", "hold = true", "hold = true"):
            description = f"executable = /bin/true\n{more}\nqueue 2\n"
            cluster = int(lab.run(f"ana@{HOST}", "condor_submit -terse", description).split(".")[0])
            listed = ",".join(f"{cluster:03}.{number:03}.000" for number in range(2))
            managers.append(gatekeeper.add(listed, lrm="condor"))
        gatekeeper.start()
        lab.run(f"ana@{HOST}", f"condor_rm {cluster} {cluster - 1}.0")
        until(lambda: states(lab, managers) == ["queued", "queued", "gone"])
        assert states(lab, managers, "_condor_SCHEDD_HOST=node1") == ["unknown"] * 3
        gatekeeper.sweep()
        assert gatekeeper.living() == {each.pid for each in managers[:2]}

        lab.run(HOST, "condor_off -fast -schedd")
        until(lambda: not lab.call(HOST, "ps -C condor_schedd -o pid=").stdout)
        assert states(lab, managers[:2]) == ["unknown"] * 2
