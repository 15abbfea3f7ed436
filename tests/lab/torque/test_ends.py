"""The table of ends: whatever the MOM and the server log, `why` is right or says `unknown`."""

from contextlib import ExitStack

import pytest

from tests.lab import accounting, ends
from tests.lab.torque.batch import MOM_PRIV, on_sister
from tests.support import until

HOME = "/var/spool/torque"
# What is added to the MOM's config, and the folders that `why` and the hooks do not see.
LEVELS = {
    "$loglevel 7": ("$loglevel 7", ()),
    "$logevent 0, away from the server": ("$logevent 0", ("server_logs", "server_priv/accounting")),
    "no log of the MOM": ("", ("mom_logs",)),
    "no log": ("", ("mom_logs", "server_logs", "server_priv/accounting")),
}
TABLE = {
    "exit 0": ("exit", "yy--"),
    "exit": ("exit", "yy--"),
    "crash": ("signal", "----"),
    "killed from outside": ("signal", "----"),
    "qdel": ("deleted", "y-y-"),
    "qdel of two nodes": ("deleted", "y-y-"),
    "qdel, traps TERM": ("deleted", "y-y-"),
    "qdel, past its grace": ("deleted", "y-y-"),
    "qrerun": ("requeued", "yyy-"),
    "qsig": ("signal", "yyyy"),
    "qsig, traps it": ("signal", "yyyy"),  # its login shell does not
    "qsig of two nodes": ("signal", "yyyy"),
    "qsig -s TERM": ("signal", "----"),
    "qsig -s KILL": ("signal", "----"),
    "walltime": ("time-limit", "yyyy"),
    "vmem": ("memory-limit", "yyyy"),
    "oom": ("oom", "----"),  # the kernel's log has pids from outside the lab
    "oom on a sister": ("exit", "yy--"),  # the script outlives its task
    "prologue refuses": ("hook-failed", "----"),
    "prologue requeues": ("hook-failed", "yyyy"),
}
SITE_PROLOGUE = """#!/bin/sh
case $4 in refused) exit 1 ;; requeued) PATH=$PATH:/usr/local/bin qhold $1; exit 2 ;; esac
"""


def submit_all(batch, space, oom):
    def waits(name, prefix="", options="", nodes="node1"):
        script = f"{prefix}\ntouch {space}/{name}; sleep 999 & wait"
        return batch.submit(space, script, options, nodes)

    both = "node1+node2"
    return {
        "exit 0": batch.submit(space, "true"),
        "exit": batch.submit(space, "exit 3"),
        "crash": batch.submit(space, "kill -SEGV $$"),
        "killed from outside": waits("killed", f"echo $$ >{space}/pid"),
        "qdel": waits("plain"),
        "qdel of two nodes": waits("wide", nodes=both),
        "qdel, traps TERM": waits("trapping", "trap 'exit 0' TERM"),
        "qdel, past its grace": waits("deaf", "trap '' TERM"),
        "qrerun": waits("rerun", options="-r y"),
        "qsig": waits("warned"),
        "qsig, traps it": waits("heeding", "trap 'exit 0' USR1"),
        "qsig of two nodes": waits("wide-warned", nodes=both),
        "qsig -s TERM": waits("TERM"),
        "qsig -s KILL": waits("KILL"),
        "walltime": waits("late", options="-l walltime=3"),
        "vmem": batch.submit(space, ends.HOGS, "-l vmem=150mb"),
        "oom": batch.submit(space, oom["node1"]),
        "oom on a sister": batch.submit(
            space, f"{on_sister(space, oom['node2'])}; exit 1", nodes=both
        ),
        "prologue refuses": batch.submit(space, "true", "-N refused"),
        "prologue requeues": batch.submit(space, "true", "-N requeued"),
    }


def end_all(lab, batch, space, jobs):
    def those(prefix):
        return " ".join(
            job for end, job in jobs.items() if end.startswith(prefix) and " -s " not in end
        )

    for name in ["plain", "wide", "trapping", "deaf", "rerun", "warned", "heeding", "wide-warned"]:
        space.reach(name)
    for name in ("TERM", "KILL"):
        space.reach(name)
        job = jobs[f"qsig -s {name}"]
        until(lambda job=job: batch.status(job)["job_state"] == "R")
        lab.run("ana@login", f"qsig -s {name} {job}")
    until(lambda: batch.status(jobs["qrerun"])["job_state"] == "R")
    lab.run("ana@login", f"qdel {those('qdel')} && qsig -s USR1 {those('qsig')}")
    lab.run("node1", f"qhold {jobs['qrerun']} && qrerun {jobs['qrerun']}")
    space.reach("killed")
    lab.run("ana@node1", f"kill $(cat {space}/pid)")
    ends.await_records(lab, jobs)
    until(lambda: lab.run("node1", "qselect -s RE") == "")


@pytest.mark.parametrize("level", LEVELS)
def test_each_end(lab, batch, space, level):
    setting, hidden = LEVELS[level]
    lab.write("node1", f"{MOM_PRIV}/jobreaper-site/prologue", SITE_PROLOGUE, "755")
    with ExitStack() as stack:
        stack.callback(lab.call, "node1", "qdel all")
        lab.run("node1", f"sed -i '/^.log/d' {MOM_PRIV}/config")
        batch.configure("node1", setting)
        for folder in hidden:  # the daemons write on, to the files that they have open
            cover = f"mount -t tmpfs -o ro tmpfs {HOME}/{folder}"
            stack.enter_context(lab.changed("node1", cover, f"umount -l {HOME}/{folder}"))
        oom = {n: stack.enter_context(ends.little_memory(lab, n)) for n in ("node1", "node2")}
        jobs = submit_all(batch, space, oom)
        end_all(lab, batch, space, jobs)
        found = ends.answers(lab, jobs)
        truths = {end: cause for end, (cause, _) in TABLE.items()}
        assert "walltime" in accounting.told_causes(accounting.answers(lab, jobs, "node1"), truths)
    ends.check(found, TABLE, list(LEVELS).index(level))
    who = (found["qdel"]["cancelled_by"], found["qrerun"]["cancelled_by"])
    assert who == ((None, None) if "server_logs" in hidden else ("ana", "root"))
    assert "oom" not in ends.ruled_out(found["oom on a sister"])
