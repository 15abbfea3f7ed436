"""`collect` with nothing new on 32 lab hosts, beside `clush` running an empty Python on them.

First each host has one record, then one of them has 100,000. CPU time is that of the whole lab.
"""

import os
import sys
import time

from bench.timing import empty_python, in_turns
from tests.conftest import running_lab
from tests.lab.test_collect import add_records, archived

NODES = 32
OLD_RECORDS = int(os.environ.get("BENCH_RECORDS", "100000"))
ROUNDS = 5
LIMIT = 1.5
MOST_MEGABYTES = 100

NODE_SET = f"node[1-{NODES}]"
COLLECT = f"jobreaper collect -w '{NODE_SET}'"
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def catch_up(lab, count):
    began = time.monotonic()
    output, errors = lab.start("login", f"python -c '{PEAK}' {COLLECT}").communicate()
    assert sum(archived(lab).values()) == count, errors
    megabytes = int(output.split()[-1]) / 1024
    print(f"{output.splitlines()[0]} {time.monotonic() - began:.1f} s, {megabytes:.0f} MB")
    return megabytes < MOST_MEGABYTES


def compare(lab, title):
    clush, ours = in_turns(lab, "login", ROUNDS, empty_python(lab, NODE_SET), COLLECT)
    print(f"{title}: {ours.wall:.2f} s, CPU {ours.cpu:.2f} s", end="; ")
    print(f"clush: {clush.wall:.2f} s, CPU {clush.cpu:.2f} s")
    ratio = ours.wall / clush.wall
    print(f"ratio {ratio:.2f}, of CPU {ours.cpu / clush.cpu:.2f}, limit {LIMIT:g}")
    return ratio <= LIMIT


def main():
    with running_lab("bare", LAB_NODES=str(NODES)) as lab:
        for number in range(1, NODES + 1):
            lab.run(f"node{number}", "jobreaper run true")
        met = [catch_up(lab, NODES), compare(lab, f"nothing new on {NODES} hosts")]
        add_records(lab, "node1", OLD_RECORDS)
        met.append(catch_up(lab, NODES + OLD_RECORDS))
        met.append(compare(lab, f"the same, with {OLD_RECORDS:,} old records on one"))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
