"""Apptainer's containers end with their job. CI has no Apptainer."""

import os

import pytest

from tests.lab.cluster import POLICY
from tests.lab.slurm.partition import running_slurm, with_long_deadlines

PREFIX = os.environ.get("APPTAINER_PREFIX")
pytestmark = pytest.mark.skipif(not PREFIX, reason="set APPTAINER_PREFIX to where Apptainer is")

APPTAINER = f"env PATH={PREFIX}/bin:$PATH apptainer"
# It has no files of its own: the node's /usr is bound into it.
DEFINITION = """Bootstrap: scratch
%setup
    cd $APPTAINER_ROOTFS && mkdir usr && ln -s usr/bin usr/lib usr/lib64 .
%startscript
    exec listener "$@"
"""
IMAGE = "--bind /usr,/home /home/sandbox"


@pytest.fixture(scope="module", params=["linuxproc", "cgroup"])
def lab(request):
    with running_slurm(request.param) as lab, with_long_deadlines(lab):
        lab.write("node1", POLICY, "stages: [{signal: TERM, wait: 20}, {signal: KILL, wait: 10}]")
        lab.write("node1", "/tmp/definition", DEFINITION)
        lab.write("node1", "/etc/resolv.conf", "")  # Apptainer wants one
        lab.run("node1", f"{APPTAINER} build --sandbox /home/sandbox /tmp/definition")
        yield lab


def ready(log):
    return f"until [ -s {log} ]; do sleep 0.1; done"


def instance(name, log):
    return f"{APPTAINER} instance start {IMAGE} {name} {log} --save 1 && {ready(log)}"


def in_background(name, log):
    return f"{APPTAINER} exec {IMAGE} listener {log} --save 1 & {ready(log)}"


@pytest.mark.parametrize(("start", "name"), [(in_background, "sandbox"), (instance, "work")])
def test_a_container_ends_with_its_job_and_starts_again_in_her_next(lab, slurm, start, name):
    other = lab.workspace()
    neighbour = slurm.start(other, instance("neighbour", f"{other}/log"))
    for space in (lab.workspace(), lab.workspace()):
        job = slurm.start(space, start(name, f"{space}/log"))
        (row,) = (e for e in lab.processes("node1", f"-j {job}") if e["name"] == "listener")
        assert row["container"] == {"engine": "apptainer", "id": None, "name": name}
        assert f" apptainer:{name} " in lab.run("node1", f"jobreaper ps -j {job}")
        space.proceed()
        assert slurm.finish(job) == "COMPLETED"
        assert not space.listener("log").alive
        assert space.listener("log").heard == ["TERM", "saved"]
        leftovers = lab.closed_record("node1", job)["leftovers"]
        assert {each["name"] for each in leftovers} >= {"starter", "listener"}
        assert all(e["fate"] == "ended" and e["signal"] != "KILL" for e in leftovers)
        listed = lab.json("ana@node1", f"{APPTAINER} instance list")["instances"]
        assert [each["instance"] for each in listed] == ["neighbour"]
    assert (other.listener("log").alive, other.listener("log").heard) == (True, [])
    other.proceed()
    assert slurm.finish(neighbour) == "COMPLETED"
