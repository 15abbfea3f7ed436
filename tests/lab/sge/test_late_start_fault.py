"""A start that dies, or that finds /run full or read-only."""

import pytest

from tests.lab.cluster import events, leftover
from tests.lab.killed_starts import full_run_folder, killed_once, read_only_run

CRASH_LATE = """
def begin(*arguments, whole=begin):
    whole(*arguments)
    os.kill(os.getpid(), 9)
"""


def test_grid_engine_gets_its_group_kill_back(lab, grid, space):
    with lab.sabotaged("node1", "schedulers/sge/start.py", CRASH_LATE):
        grid.finish(grid.submit(space, f"listener {space}/daemon --detach"))
    assert not space.listener("daemon").alive


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_start_that_is_killed_is_run_again(lab, grid, space, when):
    with lab.sabotaged("node1", "lifecycle/job_start.py", killed_once(space, when)):
        job = grid.submit(space, f"listener {space}/daemon --detach --save 0")
        grid.finish(job)
    record = lab.closed_record("node1", job)
    assert leftover(record, space.listener("daemon"))["evidence"] == ["cgroup", "group", "tag"]
    assert space.listener("daemon").heard == ["TERM", "saved"]
    assert len(lab.records("node1", job)) == len(events(record, "start")) == 1


def test_with_run_full_a_job_is_reaped_and_recorded_and_run_starts(lab, grid, space):
    """Case E2."""
    with full_run_folder(lab, "node1"):
        job = grid.submit(space, f"listener {space}/daemon --detach --save 0")
        grid.finish(job)
        assert lab.run("node1", "jobreaper run echo started") == "started"
        assert "/run/jobreaper is full" in lab.call("node1", "jobreaper doctor").stdout
    assert space.listener("daemon").heard == ["TERM", "saved"]
    cgroup = events(lab.closed_record("node1", job), "start")[0]["tracking"]["cgroup"]
    assert cgroup and lab.call("node1", f"test -e /sys/fs/cgroup{cgroup}").returncode


def test_jobs_are_reaped_across_a_time_in_which_run_is_read_only(lab, grid, space):
    """It comes last, as the node's state stays under /var/lib."""

    def start(name):
        stray = f"listener {space}/{name} --detach --save 0"
        job = grid.submit(space, f"{stray}; {space.pause(f'{name}-runs')}")
        space.reach(f"{name}-runs")
        return job

    def end(name):
        assert space.listener(name).heard == []
        grid.delete(jobs[name]) if name == "deleted" else space.proceed(f"{name}-runs")
        assert lab.closed_record("node1", jobs[name])["fates"]["ended"]
        assert space.listener(name).heard == ["TERM", "saved"]

    jobs = {name: start(name) for name in ("before", "deleted")}
    with read_only_run(lab, "node1"):
        end("before")
        jobs["during"] = start("during")
        end("deleted")
    assert events(lab.records("node1", jobs["deleted"])[0], "terminate")
    end("during")
