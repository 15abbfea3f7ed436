"""The table of ends: whatever the starter logs, `why` gives the true cause or `unknown`."""

from contextlib import ExitStack

import pytest

from tests.lab import ends
from tests.support import until

LEVELS = {
    "as shipped": "",
    "no pids": "STARTER_DEBUG = D_FULLDEBUG",
    "no log": "STARTER_LOG = /var/log/condor/elsewhere",
    "no schedd": "",
}
TABLE = {
    "exit": ("exit", "yyyy"),
    "crash": ("signal", "y--y"),
    "condor_rm": ("deleted", "yyy-"),
    "condor_rm, traps TERM": ("deleted", "yyy-"),
    "condor_rm, past its grace": ("deleted", "yyy-"),
    "condor_hold": ("held", "yyy-"),
    "condor_vacate_job": ("preempted", "y---"),
    "time limit": ("time-limit", "yyy-"),
    "oom": ("oom", "----"),  # the kernel's log has pids from outside the lab
}


def submit_all(lab, space, oom):
    def submit(name, script, setting=""):
        description = f"""
            executable = {space.script(name, script)}
            transfer_executable = false
            requirements = Machine == "node1"
            {setting}
            queue
        """
        return lab.run("ana@node1", "condor_submit -terse", description).split()[-1]

    def waits(name, prefix="", setting=""):
        return submit(name, f"{prefix}\ntouch {space}/{name}.up; sleep 999 & wait", setting)

    return {
        "condor_rm": waits("plain"),
        "condor_rm, traps TERM": waits("trapping", "trap 'exit 0' TERM"),
        "condor_rm, past its grace": waits("deaf", "trap '' TERM", "job_max_vacate_time = 1"),
        "condor_hold": waits("held"),
        "condor_vacate_job": waits("vacated"),
        "time limit": waits("late", setting="allowed_job_duration = 3"),
        "exit": submit("exit", "exit 3"),
        "crash": submit("crash", "kill -SEGV $$"),
        "oom": submit("oom", oom),
    }


@pytest.mark.parametrize("level", LEVELS)
def test_each_end(lab, real_pool, wired, space, level):
    with ExitStack() as stack:
        stack.callback(lab.call, "ana@node1", "condor_rm ana")
        config = "/etc/condor/config.d/logging.config"
        # Or each job would have a /tmp of its own, without the cgroup that is mounted there.
        setting = f"printf '%s\\n' '{LEVELS[level]}' 'MOUNT_UNDER_SCRATCH =' >{config}"
        stack.enter_context(lab.changed("node1", setting, f"rm {config}"))
        lab.run("node1", f"echo PERIODIC_EXPR_INTERVAL = 1 >>{config} && condor_reconfig -schedd")
        jobs = submit_all(lab, space, stack.enter_context(ends.little_memory(lab, "node1")))
        for name in ("plain", "trapping", "deaf", "held", "vacated"):
            space.reach(f"{name}.up")
        # Or it would start again.
        lab.run("ana@node1", f"condor_qedit {jobs['condor_vacate_job']} Requirements false")
        for end, job in jobs.items():
            if end.startswith("condor_"):
                lab.run("ana@node1", f"{end.partition(',')[0]} {job}")
        to_run = "condor_q -allusers -af JobStatus -constraint 'JobStatus =!= 5 && LastJobStatus =!= 2 || JobStatus == 2 || JobStatus == 3 || JobStatus == 4'"  # noqa: E501
        until(lambda: not lab.run("node1", f"{to_run}; pgrep -x condor_starter || true"), 120)
        if level == "no schedd":
            mask = "mount --bind /bin/false /usr/bin/condor_q"
            stack.enter_context(lab.changed("node1", mask, "umount /usr/bin/condor_q"))
        lab.run("node1", "jobreaper sweep")
        found = ends.answers(lab, jobs)
    ends.check(found, TABLE, list(LEVELS).index(level))
    assert found["condor_rm"]["cancelled_by"] == (None if level == "no schedd" else "ana")


def test_a_job_of_another_hosts_schedd(lab, real_pool, wired):
    """One is still in that schedd's queue, and one in its history."""
    real_pool.align_schedds()
    ask = {"held": "condor_hold", "deleted": "condor_rm"}
    jobs = {cause: real_pool.start("sleep 999", schedd="login") for cause in ask}
    for cause, job in jobs.items():
        lab.run("ana@login", f"{ask[cause]} {job.label}")
        real_pool.wait(job)
    until(lambda: lab.run("login", f"condor_history {jobs['deleted'].label} -af JobStatus"))
    lab.run("node1", "jobreaper sweep")
    found = ends.answers(lab, {cause: job.label for cause, job in jobs.items()})
    assert [why["cause"] for why in found.values()] == list(jobs)
    lab.run("ana@login", "condor_rm ana")
