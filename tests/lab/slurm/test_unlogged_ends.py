"""Ends that Slurm 22.05 at `info` logs little of."""

import pytest

from tests.lab.slurm.partition import CONF, NODES, Partition, running_slurm, with_long_deadlines
from tests.support import until

SETTINGS = """
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=low Nodes=node2 PriorityTier=0 GraceTime=300
PartitionName=high Nodes=node2 PriorityTier=9
"""


@pytest.fixture(scope="module")
def lab():
    with running_slurm("pgid") as lab, with_long_deadlines(lab):
        lab.run("node1", f"cat >>{CONF}", SETTINGS)
        for node, name in (("node1", "slurmctld"), *((node, "slurmd") for node in NODES)):
            stop = f"pid=$(cat /run/{name}.pid); kill $pid; while kill -0 $pid; do sleep 0.1; done"
            lab.run(node, f"{stop}; {name} -c >/dev/null 2>&1")
        until(lambda: len(lab.call("login", "sinfo -hN -p all -t idle").stdout.splitlines()) == 2)
        Partition(lab).wire()
        yield lab


def test_an_exit_within_a_preemptions_grace_keeps_its_status(lab, space):
    slurm = Partition(lab)
    job = slurm.start(space, "trap 'exit 3' EXIT", "-p low --exclusive")
    slurm.submit(space, "true", "-p high --exclusive")
    until(lambda: " PreemptTime=2" in lab.run("login", f"scontrol show job {job}"), 90)
    space.proceed()
    lab.closed_record("node2", job)
    answer = lab.why("node2", job)
    assert (answer["cause"], answer["exit_status"]) == ("exit", 3)


def test_a_job_whose_step_slurm_killed_is_not_called_clean(lab, space):
    slurm = Partition(lab)
    job = slurm.submit(space, f"srun sh -c 'touch {space}/step.ready; sleep 300'; exit 0")
    space.reach("step.ready")
    lab.run("login", f"scancel -s KILL {job}.0")
    lab.closed_record("node1", job)
    assert "none seen" in lab.run("node1", f"jobreaper show {job}")
