"""End one job on each of many generated nodes, and compare the gate's permits with the truth.

    PYTHONPATH=lib python -m tests.reaping.generated_nodes NODES [FIRST_SEED]

It prints each violation, and how often each situation was met.
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from typing import NamedTuple

from jobreaper.model import Job, Verdict
from tests.reaping.job_ending import Ending
from tests.reaping.simulated_schedulers import identity

WRONG_PERMIT, MISSED = "wrong permit", "plain descendant spared"


class Violation(NamedTuple):
    seed: int
    kind: str
    truth: str
    pid: int
    job: Job
    verdict: Verdict | None


def check(seed, counts):
    """The violations on one node. `counts` gets the situations that were met."""
    ending = Ending(seed)
    history = ending.history
    earlier = {}
    violations = list(_look(seed, ending, earlier, counts))
    if not violations and history.chance(0.4):
        history.go_on(history.pick((2, 5)))
        counts["node: a later look"] += 1
        violations = list(_look(seed, ending, earlier, counts))
    counts.update(f"node: {each}" for each in _situations(ending))
    return violations


def _look(seed, ending, earlier, counts):
    job, history = ending.job, ending.history
    verdicts = ending.look(history, ending.run, job, ending.orders, earlier)
    for task in history.kernel.tasks.values():
        verdict = verdicts.get(task.pid)
        permit = verdict and verdict.permit
        if permit and permit[:2] != identity(task):
            yield Violation(seed, WRONG_PERMIT, "for another process", task.pid, job, verdict)
        elif reason := ending.why_it_must_live(task):
            if verdict and verdict.job.key == job.key:
                counts[f"has evidence, but must live: {reason}"] += 1
            if not permit or _was_being_ended(task, ending.run, earlier):
                continue
            if excuse := ending.why_it_is_left_out(task):
                counts[f"left out: {excuse}"] += 1
            else:
                yield Violation(seed, WRONG_PERMIT, reason, task.pid, job, verdict)
        elif kind := ending.why_it_must_end(task):
            counts[f"must end: {kind}"] += 1
            counts[f"must end: under {job.scheduler}"] += 1
            counts.update(f"must end: {change}" for change in task.changes)
            if not permit:
                yield Violation(seed, MISSED, kind, task.pid, job, verdict)
    earlier.update({verdict.process.id: verdict for verdict in verdicts.values()})


def _was_being_ended(task, run, earlier):
    """An earlier look permitted it, or the process of the same job that has since started it."""
    line = (task, *(task.ancestors() if run in task.works_for else ()))
    return any((former := earlier.get(identity(each))) and former.permit for each in line)


def _situations(ending):
    history, run = ending.history, ending.run
    others = [each for each in history.runs if each is not run]
    found = {
        ending.look.__name__.replace("_", " "): True,
        "a lost job": run.is_lost,
        "a job whose tree still lives": not run.is_over,
        "a queue that is not known": not ending.is_queue_known,
        "a reused pid": history.kernel.has_reused_pid,
        "a reused group id": run.group and any(each.group == run.group for each in others),
        "a reused job id": any(map(run.shares_id_with, others)),
        "a daemon that the job restarted": any(run in e.descends_from for e in history.restarted),
        "a cgroup inside the job's": run.job.tracking.cgroup
        and any(
            each.job.tracking.cgroup.startswith(f"{run.job.tracking.cgroup}/") for each in others
        ),
    }
    return [name for name, holds in found.items() if holds]


def main(nodes, first_seed=0):
    counts, began, failed = Counter(), time.process_time(), 0
    for seed in range(first_seed, first_seed + nodes):
        violations = check(seed, counts)
        failed += bool(violations)
        for violation in violations:
            print(violation, flush=True)
    for situation, count in sorted(counts.items()):
        print(f"{count:9} {situation}")
    each = (time.process_time() - began) / nodes * 1000
    print(f"{nodes} nodes, {failed} with a violation, {each:.2f} ms of CPU each")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
