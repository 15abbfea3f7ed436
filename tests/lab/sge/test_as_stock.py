"""A job behaves in the wired queue as it does in the stock one."""

import re
from contextlib import nullcontext

import pytest

from tests.lab.broken_python import broken_python
from tests.lab.cluster import events
from tests.lab.sge.grid import IS_OCS
from tests.support import until

QUEUES = ("stock.q", "all.q")
in_both_queues = pytest.mark.parametrize("queue", QUEUES)
BURN = "python3 -c 'import time\nwhile time.process_time() < 0.5: pass'"


@pytest.mark.parametrize("script", ["exit 0", "exit 7", "kill -SEGV $$"])
def test_exit_status(lab, grid, space, script):
    jobs = [grid.submit(space, script, queue=f"{queue}@node1") for queue in QUEUES]
    stock, wired = (grid.finish(job) for job in jobs)
    assert (wired["failed"], wired["exit_status"]) == (stock["failed"], stock["exit_status"])
    assert lab.closed_record("node1", jobs[1])["exit_status"] == int(stock["exit_status"])


def test_exit_status_of_qrsh(lab, grid):
    assert lab.call("ana@login", "qrsh -now n -q all.q@node1 'exit 9'").returncode == 9


@pytest.mark.parametrize("ending", ["qdel", "h_rt"])
def test_accounting_of_a_job_that_is_ended(lab, grid, space, ending):
    jobs = [
        grid.submit(
            space,
            f"{BURN}; {space.pause(queue)}",
            "-l h_rt=15" if ending == "h_rt" else "",
            queue=f"{queue}@node1",
        )
        for queue in QUEUES
    ]
    for queue, job in zip(QUEUES, jobs):
        space.reach(queue)
        if ending == "qdel":
            grid.delete(job)
    stock, wired = (grid.finish(job) for job in jobs)
    assert (
        wired["failed"] == stock["failed"] == ("37" if ending == "h_rt" and not IS_OCS else "100")
    )
    assert (stock["exit_status"], wired["exit_status"]) == ("137", "143")  # as the manual says
    assert float(wired["ru_utime"].rstrip("s")) + float(wired["ru_stime"].rstrip("s")) >= 0.49


def test_environment_ids_limits_and_signal_state(lab, grid, space):
    script = f"""exec >{space}/$QUEUE
        env | sort; umask; id -u; id -g; nice; ls /proc/$$/fd
        grep -E '^Sig(Blk|Ign)' /proc/self/status
        grep -Ev 'file locks|realtime timeout' /proc/self/limits
        grep -E '^[UG]id' /proc/$PPID/status; tr '\\0' ' ' </proc/$PPID/cmdline
    """
    path = space.script("script", script)
    seen = []
    for queue, fault in (("stock.q", ""), ("all.q", ""), ("all.q", "missing")):
        with broken_python(lab, "node1", fault) if fault else nullcontext():
            job = grid.submit(space, f"exec {path}", "-N same", queue=f"{queue}@node1")
            grid.finish(job)
        text = space.outside(queue).read_text().replace(queue, "QUEUE")
        seen.append(re.sub(rf"(?<=[=/-]){job}\b|(?<=job-)\d+", "JOB", text))
    assert seen[2] == seen[1] == seen[0]
    assert "SigBlk" in seen[0]


@in_both_queues
def test_suspend_and_resume_reach_detached_processes(lab, grid, space, queue):
    script = f"listener {space}/daemon --detach --save 0; listener {space}/main --save 0"
    job = grid.submit(space, script, queue=f"{queue}@node1")
    processes = [space.listener(name).ready() for name in ("main", "daemon")]

    def states():
        return {lab.state_of("node1", each.pid) for each in processes}

    lab.run("node1", f"qmod -sj {job}")
    until(lambda: states() == {"T"})
    lab.run("node1", f"qmod -usj {job}")
    until(lambda: states() == {"S"})
    lab.run("node1", f"qmod -sj {job}")
    until(lambda: states() == {"T"})
    grid.delete(job)
    grid.finish(job)
    for each in processes:
        assert (each.alive, "saved" in each.heard) == (False, queue == "all.q")


@in_both_queues
def test_notify_warns_the_whole_job_and_then_waits(lab, grid, space, queue):
    script = f"listener {space}/daemon --detach --save 0; exec listener {space}/main --save 0"
    with grid.queue_setting("notify", "00:00:03", queue):
        job = grid.submit(space, script, "-notify", queue=f"{queue}@node1")
        processes = [space.listener(name).ready() for name in ("main", "daemon")]
    lab.run("node1", f"qmod -sj {job}")
    until(lambda: {lab.state_of("node1", each.pid) for each in processes} == {"T"})
    lab.run("node1", f"qmod -usj {job}")
    until(lambda: all("CONT" in each.heard for each in processes))
    grid.delete(job)
    grid.finish(job)
    for each in processes:
        heard = list(dict.fromkeys(each.heard))  # stock sends some signals twice
        assert heard == ["USR1", "CONT", "USR2", *["TERM", "saved"] * (queue == "all.q")]
        assert queue != "all.q" or each.time_of("TERM") - each.time_of("USR2") > 1
    if queue == "all.q":
        shown = lab.run("node1", f"jobreaper show {job}")
        assert f"USR2 passed on to 1 detached process: {processes[1].pid}" in shown


def test_a_sites_suspend_and_resume_methods_run_only_when_asked_for(lab, grid, space):
    method = space.script("method", f"echo $1 >>{space}/calls")
    with grid.queue_setting("suspend_method", f"{method} suspend"):
        grid.qconf(f"-mattr queue resume_method '{method} resume' all.q")
        job = grid.submit(space, f"listener {space}/daemon --detach --save 0; {space.pause()}")
        space.reach("go")
        grid.qconf("-mattr queue resume_method NONE all.q")
    for flag, calls in (("-sj", "suspend\n"), ("-usj", "suspend\nresume\n")):
        lab.run("node1", f"qmod {flag} {job}")
        space.reach("calls")
        until(lambda calls=calls: space.outside("calls").read_text() == calls)
    grid.delete(job)
    grid.finish(job)
    assert space.outside("calls").read_text() == "suspend\nresume\n"
    assert space.listener("daemon").heard == ["TERM", "saved"]


def test_a_rescheduled_job_is_a_new_attempt(lab, grid, space):
    script = f"listener {space}/run$RESTARTED --detach --save 0; {space.pause()}"
    job = grid.submit(space, script, "-r y")
    space.listener("run0").ready()
    lab.run("node1", f"qmod -rj {job}")
    second = space.listener("run1").ready()
    assert space.listener("run0").heard == ["TERM", "saved"]
    assert (second.alive, second.heard) == (True, [])
    assert [record["state"] for record in lab.records("node1", job)] == ["ended", "running"]
    grid.delete(job)
    grid.finish(job, attempts=None)


@pytest.mark.parametrize("ending", ["normal end", "qdel"])
def test_a_job_outlasts_a_restart_of_the_execd(lab, grid, space, ending):
    script = f"listener {space}/daemon --detach --save 0; {space.pause()}; exit 5"
    job = grid.submit(space, script)
    space.reach("go")
    execd = lab.run("node1", "cat /var/spool/gridengine/execd/node1/execd.pid")
    grid.qconf("-ke node1")
    until(lambda: lab.state_of("node1", execd) == "")
    lab.run("node1", "sge_execd")
    grid.await_wrapper("node1")
    assert space.listener("daemon").heard == []
    grid.delete(job) if ending == "qdel" else space.proceed()
    until(lambda: not grid.states(job), 180)  # the new execd looks for its end once a minute
    assert grid.finish(job)["exit_status"] == ("143" if ending == "qdel" else "5")
    lab.closed_record("node1", job)
    assert space.listener("daemon").heard == ["TERM", "saved"]


def test_a_job_whose_shepherd_is_killed_is_reaped(lab, grid, space):
    job = grid.submit(space, f"listener {space}/main --save 0")
    space.listener("main").ready()
    (start,) = events(lab.records("node1", job)[0], "start")
    lab.run("node1", f"kill -KILL {start['supervisors'][1][0]}")
    assert lab.closed_record("node1", job)["how"] == "supervisor-lost"
    assert space.listener("main").heard == ["TERM", "saved"]
    grid.finish(job)


def test_a_shepherd_dies_with_its_wrapper(lab, grid, space):
    """A restarted execd would wait for that shepherd, and signal only the wrapper."""
    job = grid.submit(space, f"listener {space}/main --save 0")
    space.listener("main").ready()
    (start,) = events(lab.records("node1", job)[0], "start")
    (wrapper, _), (shepherd, _) = start["supervisors"]
    lab.run("node1", f"kill -KILL {wrapper}")
    until(lambda: lab.state_of("node1", shepherd) == "")
    grid.finish(job)
    lab.run("node1", "jobreaper sweep")
    assert space.listener("main").heard == ["TERM", "saved"]
