"""Real Torque with 68 jobs and 1,300 processes on node2, with jobreaper wired and not.

A job's start is timed from `qrun` to its script. Only a sister's hooks block the main MOM, for as
long as they live; that figure has the start of the Python that takes it on top.
"""

import os
import statistics
import sys

from tests.conftest import running_lab
from tests.lab.cluster import POLICY, events
from tests.lab.torque.batch import MOM_PRIV, NODES, Batch
from tests.support import REPOSITORY, until

JOBS, PROCESSES_EACH, ROUNDS = 68, 19, 9
# Run as the site's own hook, which follows ours in the same process: how long that has lived.
TIMER = """#!/usr/bin/python3 -IS
import os, sys, time
now = time.clock_gettime(time.CLOCK_BOOTTIME)
born = int(open("/proc/self/stat").read().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
print(now - born, file=open("{}/" + os.path.basename(sys.argv[0]), "a"))
"""


def fill(lab, batch, space):
    sleepers = f"for i in $(seq {PROCESSES_EACH - 2}); do sleep 3000 & done"
    script = f"{sleepers}; touch {space}/$PBS_JOBID; wait"
    jobs = [batch.submit(space, script, nodes="node2") for _ in range(JOBS)]
    until(lambda: all(space.outside(job).exists() for job in jobs), 600)


def time_start(lab, batch, nodes):
    space = lab.workspace()
    job = batch.submit(space, f"date +%s.%N >{space}/began", nodes=nodes)
    asked = float(lab.run("node1", f"date +%s.%N; qrun {job}"))
    batch.finish(job)
    if lab.call("node2", "test -e /var/lib/jobreaper/torque.json").returncode == 0:
        assert not events(lab.closed_record("node2", job), "fault")
    return float(space.outside("began").read_text()) - asked


def measure(lab, batch):
    fill(lab, batch, lab.workspace())
    lab.run("node1", "qmgr -c 'set server scheduling = false'")
    scheduler = lab.run("node1", "ps -C pbs_sched -o pid=")  # it may be in a cycle yet
    lab.run("node1", f"kill -KILL {scheduler}")
    count = lab.run("node2", "ps -U ana -o pid= | wc -l")
    starts = [time_start(lab, batch, "node2") for _ in range(ROUNDS)]
    return count, statistics.median(starts)


def time_sisters_hooks(lab, batch):
    space, names = lab.workspace(), ("prologue.parallel", "epilogue.parallel")
    for name in names:
        lab.write("node2", f"{MOM_PRIV}/jobreaper-site/{name}", TIMER.format(space), "755")
    for _ in range(ROUNDS):
        time_start(lab, batch, "node1+node2")
    for name in names:
        yield name, statistics.median(map(float, space.outside(name).read_text().split()))


def main():
    if not os.environ.get("TORQUE_PREFIX"):
        return print("Torque was not measured: set TORQUE_PREFIX to where it is installed.")
    figures = []
    for is_wired in (False, True):
        with running_lab("torque") as lab:
            batch = Batch(lab)
            lab.run("node1", "qmgr -c 'set node node2 np = 80'")
            for node in NODES if is_wired else ():
                lab.write(node, POLICY, (REPOSITORY / "conf/jobreaper.yaml").read_text())
                lab.run(node, "jobreaper install torque")
            count, start = measure(lab, batch)
            print(
                f"wired: {is_wired}; beside {count} processes a job starts in {start * 1000:.0f} ms"
            )
            figures.append(start)
            for name, seconds in time_sisters_hooks(lab, batch) if is_wired else ():
                print(f"{name} blocks the MOM for {seconds * 1000:.0f} ms")
    return print(f"ratio of the starts {figures[1] / figures[0]:.2f}")


if __name__ == "__main__":
    sys.exit(main())
