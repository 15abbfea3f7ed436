"""An upgrade under Slurm's running jobs."""

import pytest

from tests.lab import doctor
from tests.lab.cluster import bystander
from tests.lab.slurm.partition import NODES, Partition, running_slurm
from tests.lab.upgrade.releases import assert_reaped, earlier_release


@pytest.fixture(scope="module")
def lab():
    with running_slurm("linuxproc") as lab:
        yield lab


def test_jobs_end_by_the_hooks_that_the_earlier_release_wrote(lab, space):
    slurm = Partition(lab)

    def start(name):
        script = f"listener {space}/{name} --detach --save 0; {space.pause(f'{name}-go')}"
        job = slurm.submit(space, script)
        space.reach(f"{name}-go")
        return job

    with bystander(lab, "ana@node1"):
        with earlier_release(lab, "login", *NODES):
            slurm.wire()
            before = start("before")
        after = start("after")
        slurm.cancel(before)
        assert slurm.finish(before) == "CANCELLED"
        assert_reaped(lab, "node1", before, space.listener("before"))
        assert space.listener("after").heard == []
        space.proceed("after-go")
        assert slurm.finish(after) == "COMPLETED"
        assert_reaped(lab, "node1", after, space.listener("after"))


def test_a_second_install_moves_the_wiring_out_of_var_and_uninstall_clears_both(lab, space):
    slurm = Partition(lab)
    with earlier_release(lab, "node1"):
        lab.run("node1", "jobreaper install slurm --queue all --observe")
    assert lab.json("node1", "jobreaper install slurm --queue other")["changed"]
    lab.run("node1", "mv /var/lib/jobreaper /tmp/lost")
    assert not lab.json("node1", "jobreaper install slurm --queue other")["changed"]

    job = slurm.submit(space, f"listener {space}/observed --detach")
    slurm.finish(job)
    assert lab.closed_record("node1", job)["mode"] == "observe"
    assert space.listener("observed").heard == []
    assert "hook-missing" not in doctor.faults(lab, "node1")

    lab.run("node1", "rm -rf /var/lib/jobreaper && mv /tmp/lost /var/lib/jobreaper")
    lab.run("node1", "jobreaper uninstall slurm")
    places = "/var/lib/jobreaper /etc/jobreaper-wiring /usr/libexec/jobreaper"
    assert lab.call("node1", f"find {places} ! -type d").stdout == ""
