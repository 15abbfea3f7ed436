"""Many real processes, jobs and records on a lab host. Run as a program, to stay out of timings.

crowd.py jobs COUNT PROCESSES   so many processes of ana's in so many tracked jobs, until EOF
crowd.py lost COUNT PROCESSES   the same, but their supervisor goes at once
crowd.py none COUNT PROCESSES   as many in so many sessions, which no hook has seen, until EOF
crowd.py records SPOOL COUNT    copies of one record
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from jobreaper.config.policy import Policy
from jobreaper.kernel import cgroup, libc, proc
from jobreaper.lifecycle import job_start
from jobreaper.model import Job
from jobreaper.spool import append
from jobreaper.state import job_files

ANA = 2001
# A shell forks far faster than Python does.
LEAVE = "i=0; while [ $i -lt {0} ]; do {1} >/dev/null & i=$((i+1)); done; exec >&- {1}"
SLEEP = "/bin/sleep 86400"
# About as large as a job's. It names no job.
ENVIRONMENT = {f"VARIABLE_{number}": "/opt/software/bin:" * 3 for number in range(50)}


def fork_session(processes, ready):
    """Gives its leader's pid, and the function that lets it begin."""
    gate, release = os.pipe()
    if not (pid := os.fork()):
        os.read(gate, 1)
        os.dup2(ready, 1)
        os.setsid()
        os.setgid(ANA)
        os.setuid(ANA)
        os.execve("/bin/sh", ["sh", "-c", LEAVE.format(processes - 1, SLEEP)], ENVIRONMENT)

    def begin():
        os.write(release, b"\n")
        os.close(gate)
        os.close(release)

    return pid, begin


def start_job(number, processes, ready):
    pid, begin = fork_session(processes, ready)
    me, name = proc.identify(os.getpid()), f"{os.getpid()}-{number}"
    job = Job("run", name, ANA, proc.boot_id(), proc.identify(pid).start, job_start.new_attempt())
    job = job._replace(label=name, owner="ana", node=proc.node_name()).tracked_by(supervisors=(me,))
    tracked = job_start.start(
        job_start.tracked_job_for(job_start.enclose(job, pid), Policy()), Policy(), []
    )
    begin()
    return tracked


def jobs(count, processes, *, stay):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    libc.adopt_orphans()  # and leave no zombies, as init would
    started, ready = os.pipe()
    tracked_jobs = [start_job(n, (processes + n) // count, ready) for n in range(count)]
    os.close(ready)
    os.read(started, 1)
    print(tracked_jobs[0].job.key, tracked_jobs[0].job.tracking.cgroup, flush=True)
    if not stay:
        return
    sys.stdin.read()
    for tracked in tracked_jobs:
        with suppress(FileNotFoundError):  # a job that was reaped has none
            Path(f"/sys/fs/cgroup{tracked.job.tracking.cgroup}/cgroup.kill").write_text("1")
    for tracked in tracked_jobs:
        while not cgroup.remove(tracked.job.tracking.cgroup):
            os.sched_yield()
        job_files.forget(tracked)


def sessions(count, processes):
    libc.adopt_orphans()
    started, ready = os.pipe()
    leaders = []
    for number in range(count):
        pid, begin = fork_session((processes + number) // count, ready)
        leaders.append(pid)
        begin()
    os.close(ready)
    os.read(started, 1)
    print(flush=True)
    sys.stdin.read()
    for pid in leaders:
        os.killpg(pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()


def records(spool, count):
    with open(f"{os.path.dirname(__file__)}/format-1.jsonl") as file:
        text = file.read()
    os.makedirs(spool)
    with open(append.index_path(spool), "w") as index:
        for number in map(str, range(1, count + 1)):
            name = append.record_name(Job("sge", number, ANA, "", 0, "1"))
            os.makedirs(os.path.dirname(f"{spool}/{name}"))
            with open(f"{spool}/{name}", "w") as file:
                file.write(text)
            print(ANA, name, file=index)


if __name__ == "__main__":
    if sys.argv[1] == "records":
        records(sys.argv[2], int(sys.argv[3]))
    elif sys.argv[1] == "none":
        sessions(*map(int, sys.argv[2:]))
    else:
        jobs(*map(int, sys.argv[2:]), stay=sys.argv[1] == "jobs")
