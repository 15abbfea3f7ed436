"""All of the job ends, after a fair warning."""

from contextlib import nullcontext

import pytest


@pytest.fixture(scope="module", params=["group kill", "no group kill", "no cgroup tree"])
def host_kind(request, lab, grid):
    setups = {
        "group kill": nullcontext,
        "no group kill": grid.without_group_kill,
        "no cgroup tree": lambda: lab.without_cgroup_tree("node1"),
    }
    with setups[request.param]():
        yield request.param


@pytest.mark.parametrize("ending", ["normal end", "qdel", "h_rt", "qrsh", "qrsh and qdel"])
def test_no_stray_survives(lab, grid, space, host_kind, ending):
    script = f"strays leave {space}/strays; echo $JOB_ID >{space}/id; {space.pause()}"
    if ending.startswith("qrsh"):
        lab.start("ana@login", f"qrsh -now n -q all.q@node1 {space.script('job', script)}")
    else:
        grid.submit(space, script, "-l h_rt=15" if ending == "h_rt" else "")
    space.reach("go")
    job = space.outside("id").read_text().strip()
    assert space.strays() == "14 of 14"
    if ending.endswith("qdel"):
        grid.delete(job)
    elif ending != "h_rt":
        space.proceed()
    grid.finish(job)

    record = lab.closed_record("node1", job)
    assert space.strays() == "0 of 14"
    assert record["how"] == ("exited" if ending in ("normal end", "qrsh") else "terminated")
    assert record["fates"]["stuck"] == record["fates"]["spared"] == 0
    strongest = "group" if host_kind == "no cgroup tree" else "cgroup"
    assert {each["evidence"][0] for each in record["leftovers"]} == {strongest}
    assert lab.run("node1", "find /sys/fs/cgroup /run/jobreaper/* -mindepth 1 -name '*sge_*'") == ""
