"""What a script leaves in its process group is warned and recorded before the shepherd's KILL."""

import signal

import pytest

from tests.lab.background import left_behind
from tests.lab.cluster import events, leftover
from tests.patching import sed
from tests.support import until

BURN = "python3 -c 'import time\nwhile time.process_time() < 0.5: pass'"


def seconds(text):
    return float(text.rstrip("s"))


def test_the_group_and_session_get_their_grace_and_accounting_is_as_on_stock(lab, grid, space):
    def script(queue):
        return f"""{BURN}
            {left_behind(space, f"{queue}-saver")}
            {left_behind(space, f"{queue}-deaf", "")}
            {left_behind(space, f"{queue}-session", "--own-group --save 0")}
            listener {space}/{queue}-daemon --detach --save 0
            date +%s >{space}/{queue}-over; kill -SEGV $$"""

    with lab.policy("node1", "stages: [{signal: TERM, wait: 6}, {signal: KILL, wait: 5}]"):
        jobs = [grid.submit(space, script(q), queue=f"{q}.q@node1") for q in ("stock", "all")]
        stock, wired = map(grid.finish, jobs)
    assert (space.listener("stock-saver").heard, space.listener("stock-saver").alive) == ([], False)
    assert (wired["failed"], wired["exit_status"]) == (stock["failed"], stock["exit_status"])
    assert seconds(wired["ru_utime"]) + seconds(wired["ru_stime"]) >= 0.49

    record = lab.closed_record("node1", jobs[1])
    assert (record["how"], record["exit_status"], record["fates"]["ended"]) == ("exited", 139, 4)
    for name in ("saver", "session", "daemon"):
        assert space.listener(f"all-{name}").heard == ["TERM", "saved"]
    deaf = space.listener("all-deaf")
    assert (deaf.heard, leftover(record, deaf)["signal"]) == (["TERM", "CONT"], "KILL")
    assert [each["count"] for each in events(record, "signal")] == [3, 1, 1]
    # The shepherd had taken the job's time of end before the grace.
    text = f"qacct -j {jobs[1]} | sed -n 's/^end_time *//p'"
    accounted_end = int(lab.run("node1", f'date +%s -d "$({text})"'))
    assert accounted_end <= events(record, "before_kill")[0]["time"]
    report = lab.outside(f"/home/ana/.jobreaper/job-{jobs[1]}.node1.txt")
    until(report.exists)
    assert f"{space}/all-saver" in report.read_text()


def test_a_script_that_ends_at_once(lab, grid, space):
    job = grid.submit(space, "sleep 300 &")
    assert grid.finish(job)["exit_status"] == "0"
    (found,) = lab.closed_record("node1", job)["leftovers"]
    assert (found["fate"], found["signal"]) == ("ended", "TERM")


def test_qrsh(lab, grid, space):
    path = space.script("job", f"{left_behind(space, 'saver')}; echo done; exit 9")
    result = lab.call("ana@login", f"qrsh -now n -q all.q@node1 {path}")
    assert (result.returncode, result.stdout) == (9, "done\n")
    until(lambda: not space.listener("saver").alive)
    assert space.listener("saver").heard == ["TERM", "saved"]


def test_of_a_task_only_its_group_ends_before_the_job_does(lab, grid, space):
    task = space.script(
        "task",
        f"{left_behind(space, 'group')}; {left_behind(space, 'other', '--own-group --save 0')}",
    )
    job = grid.submit_parallel(space, f"qrsh -inherit node2 {task}; {space.pause()}", pe="tight")
    space.reach("go")
    until(lambda: not space.listener("group").alive)
    assert space.listener("group").heard == ["TERM", "saved"]
    assert (space.listener("other").alive, space.listener("other").heard) == (True, [])
    grid.end(space, job, "normal end")
    until(lambda: space.listener("other").heard == ["TERM", "saved"])


def test_observe_mode_records_it_and_sends_nothing(lab, grid, space):
    with lab.policy("node1", "mode: observe"):
        job = grid.submit(space, left_behind(space, "saver"))
        grid.finish(job)
    record, saver = lab.closed_record("node1", job), space.listener("saver")
    assert (saver.heard, saver.alive, leftover(record, saver)["fate"]) == ([], False, "observed")
    assert {each["sent"] for each in events(record, "signal")} == {False}


def test_observe_mode_records_a_daemon_that_the_shepherd_kills_by_its_group_id(lab, grid, space):
    with lab.policy("node1", "mode: observe"):
        job = grid.submit(space, f"listener {space}/daemon --detach --save 0")
        clean = grid.submit(space, "true")
        grid.finish(job), grid.finish(clean)
    record, daemon = lab.closed_record("node1", job), space.listener("daemon")
    assert (daemon.heard, daemon.alive, leftover(record, daemon)["fate"]) == ([], False, "observed")
    lab.closed_record("node1", clean)
    assert "none left behind" in lab.run("node1", f"jobreaper show {clean}")


LONG_GRACE = "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 5}]"


@pytest.mark.parametrize("upset", ["qdel", "suspension", "helper killed"])
def test_what_happens_while_the_shepherd_is_held_costs_the_job_nothing(lab, grid, space, upset):
    with lab.policy("node1", LONG_GRACE):
        job = grid.submit(space, f"{left_behind(space, 'deaf', '')}; exit 7")
        deaf = space.listener("deaf")
        until(lambda: deaf.heard)
    if upset == "helper killed":
        helper = lab.run("node1", "ps -eo pid=,args= | awk '$3 == \"group\" {print $1}'")
        lab.run("node1", f"kill -KILL {int(helper)}")
    else:
        wrapper = lab.run(
            "node1", f"ps -eo pid=,args= | awk '$2 ~ /^shepherd_cmd-{job}$/ {{print $1}}'"
        )
        lab.run("node1", f"qdel {job}" if upset == "qdel" else f"qmod -sj {job}")
        pending = f"sed -n 's/^ShdPnd:\\s*//p' /proc/{int(wrapper)}/status"
        order = signal.SIGTSTP if upset == "qdel" else signal.SIGTTIN
        until(lambda: int(lab.run("node1", pending), 16) >> (order - 1) & 1)
        lab.run("node1", f"kill -KILL {deaf.pid}")
    accounting = grid.finish(job)
    assert (accounting["failed"], accounting["exit_status"], deaf.alive) == ("0", "7", False)
    lab.closed_record("node1", job)
    if upset == "helper killed":
        until(lambda: "none seen" in lab.run("node1", f"jobreaper show {job}"))


def test_a_grace_does_not_take_a_finished_job_past_its_time_limit(lab, grid, space):
    with lab.policy("node1", LONG_GRACE):
        jobs = [grid.submit(space, f"{left_behind(space, 'asked', '')}; exit 7", "-l h_rt=25")]
        until(lambda: space.listener("asked").heard)
        with grid.queue_setting("h_rt", "0:0:25"):
            jobs.append(grid.submit(space, f"{left_behind(space, 'of-queue', '')}; exit 7"))
            until(lambda: space.listener("of-queue").heard)
    for job in jobs:
        accounting = grid.finish(job)
        assert (accounting["failed"], accounting["exit_status"]) == ("0", "7")
        faults = events(lab.closed_record("node1", job), "fault")
        assert [fault["limit"] for fault in faults] == ["TimeLimit"]


FAULTS = {
    "lifecycle/before_kill.py": "def warn(*arguments, **keywords): raise RuntimeError",
    "kernel/groups.py": "def in_session(session): raise RuntimeError",
    "kernel/tracing.py": "_SEIZE = -1",
}


@pytest.mark.parametrize("module", FAULTS)
def test_after_a_fault_of_ours_the_job_ends_as_on_stock(lab, grid, space, module):
    with lab.sabotaged("node1", module, FAULTS[module]):
        job = grid.submit(space, f"{left_behind(space, 'saver')}; exit 7")
        accounting = grid.finish(job)
    assert (accounting["failed"], accounting["exit_status"]) == ("0", "7")
    assert (space.listener("saver").heard, space.listener("saver").alive) == ([], False)
    until(lambda: events(lab.closed_record("node1", job), "unchecked"))


@pytest.fixture
def sites_wrapper(lab, grid, space):
    """It stays as the shepherd's parent."""
    hook = lab.run("node1", "readlink -f /var/lib/jobreaper/hooks/shepherd_cmd")
    site = space.script("site", "#!/bin/sh -p\n/usr/lib/gridengine/sge_shepherd -bg; exit $?")
    edit = sed(f's|^SITE_SHEPHERD_CMD = .*|SITE_SHEPHERD_CMD = "{site}"|', hook)
    lab.run("node1", f"cp -p {hook} /tmp/hook; {edit}")
    yield
    lab.run("node1", f"cp -p /tmp/hook {hook}")


def test_under_a_sites_wrapper_and_after_a_stop_of_the_shepherd(lab, grid, space, sites_wrapper):
    script = f"echo $PPID >{space}/shepherd; {left_behind(space, 'saver')}; {space.pause()}"
    job = grid.submit(space, script)
    space.reach("go")
    shepherd = space.outside("shepherd").read_text().strip()
    assert lab.run("node1", f"ps -o comm= -p $(ps -o ppid= -p {shepherd})") != "shepherd_cmd"
    lab.run("node1", f"kill -STOP {shepherd}")
    until(lambda: lab.state_of("node1", shepherd) in "tT")
    lab.run("node1", f"kill -CONT {shepherd}")
    grid.end(space, job, "normal end")
    assert space.listener("saver").heard == ["CONT", "TERM", "saved"]  # it passes CONT on
