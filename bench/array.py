"""An array of empty tasks on each scheduler, with jobreaper wired and not: `[SCHEDULER]...`.

The clock runs from the submission until the scheduler lists no task as unfinished. CPU time is
that of the whole lab, which shares the machine's cores between the server and the node.
"""

import os
import sys
from typing import NamedTuple

from bench.timing import medians, timed
from tests.conftest import running_lab
from tests.lab.cluster import POLICY
from tests.lab.openpbs.batch import Batch
from tests.lab.sge.grid import Grid
from tests.support import REPOSITORY

TASKS = int(os.environ.get("BENCH_TASKS", "500"))
ROUNDS = 3
LIMIT = 1.05
BEYOND_CHANCE = 1.5  # past this ratio, more rounds would not change the outcome


class Array(NamedTuple):
    submit: str
    unfinished: str  # a command that prints nothing once all tasks are over
    needs: str = ""  # the variable that says where the scheduler is installed


ARRAYS = {
    "sge": Array(
        f"qsub -sync y -q all.q@node1 -t 1-{TASKS} -b y -j y -o /dev/null /bin/true", "qstat"
    ),
    "slurm": Array(f"sbatch -w node1 -a 1-{TASKS} -o /dev/null --wrap true", "squeue -h"),
    "torque": Array(
        f"echo true | qsub -l nodes=node1 -t 1-{TASKS} -j oe -o /dev/null",
        "qselect -s EHQRTW",
        "TORQUE_PREFIX",
    ),
    "openpbs": Array(
        f"echo true | qsub -f -l select=1:host=node1 -J 1-{TASKS} -j oe -o /dev/null",
        "qselect",
        "OPENPBS_PREFIX",
    ),
}


def set_wiring(lab, scheduler, *, wired):
    if scheduler == "openpbs":
        Batch(lab).install() if wired else Batch(lab).uninstall()
        return
    lab.run("node1", f"jobreaper {'install' if wired else 'uninstall'} {scheduler}")
    if scheduler == "sge":
        Grid(lab).await_wrapper("node1", wired=wired)


def time_array(lab, scheduler, *, wired):
    set_wiring(lab, scheduler, wired=wired)
    submit, unfinished, _ = ARRAYS[scheduler]
    return timed(lab, "ana@login", f'{submit} && while [ "$({unfinished})" ]; do sleep 0.2; done')


def compare(scheduler):
    """Whether the limit was met."""
    with running_lab(scheduler) as lab:
        lab.write("node1", POLICY, (REPOSITORY / "conf/jobreaper.yaml").read_text())
        rounds = []
        for _ in range(ROUNDS):
            rounds.append([time_array(lab, scheduler, wired=each) for each in (False, True)])
            stock, wired = map(medians, zip(*rounds))
            if wired.wall / stock.wall > BEYOND_CHANCE:
                break
        recorded = len(lab.json("node1", "jobreaper list --all"))
    assert recorded >= TASKS * len(rounds), recorded
    print(f"{scheduler}, {TASKS} empty tasks, 16 at a time, wired and not:", end=" ")
    print(f"{wired.wall:.1f} and {stock.wall:.1f} s", end="; ")
    print(f"CPU for a task {wired.cpu / TASKS * 1000:.0f} and {stock.cpu / TASKS * 1000:.0f} ms")
    print(f"ratio {wired.wall / stock.wall:.2f}, limit {LIMIT:g}", flush=True)
    return wired.wall / stock.wall <= LIMIT


def main():
    met = []
    for scheduler in sys.argv[1:] or ARRAYS:
        needs = ARRAYS[scheduler].needs
        if needs and not os.environ.get(needs):
            print(f"{scheduler} was not measured: set {needs} to where it is installed.")
        else:
            met.append(compare(scheduler))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
