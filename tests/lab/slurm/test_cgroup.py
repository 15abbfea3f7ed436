"""With Slurm's own cgroups, and pam_slurm_adopt."""

import pytest

from tests.lab.cluster import bystander, events, leftover
from tests.lab.slurm.partition import running_slurm
from tests.patching import sed


@pytest.fixture(scope="module")
def lab():
    with running_slurm("cgroup") as lab:
        yield lab


def test_what_a_killed_slurmstepd_leaves_in_its_cgroup_is_reaped(lab, slurm, space):
    with slurm.bystanders():
        untagged = f"prlimit --locks=5 env -i /usr/local/bin/listener {space}/log --detach"
        job = slurm.start(space, f"strays leave {space}/strays; {untagged}")
        listener = space.listener("log")
        (shown,) = (each for each in lab.processes("node1") if each["pid"] == listener.pid)
        assert (shown["job"], shown["verdict"], shown["evidence"]) == (job, "live", ["cgroup"])
        slurm.kill_stepds(job)
        slurm.cancel(job)
        slurm.finish(job)
        assert (space.strays(), listener.alive) == ("0 of 14", False)
        assert leftover(lab.closed_record("node1", job), listener)["evidence"] == ["cgroup"]


def test_beside_pam_slurm_adopt(lab, slurm, space):
    adopt = sed(
        "/^@include common-account/a account required pam_slurm_adopt.so", "/etc/pam.d/sshd"
    )
    other = lab.workspace()
    with (
        bystander(lab, "ana@node2"),
        lab.changed("node2", adopt, "sed -i /slurm_adopt/d /etc/pam.d/sshd"),
    ):
        assert lab.call("ana@login", "ssh node2 true").returncode == 255
        where = f"ssh node2 cat /proc/self/cgroup >{space}/cgroup"
        job = slurm.start(space, f"{where}; ssh node2 strays leave {space}/strays", "-N 2")
        later = slurm.start(other, f"ssh node2 listener {other}/log --detach", "-N 2")
        assert f"/job_{job}/step_extern" in space.outside("cgroup").read_text()
        space.proceed()
        assert (slurm.finish(job), space.strays()) == ("COMPLETED", "0 of 14")
        (gap,) = events(lab.closed_record("node2", job), "unchecked")
        assert "pam_slurm_adopt" in gap["reason"]
        assert (other.listener("log").alive, other.listener("log").heard) == (True, [])
        other.proceed()
        assert (slurm.finish(later), other.listener("log").alive) == ("COMPLETED", False)
