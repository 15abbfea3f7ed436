"""The table of ends in docs/why.md: each end at each level of slurmd's log, on real daemons.

A lab for each site runs all its jobs side by side, and the labs run side by side too, so that
the minute of a time limit is waited for once. The kernel's OOM kills are in tests/guest.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from tests.lab import accounting
from tests.lab.slurm.partition import (
    CONF,
    NODES,
    Partition,
    running_slurm,
    running_slurm_24,
    with_long_deadlines,
)
from tests.support import until

LEVELS = {
    "none": "/^SlurmdLogFile/d",
    "error": "$a SlurmdDebug=error",
    "info": "",
    "verbose": "$a SlurmdDebug=verbose",
}
SETTINGS = """
Prolog=/etc/slurm/site-prolog
Epilog=/etc/slurm/site-epilog
TaskProlog=/etc/slurm/site-task-prolog
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=250
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=task=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=low Nodes=node2 PriorityTier=0
PartitionName=high Nodes=node2 PriorityTier=9
"""
SITE_HOOK = '#!/bin/sh\n[ "{}" != {} ] || exit 7\n'
WAIT = "touch $READY.ready; while :; do sleep 300 & wait; done"
TIMED = "-t 9"  # see _set_time_limits
LIMIT = TIMED + " --signal={}@12"
IN_STEP = "srun sh -c 'touch $0.ready; exec sleep 300' $READY"
GREEDY = "python3 -c 'import time; held = b\"x\" * (60 << 20); time.sleep(300)'"


class End(NamedTuple):
    cause: str
    status: object  # as `why` gives it while the controller answers
    script: str = WAIT
    options: str = ""
    then: str = ""  # what ana does once it runs
    words: str = ""  # in the answer, at every level
    alone: tuple = ()  # the levels at which it needs the controller; `...` if it survived a TERM
    unlogged: tuple = ()  # the causes with no log, if that is another


BY_SLURM_ALONE = "with no record"  # a key of the outcomes, beside those of ENDS
ODD_NAME = "a|b\n1|1|2001|TIMEOUT"
UNLOGGED = ("none",)
TERSE = ("none", "error")
ENDS = {
    "exit-0": End("exit", 0, "exit 0", alone=TERSE),
    "exit-3": End("exit", 3, "exit 3"),
    "crash": End("signal", 139, "kill -SEGV $$", words="crashes"),
    "killed": End("signal", 137, "kill -KILL $$", unlogged=("unknown",)),
    "scancel": End("deleted", 143, then="scancel {}", words="from ana", alone=UNLOGGED),
    "scancel-trapped": End(
        "deleted", ..., f"trap 'exit 0' TERM; {WAIT}", then="scancel {}", alone=...
    ),
    "grace-cut-short": End(
        "deleted", 137, f"trap '' TERM; {WAIT}", then="scancel {}", words="KillWait", alone=UNLOGGED
    ),
    "requeue": End("requeued", ..., then="scontrol requeuehold {}"),
    "time-limit": End("time-limit", 143, options=TIMED, alone=UNLOGGED),
    "memory": End(
        "memory-limit", ..., GREEDY, "--mem 20 --acctg-freq task=1", unlogged=("unknown",)
    ),
    "warned": End("signal", 138, options=LIMIT.format("B:USR1"), words="before its time limit"),
    "warned-by-term": End("signal", 143, options=LIMIT.format("B:TERM"), words="--signal"),
    "warned-in-step": End("exit", 138, IN_STEP, LIMIT.format("USR1"), words="--signal"),
    "warning-trapped": End(
        "exit", 0, f"trap 'exit 0' USR1; {WAIT}", LIMIT.format("B:USR1"), alone=TERSE
    ),
    "term-trapped": End(
        "exit", 0, f"trap 'exit 0' TERM; {WAIT}", LIMIT.format("B:TERM"), alone=...
    ),
    "term-ignored": End(
        "time-limit", 137, f"trap '' TERM; {WAIT}", LIMIT.format("B:TERM"), alone=...
    ),
    "task-prolog": End("hook-failed", 7),
    "preempted": End("preempted", 143, options="-w node2 -p low --exclusive", alone=UNLOGGED),
    # These two drain their node.
    "epilog": End("exit", 4, "exit 4", "-w node2 --hold --comment epilog"),
    "prolog": End(
        "hook-failed", None, options="-w node2 --hold --comment prolog", words="status 7"
    ),
}


class Outcome(NamedTuple):
    why: dict
    listed: dict
    alone: dict  # `why` where Slurm cannot be asked
    kept: dict  # the same, after a sweep


def _configure(lab, level):
    hooks = {"prolog": "$SLURM_JOB_COMMENT", "epilog": "$SLURM_JOB_COMMENT"}
    for name, variable in {**hooks, "task-prolog": "$SLURM_JOB_NAME"}.items():
        lab.write("node1", f"/etc/slurm/site-{name}", SITE_HOOK.format(variable, name), "755")
    edits = (
        f"-e 's/CPUs=16/CPUs=32 RealMemory=9000/' -e /^SelectTypeParameters/d -e '{LEVELS[level]}'"
    )
    lab.run("node1", f"sed -i {edits} {CONF} && cat >>{CONF}", SETTINGS)
    for node, name in (("node1", "slurmctld"), *((node, "slurmd") for node in NODES)):
        wait = "while kill -0 $pid; do sleep 0.1; done"
        lab.run(node, f"pid=$(cat /run/{name}.pid); kill $pid; {wait}; {name} -c >/dev/null 2>&1")
    until(lambda: len(lab.call("login", "sinfo -hN -p all -t idle").stdout.splitlines()) == 2)


def _set_time_limits(lab, jobs, submitted):
    """Only once they run, as a warning is lost on a script that has not set its trap.

    Slurm looks every 30 s, and must do so once for the warning before the limit has passed.
    """
    minutes = int(time.monotonic() - submitted + 40) // 60 + 1
    lab.run("login", f"scontrol update JobId={','.join(jobs)} TimeLimit={minutes}")


def _run_all(lab, level):
    _configure(lab, level)
    slurm, space = Partition(lab), lab.workspace()
    lab.run("login", "scontrol update NodeName=node2 AvailableFeatures=head ActiveFeatures=head")
    unwired = slurm.submit(space, "exit 5", f"-N 2 -C 'head*1' --batch head -J '{ODD_NAME}'")
    slurm.finish(unwired)
    slurm.wire()

    def submit(name):
        script, options = ENDS[name].script, ENDS[name].options
        return slurm.submit(
            space, f"READY={space}/{name}\n{script}", f"-w node1 -J {name} {options}"
        )

    submitted = time.monotonic()
    jobs = {name: submit(name) for name, end in ENDS.items() if TIMED in end.options}
    for name in jobs:
        space.reach(f"{name}.ready")
    _set_time_limits(lab, jobs.values(), submitted)
    jobs.update({name: submit(name) for name in ENDS if name not in jobs})
    for name, end in ENDS.items():
        if end.then:
            space.reach(f"{name}.ready")
            lab.run("ana@login" if "scancel" in end.then else "login", end.then.format(jobs[name]))
    space.reach("preempted.ready")
    lab.run("ana@login", "srun -p high --exclusive true")
    for name in ("epilog", "prolog"):
        lab.run("login", f"scontrol release {jobs[name]}")
        until(lambda: lab.run("login", "sinfo -hR"), 60)
        until(lambda: not lab.run("login", "squeue -h -w node2"), 60)
        lab.run("login", "scontrol update NodeName=node2 State=RESUME")
    over = 'all=$(squeue -h -t all -o %T) && ! grep -qE "RUNNING|SIGNALING|COMPLETING" <<<$all'
    lab.start("login", f"until {over}; do sleep 2; done").wait(300)
    # The accounting hears of an end some seconds after the controller.
    lab.run("login", "while sacct -anX -o State 2>&1 | grep -q RUNNING; do sleep 1; done")
    answers = {}
    for node in NODES:
        names = [
            name for name, end in ENDS.items() if ("node2" in end.options) == (node == "node2")
        ]
        online, listed, alone, kept = json.loads(
            lab.run(node, f"{lab.venv}/bin/python - {' '.join(jobs[each] for each in names)}", ASK)
        )
        listed = {row["job"]: row for row in listed}
        for name, *each in zip(names, online, alone, kept):
            answers[name] = Outcome(each[0], listed[jobs[name]], *each[1:])
    return {**answers, BY_SLURM_ALONE: _by_slurm_alone(slurm, space, {**jobs, "unwired": unwired})}


def _by_slurm_alone(slurm, space, jobs):
    lab = slurm.lab
    slurm.finish(last := slurm.submit(space, "sleep 1; exit 6"))
    found = accounting.answers(lab, {**jobs, "last": last, "none": "99999"})
    # As once it has forgotten the job.
    forgetful = "accounting.listed = lambda *_: []"
    with lab.sabotaged("login", "schedulers/slurm/past_jobs.py", forgetful):
        return {**found, "by sacct": accounting.answers(lab, {"job": jobs["unwired"]})["job"]}


# In one process, as some hundred starts of Python would take most of this file's time.
ASK = """
import contextlib, io, json, os, sys
from unittest import mock
from jobreaper.cli.main import main

def call(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*words, "--json"]) == 0
    return json.loads(output.getvalue())

def whys(**environment):
    with mock.patch.dict(os.environ, environment):
        return [call("why", job) for job in sys.argv[1:]]

online, listed, alone = whys(), call("list", "--all"), whys(SLURM_CONF="/dev/null")
call("sweep")
print(json.dumps([online, listed, alone, whys(SLURM_CONF="/dev/null")]))
"""


def run(sites):
    """The outcomes by site, which is a version and a level. Version 24 has slurmdbd."""
    with ExitStack() as stack, ThreadPoolExecutor(len(sites)) as pool:
        labs = [
            stack.enter_context(
                running_slurm_24("linuxproc", slurmdbd=True)
                if version == 24
                else running_slurm("linuxproc")
            )
            for version, _ in sites
        ]
        for lab in labs:
            stack.enter_context(with_long_deadlines(lab))
            # Labs share the kernel's log, and ana. Her OOM kill in another would cast doubt here.
            stack.enter_context(lab.sabotaged("node1", "kernel/oom.py", "kills = list"))
        return dict(zip(sites, pool.map(_run_all, labs, (level for _, level in sites))))


def _told(answer):
    return " ".join([answer["sentence"], *answer["evidence"], *answer["next_steps"]])


def _ruled_out(answer):
    return {each for line in answer["ruled_out"] for each in line.partition(":")[0].split(", ")}


def check(outcomes, name, site):
    end, (why, listed, alone, kept), (version, level) = ENDS[name], outcomes[site][name], site
    (cause,) = end.unlogged if level == "none" and end.unlogged else (end.cause,)
    assert (why["cause"], listed["cause"], kept["cause"]) == (cause,) * 3
    assert why["exit_status"] == listed["exit_status"] == kept["exit_status"]
    assert end.status in (..., why["exit_status"])
    assert (listed["name"], end.words in _told(why)) == (name, True)

    has_status = level == "verbose" or (version, level) == (24, "info")
    # Only the script's status tells a scancel from a warning by TERM.
    needs_controller = end.alone is ... or level in end.alone
    needs_controller |= end.cause == "deleted" and not has_status
    assert alone["cause"] == ("unknown" if needs_controller else cause)
    assert alone["exit_status"] in (None, why["exit_status"])
    for answer in (why, alone):
        assert end.cause not in _ruled_out(answer)
        assert "--signal" not in end.options or "time-limit" not in _ruled_out(answer)
        assert not any(word in _told(answer) for word in ("qdel", "qmaster", "qacct", "shepherd"))
    if name == "exit-3":  # only a log that was read rules a cause out
        assert ("deleted" in _ruled_out(why)) == (level not in TERSE)
        assert ("time-limit" in _ruled_out(why)) == (level == "verbose")
