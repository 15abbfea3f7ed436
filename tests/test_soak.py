"""A short soak. `make soak` runs the long one."""

import subprocess
import sys

import pytest

from soak import plan, tally
from soak.sites.slurm import unanswered_launches
from soak.sites.torque import given_up_after_restart
from tests.conftest import require
from tests.support import REPOSITORY

CANNOT_RUN = 2


@pytest.mark.slow
def test_a_short_soak_has_every_fault_and_counts_nothing():
    # Slurm, as the other daemons take a minute to get over a restart.
    command = [sys.executable, "-m", "soak", "--scheduler", "slurm", "--jobs", "21"]
    command += ["--seed", "5"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    require(done.returncode != CANNOT_RUN, done.stderr)
    assert done.returncode == 0, done.stdout + done.stderr
    numbers = tally.parse(done.stdout).numbers
    assert numbers["counts"] == dict.fromkeys(tally.COUNTS.values(), 0)
    assert {*plan.FAULTS, plan.UPGRADE} <= set(+numbers["faults"])
    assert {*plan.EXTRAS, plan.RESTARTS, plan.OUTLIVES_WIRING} <= set(numbers["extras"])
    assert {plan.ENFORCED, plan.OBSERVED, plan.UNWIRED} <= set(numbers["queues"])
    examined = {"bystanders", "strays", "records", "causes", "records in the archive"}
    assert examined <= set(+numbers["examined"])


def test_a_seed_stands_for_one_plan():
    first, again, other = (plan.whole(seed, "sge", 450, plan.ENDINGS) for seed in (1, 1, 2))
    assert first == again != other
    upgrade, rounds = first
    jobs = [job for acts in ([upgrade], *rounds) for act in acts for job in act.jobs]
    drawn = (job for job in jobs if job.ending != plan.STAYS and job.extra in ("", *plan.EXTRAS))
    assert len(list(drawn)) == 450
    assert [{act.fault for act in acts} for acts in rounds] == [set(plan.FAULTS)] * 3


def test_what_runs_print_adds_up():
    clean, failed, total = tally.Tally(), tally.Tally(), tally.Tally()
    clean.count("jobs", "slurm", 300)
    failed.count("jobs", "slurm", 100_000_000)
    failed.judge(tally.CAUSES, "job 7")
    failed.judge(tally.REQUEUED, "job 8", exemption="an outage")
    for run in (clean, failed, failed):
        total.add(tally.parse("\n".join(["slurm: 12 jobs", *run.lines()])))
    assert total.numbers["jobs"] == {"slurm": 200_000_300}
    assert total.numbers["exempt"] == {"requeued: an outage": 2}
    assert +total.numbers["counts"] == {"false causes": 2}
    assert total.findings == ["causes: job 7"] * 2
    assert (clean.is_clean(), total.is_clean()) == (True, False)


def test_a_requeue_is_put_down_to_a_restart_only_if_the_launch_came_before_it():
    launch = "12/27/2026 00:25:{}.761;08;PBS_Server.1;Job;{}.node1;Job Run at request of root@node1"
    bail = "12/27/2026 00:25:{}.532;01;   pbs_mom.7;Job;exec_bail;bailing on job {}.node1 code -3"
    up = "12/27/2026 00:25:25.340;02;   pbs_mom.7;Svr;pbs_mom;Is up"
    server = [launch.format(*each) for each in ((12, 20), (14, 21), (25, 22), (28, 21))]
    mom = [bail.format(12, 20), up, bail.format(25, 21), bail.format(25, 22), bail.format(28, 21)]
    found = given_up_after_restart("\n".join(server), "\n".join(mom))
    assert list(found) == [("12/27/2026 00:25:14", "21")]


def test_only_a_launch_that_slurm_took_back_counts_as_unanswered():
    log = """\
[2026-12-31T12:14:09.312] sched: Allocate JobId=219 NodeList=node2 #CPUs=1 Partition=unwired
[2026-12-31T12:14:10.313] sched: Allocate JobId=221 NodeList=node2 #CPUs=1 Partition=enforced
[2026-12-31T12:14:19.598] _job_complete: JobId=221 WEXITSTATUS 0
[2026-12-31T12:14:19.598] _job_complete: requeue JobId=221 per user/system request
[2026-12-31T12:15:02.553] sched: Allocate JobId=221 NodeList=node2 #CPUs=1 Partition=enforced
"""
    assert list(unanswered_launches(log)) == [("2026-12-31T12:14:10", "221")]
