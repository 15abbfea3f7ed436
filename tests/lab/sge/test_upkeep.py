"""`ps` and `sweep` on the lab's Grid Engine."""

from contextlib import contextmanager, nullcontext

import pytest

from tests.lab.cluster import bystander, events, leftover
from tests.support import until


def supervisors(lab, job):
    (start,) = events(lab.records("node1", job)[-1], "start")
    return [str(pid) for pid, _ in start["supervisors"]]


def lose(lab, grid, job):
    """Its wrapper and shepherd are killed, so no end hook comes."""
    wrapper, shepherd = supervisors(lab, job)
    lab.run("node1", f"kill -STOP {wrapper}; kill -KILL {shepherd} {wrapper}")
    grid.finish(job)


def by_pid(listed):
    return {each["pid"]: each for each in listed}


@pytest.mark.parametrize("cgroups", [True, False], ids=["cgroup", "bare"])
def test_a_job_that_lost_its_supervisors(lab, grid, space, cgroups, login_of_the_owner):
    with nullcontext() if cgroups else lab.without_cgroup_tree("node1"):
        job = grid.submit(space, f"strays leave {space}/strays; {space.pause()}")
        space.reach("go")
        other = grid.submit(
            space, f"listener {space}/daemon --detach --save 0; listener {space}/main --save 0"
        )
        theirs = [space.listener(name).ready() for name in ("daemon", "main")]
        lose(lab, grid, job)
        with bystander(lab, "ana@login", "ssh node1") as login:
            for where in ("node1", "ana@node1"):
                hers = by_pid(lab.processes(where, "-u ana"))
                assert {hers[each.pid]["job"] for each in theirs} == {other}
                assert {hers[each.pid]["verdict"] for each in theirs} == {"live"}
                assert (hers[login.pid]["verdict"], hers[login.pid]["job"]) == ("login", None)
                assert hers[login_of_the_owner.pid]["verdict"] == "untied"
            rogues = lab.processes("node1", "--rogue")
            # All that holds a stray's lock, and the job's script: no more and no fewer.
            kinds = {each["command"].rpartition(" ")[2] for each in rogues}
            assert kinds >= {"background", "daemon", "bare-env", "deaf", "stopped", "container"}
            assert {each["job"] for each in rogues} == {job}
            unnamed = {pid for pid, each in hers.items() if each["verdict"] == "untied"}
            assert {hers[pid]["name"] for pid in unnamed} <= {"listener", "jobreaper"}
            assert lab.records("node1", job)[0]["state"] == "stale"

            assert "would reap" in lab.call("node1", "jobreaper sweep --dry-run").stdout
            assert space.strays() == "14 of 14"
            sweeps = [lab.start("node1", "jobreaper sweep") for _ in range(2)]
            told = "".join(sweep.communicate()[0] for sweep in sweeps)
        assert ([sweep.returncode for sweep in sweeps], told.count(f"job {job}: ")) == ([0, 0], 1)
    assert space.strays() == "0 of 14"
    assert [(each.alive, each.heard) for each in theirs] == [(True, [])] * 2
    assert lab.closed_record("node1", job)["how"] == "supervisor-lost"
    assert lab.run("node1", "jobreaper ps --rogue --check").startswith("OK: 0 rogue processes")
    grid.delete(other)
    grid.finish(other)


@contextmanager
def scheduler(lab, fault):
    """Case 10 and case 11."""
    qmaster = "$(cat /var/spool/gridengine/qmaster/qmaster.pid)"
    answers = {
        "an error and exit 0": "echo '<comunication_error>x</comunication_error>'",
        "nothing": "true",
        "noise": "printf '%s\\\\n' 'job-ID prior' - 0 -1 1",
        "down": "echo 'error: commlib error' >&2; exit 1",
    }
    if fault == "frozen":
        with lab.changed("node1", f"kill -STOP {qmaster}", f"kill -CONT {qmaster}"):
            yield
        return
    lab.write("node1", "/tmp/qstat", f"#!/bin/sh\n{answers[fault]}\n", "755")
    real = "/usr/lib/gridengine/qstat"
    with lab.changed("node1", f"mount -B /tmp/qstat {real}", f"umount {real}"):
        yield


@pytest.mark.parametrize("fault", ["down", "frozen", "an error and exit 0", "nothing", "noise"])
def test_a_scheduler_that_does_not_answer_kills_and_expires_nothing(lab, grid, space, fault):
    wired = grid.submit(space, f"listener {space}/wired --save 0")
    script = space.script("job", f"listener {space}/leftover --detach; echo $JOB_ID")
    finished = lab.run("ana@login", f"qrsh -now n -q stock.q@node1 {script}")
    grid.finish(finished)
    listeners = [space.listener(name).ready() for name in ("wired", "leftover")]
    assert by_pid(lab.processes("node1"))[listeners[1].pid]["verdict"] == "rogue"
    with scheduler(lab, fault), lab.policy("node1", "expire_after: 1ms"):
        listed = by_pid(lab.processes("node1"))
        check = lab.run("node1", "jobreaper ps --rogue --check")
        swept = lab.call("node1", "jobreaper sweep")
    assert [listed[each.pid]["verdict"] for each in listeners] == ["live", "unknown"]
    assert "1 unknown" in check
    assert (swept.returncode, "could not be asked" in swept.stdout) == (1, True)
    assert [(each.alive, each.heard) for each in listeners] == [(True, [])] * 2
    assert [record["state"] for record in lab.records("node1", wired)] == ["running"]
    lab.run("node1", f"kill -KILL {listeners[1].pid}")
    grid.delete(wired)
    grid.finish(wired)


def test_with_no_hook_ps_tells_her_finished_job_from_her_running_one(lab, grid, space):
    script = space.script("job", f"strays leave {space}/strays; echo $JOB_ID")
    job = lab.run("ana@login", f"qrsh -now n -q stock.q@node1 {script}")
    grid.finish(job)
    bare = f"env -i /usr/local/bin/listener {space}/bare"
    running = grid.submit(space, f"exec {bare}", queue="stock.q@node1")
    main = space.listener("bare").ready()
    counting = f'echo >>{space}/questions; exec /tmp/real-qstat "$@"'
    lab.write("node1", "/tmp/qstat", f"#!/bin/sh\n{counting}\n", "755")
    real = "/usr/lib/gridengine/qstat"
    with lab.changed(
        "node1", f"cp {real} /tmp/real-qstat; mount -B /tmp/qstat {real}", f"umount {real}"
    ):
        listed = by_pid(lab.processes("node1", "-u ana"))
    assert space.outside("questions").read_text() == "\n"
    assert (listed[main.pid]["verdict"], listed[main.pid]["job"]) == ("live", running)
    rogues = [each for each in listed.values() if each["verdict"] == "rogue"]
    assert ({each["job"] for each in rogues}, len(rogues) >= 12) == ({job}, True)
    assert any(each["command"].endswith("bare-env") for each in rogues)
    lab.run("node1", "jobreaper sweep")  # that queue is not ours
    assert space.strays() == "12 of 14"
    lab.run("node1", f"jobreaper reap {job}")
    grid.delete(running)
    grid.finish(running)


@pytest.mark.parametrize(("default", "verdict"), [("-q stock.q", "live"), ("-pe tight", "unknown")])
def test_a_sites_defaults_for_qstat_make_no_rogue_of_a_running_job(
    lab, grid, space, default, verdict
):
    job = grid.submit(
        space, f"echo $SGE_JOB_SPOOL_DIR >{space}/mark; {space.pause()}", queue="all.q@node2"
    )
    space.reach("go")
    defaults = "/var/lib/gridengine/default/common/sge_qstat"
    with (
        bystander(lab, "ana@node1", f"SGE_JOB_SPOOL_DIR=$(cat {space}/mark)") as rank,
        lab.changed("node1", f"echo {default} >{defaults}", f"rm {defaults}"),
    ):
        assert by_pid(lab.processes("node1"))[rank.pid]["verdict"] == verdict
    grid.end(space, job, "normal end")


def test_a_made_up_mark_does_not_trip_the_check_of_tracked_jobs(lab, grid):
    with bystander(lab, "ana@node1", "SGE_JOB_SPOOL_DIR=/x/active_jobs/99999.1"):
        assert lab.call("node1", "jobreaper ps --rogue --check").returncode == 1
        assert lab.call("node1", "jobreaper ps --rogue --tracked --check").returncode == 0


def test_a_lost_job_in_observe_mode_is_listed_and_not_signalled(lab, grid, space):
    with lab.policy("node1", "mode: observe"):
        job = grid.submit(space, f"exec listener {space}/main --save 0")
        main = space.listener("main").ready()
    lose(lab, grid, job)
    lab.call("node1", "jobreaper sweep")
    before = lab.closed_record("node1", job)["events"]
    assert lab.run("node1", "jobreaper sweep") == ""
    after = lab.closed_record("node1", job)["events"]
    assert [event for event in after if event["event"] != "use"] == before
    assert ([each["pid"] for each in lab.processes("node1", "--rogue")], main.heard) == (
        [main.pid],
        [],
    )
    lab.run("node1", f"jobreaper reap {job}")
    assert main.heard == ["TERM", "saved"]


def test_a_shepherd_that_was_left_stopped_is_continued(lab, grid, space):
    job = grid.submit(space, space.pause())
    space.reach("go")
    lab.run("node1", f"kill -STOP {supervisors(lab, job)[1]}")
    space.proceed()
    # A sweep leaves it alone while one of the wrapper's helpers is at work.
    until(lambda: "continued its shepherd" in lab.run("node1", "jobreaper sweep"))
    assert grid.finish(job)["exit_status"] == "0"


def test_a_sweep_beside_the_stages_does_no_harm(lab, grid, space):
    with lab.policy("node1", "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 5}]"):
        job = grid.submit(space, f"listener {space}/main; true")
        main = space.listener("main").ready()
    grid.delete(job)
    until(lambda: main.heard)
    assert lab.run("node1", "jobreaper sweep") == ""
    assert lab.processes("node1", "--rogue") == []
    assert (main.alive, main.heard) == (True, ["TERM", "CONT"])
    lab.run("node1", f"kill -KILL {main.pid}")
    grid.finish(job)


def test_what_a_task_left_is_live_while_its_job_runs(lab, grid, space):
    script = f"qrsh -inherit node2 listener {space}/task --detach --save 0; {space.pause()}"
    job = grid.submit_parallel(space, script, "tight")
    space.reach("go")
    until(lambda: events(lab.records("node2", job)[0], "end"))
    lab.run("node2", "jobreaper sweep")
    task = space.listener("task")
    assert (by_pid(lab.processes("node2"))[task.pid]["verdict"], task.heard) == ("live", [])
    grid.end(space, job, "normal end")


def test_a_daemon_of_the_sites_prolog_is_spared_by_sweep_too(lab, grid, space):
    prolog = space.script("prolog", f"listener {space}/daemon --detach")
    with grid.queue_setting("prolog", prolog):
        job = grid.submit(space, f"listener {space}/stray --detach --save 0; {space.pause()}")
        space.reach("go")
    lose(lab, grid, job)
    lab.run("node1", "jobreaper sweep; jobreaper sweep")
    daemon = space.listener("daemon")
    assert (space.listener("stray").heard, daemon.heard) == (["TERM", "saved"], [])
    assert leftover(lab.closed_record("node1", job), daemon)["fate"] == "spared"
    lab.run("node1", f"kill -KILL {daemon.pid}")
    until(lambda: not daemon.alive)
    lab.run("node1", "jobreaper sweep")
    assert lab.run("node1", f"find /sys/fs/cgroup /run/jobreaper -name '*sge_{job}_*'") == ""


def test_a_spare_entry_outlasts_qdel_but_keeps_no_job_from_ending(lab, grid, space):
    with lab.policy("node1", "spare: {wind: {account: wind, max_age: 1h}}"):
        script = f"listener {space}/daemon --detach --save 0; listener {space}/solver --save 0"
        job = grid.submit(space, script, "-A wind")
        solver, daemon = space.listener("solver").ready(), space.listener("daemon")
        grid.delete(job)
        grid.finish(job)
        assert leftover(lab.closed_record("node1", job), daemon)["spare"] == "wind"
    assert (solver.heard, daemon.heard, daemon.alive) == (["TERM", "saved"], [], True)
    with lab.policy("node1", "spare: {shells: {program: listener, max_age: 1h}}"):
        command = f"qrsh -N spared -now n -q all.q@node1 exec listener {space}/command --save 0"
        lab.start("ana@login", command)
        space.listener("command").ready()
        lab.run("node1", "qdel -u ana spared")
        until(lambda: not space.listener("command").alive)
    lab.run("node1", "jobreaper sweep")
    assert daemon.heard == ["TERM", "saved"]


def test_a_user_is_not_gone_while_her_prolog_runs_in_an_unwired_queue(lab, grid, space):
    for user in ("ana", "ben"):
        lab.run(f"{user}@node2", f"listener {space}/{user} --detach --save 0")
    anas, bens = space.listener("ana"), space.listener("ben")
    prolog = space.script("prolog", space.pause())
    rule = "rules:\n  gone: {user_gone: true, action: reap}"
    with lab.policy("node2", rule), grid.queue_setting("prolog", f"root@{prolog}", "stock.q"):
        job = grid.submit(space, "true", queue="stock.q@node2")
        space.reach("go")
        assert "reaped of ben" in lab.run("node2", "jobreaper sweep")
        assert (anas.alive, anas.heard, bens.heard) == (True, [], ["TERM", "saved"])
        space.proceed()
        grid.finish(job)
        assert "reaped of ana" in lab.run("node2", "jobreaper sweep")
    assert (anas.alive, anas.heard) == (False, ["TERM", "saved"])
