"""An array of 500 empty jobs on the lab's Grid Engine, with jobreaper wired and not."""

import statistics
import sys

from tests.conftest import running_lab
from tests.lab.cluster import POLICY
from tests.lab.sge.grid import Grid
from tests.support import REPOSITORY

TASKS = 500
ROUNDS = 3
LIMIT = 1.1


def time_array(lab):
    submit = f"qsub -sync y -q all.q@node1 -t 1-{TASKS} -b y -j y -o /dev/null /bin/true >/dev/null"
    process = lab.start("ana@login", f"TIMEFORMAT=%R; time {submit}")
    seconds = process.communicate()[1]
    assert process.returncode == 0, seconds
    return float(seconds)


def main():
    with running_lab("sge") as lab:
        grid = Grid(lab)
        lab.write("node1", POLICY, (REPOSITORY / "conf/jobreaper.yaml").read_text())

        def time_after(command):
            lab.run("node1", f"jobreaper {command} sge")
            grid.await_wrapper("node1", wired=command == "install")
            return time_array(lab)

        rounds = [(time_after("uninstall"), time_after("install")) for _ in range(ROUNDS)]
        recorded = len(lab.json("node1", "jobreaper list --all"))
    assert recorded >= TASKS * ROUNDS
    stock, wired = map(statistics.median, zip(*rounds))
    print(f"{TASKS} empty tasks, 16 at a time: {wired:.1f} s wired, {stock:.1f} s not")
    print(f"ratio {wired / stock:.2f}, limit {LIMIT:g}")
    return int(wired / stock > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
