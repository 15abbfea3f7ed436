"""Ending a job on 32 lab hosts, beside `clush` running an empty Python on the same hosts.

The job leaves one process on each other node, over ssh; each obeys TERM. The clock runs from the
end of its script to the end of its first node's record.
"""

import statistics
import sys
import time

from bench.timing import empty_python, timed
from tests.conftest import running_lab
from tests.lab.sge.grid import Grid
from tests.support import until

NODES = 32
ROUNDS = 5
LIMIT = 3.0


def time_clush(lab):
    return timed(lab, "node1", empty_python(lab, f"node[2-{NODES}]")).wall


def time_job_end(lab, grid):
    space = lab.workspace()
    leave = "setsid sleep 600 </dev/null >/dev/null 2>&1 &"
    script = f"for n in $(seq 2 {NODES}); do ssh node$n '{leave}'; done; {space.pause()}"
    job = grid.submit_parallel(space, script, nodes=NODES)
    space.reach("go")
    wrapper = lab.records("node1", job)[0]["events"][0]["supervisors"][0][0]
    ended = lab.start("node1", f"echo; exec tail -s 0.5 --pid {wrapper} -f /dev/null")
    ended.stdout.readline()
    began = time.clock_gettime(time.CLOCK_BOOTTIME)
    space.proceed()
    ended.wait(120)  # quietly: polling would take CPU from the hosts
    events = lab.closed_record("node1", job)["events"]
    (nodes,) = (event for event in events if event["event"] == "nodes")
    assert [each["fates"]["ended"] for each in nodes["reached"]] == [1] * (NODES - 1), nodes
    grid.finish(job)
    until(lambda: len(list(lab.outside("/home/ana/.jobreaper").glob(f"job-{job}.*"))) == NODES - 1)
    return events[-1]["uptime"] - began


def main():
    with running_lab("sge", LAB_NODES=str(NODES)) as lab:
        grid = Grid(lab)
        lab.run("login", "jobreaper install sge -w node1")
        lab.install_ssh([f"node{number}" for number in range(1, NODES + 1)])
        grid.await_wrapper("node1")
        rounds = [(time_clush(lab), time_job_end(lab, grid)) for _ in range(ROUNDS)]
    clush, ours = map(statistics.median, zip(*rounds))
    print(f"end of a job on {NODES} hosts: {ours:.2f} s; clush: {clush:.2f} s")
    print(f"ratio {ours / clush:.2f}, limit {LIMIT:g}")
    return int(ours / clush > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
