"""Who hears what, in which order, and what the record and the owner are told."""

from tests.lab.cluster import events, leftover
from tests.support import until


def test_workers_get_time_to_save_on_qdel(lab, grid, space):
    job = grid.submit(
        space,
        f"listener {space}/detached --detach --save 1; listener {space}/attached --save 1",
    )
    space.listener("attached").ready()
    grid.delete(job)
    grid.finish(job)
    for name in ("attached", "detached"):
        assert space.listener(name).heard == ["TERM", "saved"]

    record = lab.closed_record("node1", job)
    assert [event["signal"] for event in events(record, "signal")] == ["TERM"]
    received = events(record, "received")[0]
    assert (received["signal"], received["sender"]["name"]) == ("TSTP", "sge_execd")
    assert not leftover(record, space.listener("attached"))["detached"]
    assert leftover(record, space.listener("detached"))["detached"]


def test_a_daemon_gets_time_to_save_at_a_normal_end(lab, grid, space):
    """Case 1: a double fork with setsid."""
    job = grid.submit(space, f"listener {space}/daemon --detach --save 1")
    grid.finish(job)
    assert space.listener("daemon").heard == ["TERM", "saved"]
    found = leftover(lab.closed_record("node1", job), space.listener("daemon"))
    assert (found["evidence"], found["fate"]) == (["cgroup", "group", "tag"], "ended")
    assert found["command"].endswith("--detach --save 1")


def test_a_launcher_hears_term_before_its_ranks(lab, grid, space):
    """Case 2: each rank has a process group of its own, and none leaves on TERM."""
    ranks = "".join(f"listener {space}/{rank} --own-group & " for rank in ("rank0", "rank1"))
    job = grid.submit(space, f"({ranks} exec listener {space}/launcher --name mpirun); true")
    launcher, *ranks = (space.listener(name).ready() for name in ("launcher", "rank0", "rank1"))
    grid.delete(job)
    grid.finish(job)
    record = lab.closed_record("node1", job)
    for process in (launcher, *ranks):
        assert (process.heard, process.alive) == (["TERM", "CONT"], False)
        assert leftover(record, process)["signal"] == "KILL"
    assert all(launcher.time_of("TERM") < rank.time_of("TERM") for rank in ranks)
    stages = [(event["signal"], event["to"]) for event in events(record, "signal")]
    assert stages == [("TERM", "launchers"), ("TERM", "all"), ("KILL", "all")]


def test_a_clean_job_waits_for_no_stage_and_logs_nothing(lab, grid, space):
    with lab.policy("node1", "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 1h}]"):
        job = grid.submit(space, "exit 3")
        grid.finish(job)
    record = lab.closed_record("node1", job)
    kinds = [event["event"] for event in record["events"]]
    assert [kind for kind in kinds if kind != "testimony"] == ["start", "end"]
    assert (record["exit_status"], record["user"], record["queue"]) == (3, "ana", "all.q")
    assert not [line for line in lab.log("node1") if line.get("job") == job]
    assert not lab.outside(f"/home/ana/.jobreaper/job-{job}.node1.txt").exists()


def test_the_record_begins_with_the_tree_and_the_forwarding_plan(lab, grid, space):
    job = grid.submit(space, f"listener {space}/main --save 0", "-notify")
    (record,) = until(lambda: [r for r in lab.records("node1", job) if events(r, "snapshot")])
    (start,), (snapshot,) = events(record, "start"), events(record, "snapshot")
    assert record["state"] == "running"
    assert [entry["name"] for entry in start["tree"]][:2] == ["sge_execd", "shepherd_cmd"]
    assert [entry["name"] for entry in snapshot["tree"]][2::2] == ["sge_shepherd", "listener"]
    assert start["forwarding"][0]["path"] == [
        *("execd", "wrapper", "shepherd", "USR2 to the whole job, then after 60s"),
        *("terminate_method", "wrapper", "the stages"),
    ]
    assert "still running" in lab.run("node1", f"jobreaper show {job}")
    lab.run("node1", f"kill {space.listener('main').pid}")
    grid.finish(job)


def test_root_and_the_owner_read_the_record_and_only_root_writes_it(lab, grid, space):
    job = grid.submit(space, "true")
    grid.finish(job)
    path = lab.closed_record("node1", job)["record"]
    assert lab.json("ana@node1", f"jobreaper show {job}")[0]["record"] == path
    assert lab.json("ana@node1", "jobreaper list")[0]["job"] == job
    assert lab.json("ben@node1", "jobreaper list") == []
    refused = lab.call("ben@node1", f"jobreaper show {job}")
    assert (refused.returncode, "only root and the job's owner" in refused.stderr) == (1, True)
    for attempt in (f"echo >>{path}", f"chmod 666 {path}", f"rm -f {path}", f"touch {path}.x"):
        assert lab.call("ana@node1", attempt).returncode == 1


def test_the_owner_gets_a_report_unless_that_is_turned_off(lab, grid, space):
    with lab.policy("node1", "owner_report: off"):
        quiet = grid.submit(space, f"listener {space}/first --detach --save 0")
        grid.finish(quiet)
    job = grid.submit(space, f"listener {space}/second --detach --save 0")
    grid.finish(job)
    report = lab.outside(f"/home/ana/.jobreaper/job-{job}.node1.txt")
    until(lambda: report.exists())
    assert f"{space}/second" in report.read_text()
    assert (report.stat().st_uid, report.stat().st_gid) == (2001, 2001)
    assert not report.with_name(f"job-{quiet}.node1.txt").exists()
    assert [line["ended"] for line in lab.log("node1") if line.get("job") == job] == [1]
