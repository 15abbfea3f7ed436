"""What Slurm takes from 24.05 on: several Prolog= and Epilog= lines, and relative names."""

import pytest

from tests.lab import doctor
from tests.lab.cluster import bystander
from tests.lab.slurm.partition import Partition, running_slurm_24
from tests.lab.slurm.test_sites import run_job, text_of_conf
from tests.support import until


@pytest.fixture(scope="module")
def lab():
    with running_slurm_24("linuxproc") as lab:
        yield lab


def test_each_of_the_sites_hooks_runs_once_and_in_its_order(lab, space):
    slurm = Partition(lab)
    for name in ("p", "e1", "e2"):
        lab.write("node1", f"/etc/slurm/{name}", f"#!/bin/sh\necho {name} >>{space}/calls", "755")
    with (
        slurm.configure("Prolog=p", "Epilog=/etc/slurm/e1", "Epilog=e2"),
        bystander(lab, "ana@node2"),
    ):
        before = text_of_conf(lab)
        lab.run("node2", "jobreaper install slurm && scontrol reconfigure")
        until(lambda: lab.call("node2", "scontrol show slurmd").returncode == 0)
        assert run_job(slurm, space, "node2") == (True, ("p", "e1", "e2"))
        assert lab.run("node2", "jobreaper install slurm") == "Nothing to change."
        doctor.make_sound(lab, "node2")
        lab.run("node2", "jobreaper uninstall slurm")
        assert text_of_conf(lab) == before
