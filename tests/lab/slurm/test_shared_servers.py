"""Case C1, with real tmux, screen and ssh: two jobs of one user share a server."""

import pytest

from tests.conftest import require
from tests.lab.cluster import bystander, events
from tests.lab.slurm.partition import running_slurm, with_long_deadlines
from tests.support import until


@pytest.fixture(scope="module", params=["linuxproc", "cgroup"])
def lab(request):
    with running_slurm(request.param) as lab, with_long_deadlines(lab):
        for program in ("tmux", "screen"):
            require(lab.call("node1", f"which {program}").returncode == 0, f"this needs {program}")
        lab.run("node1", "mkdir -p -m 1777 /run/screen")
        with bystander(lab, "ana@node1"):
            yield lab


def tracked_by(kind):
    return pytest.mark.parametrize("lab", [kind], indirect=True)


def told(lab, job):
    record = lab.records("node1", job)[-1]
    return sorted((each["action"], each["name"]) for each in events(record, "server"))


def ready(space, name):
    return f"until [ -s {space}/{name} ]; do sleep 0.1; done"


@tracked_by("linuxproc")
def test_servers_are_handed_on_and_end_with_the_last_job(lab, slurm, space):
    other = lab.workspace()
    master = "ssh -fNM -o ControlPersist=300 -S"
    first = slurm.start(
        space,
        f"""tmux new -d 'listener {space}/own'; {ready(space, "own")}
        tmux -L private new -d 'listener {space}/private'; {ready(space, "private")}
        screen -dm listener {space}/screen; {ready(space, "screen")}
        {master} {space}/used -J node1 node2
        {master} {space}/unused node2""",
    )
    second = slurm.start(
        other,
        f"""tmux new -d 'listener {other}/work'; {ready(other, "work")}
        ssh -S {space}/used node2 listener {other}/remote & {ready(other, "remote")}""",
    )
    space.proceed()
    assert slurm.finish(first) == "COMPLETED"
    lab.closed_record("node1", first)

    def answers(socket):
        return lab.call("ana@node1", f"ssh -S {space}/{socket} -O check node2").returncode == 0

    kept = [other.listener("work"), other.listener("remote"), space.listener("screen")]
    assert [(each.alive, each.heard) for each in kept] == [(True, [])] * 3
    assert [space.listener(name).alive for name in ("own", "private")] == [False, False]
    assert (answers("used"), answers("unused")) == (True, False)
    handed = [("handed", name) for name in ("screen", "ssh", "tmux: server")]
    assert told(lab, first) == told(lab, second) == handed
    assert f"is handed to job {second}" in lab.run("ana@node1", f"jobreaper show {second}")
    for user in ("root", "ana"):
        (row,) = (e for e in lab.processes(f"{user}@node1") if e["pid"] == kept[0].pid)
        assert row["verdict"] == "spared"
    lab.run("node1", "jobreaper sweep && jobreaper ps --check")
    assert answers("used") and kept[0].heard == []

    other.proceed()
    assert slurm.finish(second) == "COMPLETED"
    assert (kept[0].alive, kept[2].alive, answers("used")) == (False, False, False)
    assert ("ended", "tmux: server") in told(lab, second)
    assert lab.closed_record("node1", first)["fates"]["spared"] == 0
    assert lab.run("node1", "find /run/jobreaper/jobs /run/jobreaper/handovers -type f") == ""


def share_tmux(lab, slurm, space):
    """The second job fails as soon as the server has gone."""
    first = slurm.start(space, "tmux new -d 'sleep 300'")
    work = f"tmux new -d 'listener {space}/work'; {ready(space, 'work')}; touch {space}/begun"
    second = slurm.submit(space, f"{work}\nwhile tmux has; do sleep 0.2; done; exit 1")
    space.reach("begun")
    return first, second


@tracked_by("linuxproc")
def test_two_jobs_that_end_at_once_leave_nothing(lab, slurm, space):
    jobs = share_tmux(lab, slurm, space)
    slurm.cancel(" ".join(jobs))
    assert [slurm.finish(job) for job in jobs] == ["CANCELLED"] * 2
    until(lambda: not space.listener("work").alive)


@tracked_by("cgroup")
def test_where_slurm_kills_it_the_second_job_is_told(lab, slurm, space):
    first, second = share_tmux(lab, slurm, space)
    space.proceed()
    assert [slurm.finish(first), slurm.finish(second)] == ["COMPLETED", "FAILED"]
    assert "TERM" in space.listener("work").heard
    assert told(lab, first) == told(lab, second) == [("lost", "tmux: server")]
    evidence = " ".join(lab.why("ana@node1", second)["evidence"])
    assert f"job {first}'s tmux: server" in evidence and "scheduler kills it" in evidence


@tracked_by("cgroup")
def test_at_scancel_no_hook_sees_it_and_why_names_the_first_job(lab, slurm, space):
    first, second = share_tmux(lab, slurm, space)
    slurm.cancel(first)
    assert [slurm.finish(first), slurm.finish(second)] == ["CANCELLED", "FAILED"]
    assert any(f"job {first}" in line for line in lab.why("node1", second)["evidence"])
