"""The table of ends: at every `loglevel`, `why` gives the true cause or `unknown`."""

from contextlib import ExitStack

import pytest

from tests.lab import accounting, ends
from tests.lab.sge.grid import IS_OCS
from tests.support import until

# Warnings are logged even at log_err, so log_warning lies between two columns that are tested.
LEVELS = ("log_info", "log_err", "no log")
TABLE = {
    "exit": ("exit", "yyy"),
    "crash": ("signal", "yyy"),
    "qdel": ("deleted", "yy-"),
    "qdel of one task": ("deleted", "yy-"),
    "qdel -f": ("deleted", "yy-"),
    "qdel, past its grace": ("deleted", "yy-"),
    "qdel, dies of -notify": ("deleted", "yy-"),
    "qdel, traps -notify": ("deleted", "yy-"),
    "h_rt": ("time-limit", "yy-"),
    "h_rt, traps TERM": ("time-limit", "yy-"),
    "dies of s_rt": ("time-limit", "yyy"),
    "traps s_rt": ("exit", "yyy"),
    "h_vmem": ("memory-limit", "yy-"),
    "h_vmem on another node": ("memory-limit", "---"),
    "oom": ("oom", "---"),  # the kernel's log has pids from outside the lab
    "oom on another node": ("oom", "---"),
    "preempted": ("preempted", "yyy"),
    "qmod -rj": ("requeued", "yy-"),
    "exit 99": ("requeued", "yyy"),
    "prolog": ("hook-failed", "yyy"),
    "epilog": ("hook-failed", "yyy"),
}
if IS_OCS:  # it lets a task pass that limit
    del TABLE["h_vmem on another node"]
SPOOL = "/var/spool/gridengine"
ACCOUNTING = "/var/lib/gridengine/default/common/accounting" + ".jsonl" * IS_OCS
# Held, a job that is requeued does not run again.
HOLD = "qhold $JOB_ID"
CHECKPOINT = """ckpt_name move
interface userdefined
ckpt_command none
migr_command none
restart_command none
clean_command none
ckpt_dir /tmp
signal none
when x
"""


@pytest.fixture(scope="module")
def queues(lab, grid):
    for name in ("prolog.q", "epilog.q", "low.q", "high.q"):
        grid.add_queue(name)
    lab.run("node1", "jobreaper install sge --queue prolog.q --queue epilog.q --queue low.q")
    lab.run("node1", "cat >/tmp/move && qconf -Ackpt /tmp/move", CHECKPOINT)
    for setting in (
        "prolog /bin/false prolog.q",
        "epilog /bin/false epilog.q",
        "ckpt_list move low.q",
        "subordinate_list low.q=1 high.q",
        "slots 32 all.q",
    ):
        grid.qconf(f"-mattr queue {setting}")


def set_level(lab, grid, space, level):
    """Returns once node1's execd has it. The level is in no file, so an epilog is set with it."""
    marker = space.script("marker", "true")
    edit = f"s|^loglevel .*|loglevel {level}|; s|^(epilog) .*|\\1 {marker}|"
    lab.run("node1", f"qconf -sconf | sed -E '{edit}' >/tmp/global && qconf -Mconf /tmp/global")
    # A batch job, as Open Cluster Scheduler may fail the epilog of a `qrsh` and disable the queue.
    look = space.script("look", f"cp $SGE_JOB_SPOOL_DIR/config {space}/config")
    submit = f"qsub -sync y -q stock.q@node1 -j y -o /dev/null {look} && cat {space}/config"
    until(lambda: marker in lab.run("ana@login", submit))


def hidden(lab, path):
    return lab.changed("node1", f"mount --bind /dev/null {path}", f"umount -l {path}")


def submit_all(lab, grid, space, oom):
    def waits(name, prefix=""):
        return f"{prefix}\ntouch {space}/{name}; sleep 999 & wait"

    def submit(script, options="", queue="all.q"):
        return grid.submit(space, script, options, queue=f"{queue}@node1")

    def on_node2(name, script, **more):
        task = f"qrsh -inherit node2 exec {space.script(name, script)}; sleep 999"
        return grid.submit_parallel(space, task, "tight", **more)

    # Labs share the kernel's log, where a kill of ana's would cast doubt on her jobs in others.
    as_ben = {"user": "ben", "options": "-o /dev/null"}

    elsewhere = {
        end: on_node2("hogs", ends.HOGS, options="-l h_vmem=150M")
        for end in TABLE.keys() & {"h_vmem on another node"}
    }
    # The limits leave a busy machine time to start the script.
    return {
        "exit": submit("exit 3"),
        "crash": submit("kill -SEGV $$"),
        "qdel": submit(waits("plain")),
        "qdel of one task": submit(waits("task"), "-t 2-2") + ".2",
        "qdel -f": submit(waits("forced")),
        "qdel, past its grace": submit(waits("deaf", "trap '' TERM")),
        "qdel, dies of -notify": submit(waits("notified"), "-notify"),
        "qdel, traps -notify": submit(waits("trapping", "trap 'exit 0' USR2"), "-notify"),
        "h_rt": submit(waits("h_rt"), "-l h_rt=15"),
        "h_rt, traps TERM": submit(waits("h_rt", "trap 'exit 0' TERM"), "-l h_rt=15"),
        "dies of s_rt": submit(waits("s_rt"), "-l s_rt=15"),
        "traps s_rt": submit(waits("s_rt", "trap 'exit 0' USR1"), "-l s_rt=15"),
        "h_vmem": submit(ends.HOGS, "-l h_vmem=150M"),
        **elsewhere,
        "oom": grid.submit(space, oom["node1"], **as_ben),
        "oom on another node": on_node2("hog", oom["node2"], **as_ben),
        "preempted": submit(waits("low", HOLD), "-ckpt move", "low.q"),
        "qmod -rj": submit(waits("rerun", HOLD), "-r y"),
        "exit 99": submit(f"{HOLD}; exit 99"),
        "prolog": submit("true", queue="prolog.q"),
        "epilog": submit("true", queue="epilog.q"),
    }


def end_all(lab, grid, space, jobs):
    for name in ("plain", "task", "forced", "deaf", "notified", "trapping", "low", "rerun"):
        space.reach(name)
    by_ana = [job for end, job in jobs.items() if end.startswith("qdel") and end != "qdel -f"]
    lab.run("ana@login", f"qdel {' '.join(by_ana)}")
    lab.run("node1", f"qdel -f {jobs['qdel -f']} && qmod -rj {jobs['qmod -rj']}")
    grid.submit(space, "true", queue="high.q@node1")
    ends.await_records(lab, jobs)
    until(lambda: lab.run("node1", "qstat -u '*' -s rs") == "")


def check_the_accounting_alone(lab, jobs):
    until(lambda: lab.call("node1", f"qacct -j {jobs['qdel']}").returncode == 0)
    until(lambda: lab.call("node1", f"qacct -j {jobs['h_rt']}").returncode == 0)
    found = ends.answers(lab, jobs)
    assert (found["qdel"]["cause"], found["h_rt"]["cause"]) == ("deleted", "time-limit")
    assert [
        end for end, why in found.items() if why["cause"] not in (TABLE[end][0], "unknown")
    ] == []


@pytest.mark.parametrize("level", LEVELS)
def test_each_end(lab, grid, space, queues, level):
    set_level(lab, grid, space, "log_info" if level == "no log" else level)
    with ExitStack() as stack:
        stack.callback(lab.call, "node1", "qdel -u ana,ben; qmod -cq '*'")
        for module in ("spool/entries.py", "spool/answers.py"):
            stack.enter_context(lab.patient("node1", module))
        if level == "no log":
            for path in (f"{SPOOL}/execd/node1/messages", f"{SPOOL}/qmaster/messages"):
                stack.enter_context(hidden(lab, path))
        oom = {n: stack.enter_context(ends.little_memory(lab, n)) for n in ("node1", "node2")}
        jobs = submit_all(lab, grid, space, oom)
        end_all(lab, grid, space, jobs)
        if level == "no log":
            check_the_accounting_alone(lab, jobs)
            stack.enter_context(hidden(lab, ACCOUNTING))
        elif level == "log_info":
            truths = {end: cause for end, (cause, _) in TABLE.items()}
            told = accounting.told_causes(accounting.answers(lab, jobs, "node1"), truths)
            assert told >= {"exit", "crash", "qdel", "qdel of one task", "h_rt"}
        found = ends.answers(lab, jobs)
        # To the execd these are all alike, so a node with only its log must not say `deleted`.
        with hidden(lab, f"{SPOOL}/qmaster/messages"), hidden(lab, ACCOUNTING):
            alike = {end: jobs[end] for end in ("qdel", "qmod -rj", "oom on another node")}
            assert {why["cause"] for why in ends.answers(lab, alike).values()} == {"unknown"}
    ends.check(found, TABLE, LEVELS.index(level))
    has_log = level != "no log"
    names_who = level == "log_info" or (IS_OCS and has_log)  # its accounting has `deleted_by`
    assert found["qdel"]["cancelled_by"] == ("ana" if names_who else None)
    assert found["qdel -f"]["cancelled_by"] == ("root" if has_log else None)
    assert "prolog failed with status 1" in found["prolog"]["sentence"]
    assert "USR1" in found["dies of s_rt"]["sentence"]
    assert "time-limit" not in ends.ruled_out(found["traps s_rt"])
    assert {"deleted", "time-limit"} <= ends.ruled_out(found["crash"])
    assert ("parallel tasks" in found["oom on another node"]["sentence"]) == has_log


def test_the_kernel_enforces_a_cpu_limit_before_the_execd_does(lab, grid, space):
    jobs = {
        limit: grid.submit(space, "while :; do :; done", f"-l {limit}=1")
        for limit in ("s_cpu", "h_cpu")
    }
    ends.await_records(lab, jobs)
    assert {why["cause"] for why in ends.answers(lab, jobs).values()} == {"time-limit"}


def test_the_accounting_answers_on_the_login_host_for_a_queue_that_is_not_wired(lab, grid, space):
    def submit(script, options="", queue="stock.q@node1"):
        return grid.submit(space, script, options, queue)

    both = ("-pe tight 2 -masterq stock.q@node2", "stock.q@node1,stock.q@node2")
    jobs = {
        "137": submit("exit 137"),
        "killed": submit("kill -KILL $$"),
        "task": submit("exit 4", "-t 2") + ".2",
        "parallel": submit("qrsh -inherit node1 true; exit 5", *both),
        "qdel": submit(space.pause()),
    }
    space.reach("go")
    for end in ("137", "killed", "task", "parallel"):
        grid.finish(jobs[end].partition(".")[0], attempts=None)
    grid.delete(jobs["qdel"])
    grid.finish(jobs["qdel"])
    held = submit("true", "-h -t 1-9:2")
    found = accounting.answers(lab, {**jobs, "none": "99999", "held": f"{held}.3"})
    grid.delete(held)
    assert found["held"]["state"] == "waiting"
    cause, status = ("unknown", None) if IS_OCS else ("exit", 5)  # it accounts 0 for this one
    assert [found[end]["cause"] for end in jobs if end != "qdel"] == ["unknown"] * 2 + [
        "exit",
        cause,
    ]
    assert (found["parallel"]["nodes"], found["none"]) == (["node2", "node1"], None)
    assert found[accounting.LATEST_FAILURE] == found["qdel"]
    assert (found["qdel"]["user"], found["qdel"]["exit_status"]) == ("ana", 137)
    command = f"jobreaper why {jobs['parallel']}"
    hers, his = lab.json("ana@login", command), lab.call("ben@login", command)
    assert (hers["source"], hers["exit_status"]) == ("scheduler", status)
    assert (his.returncode, his.stdout) == (1, "")
