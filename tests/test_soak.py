"""A short soak. `make soak` runs the long one."""

import re
import subprocess
import sys

import pytest

from soak import plan
from soak.sites import given_up_after_restart
from soak.tally import COUNTS
from tests.conftest import require
from tests.support import REPOSITORY

CANNOT_RUN = 2


@pytest.mark.slow
def test_a_short_soak_has_every_fault_and_counts_nothing():
    # Slurm, as the other daemons take a minute to get over a restart.
    command = [sys.executable, "-m", "soak", "--scheduler", "slurm", "--jobs", "18"]
    command += ["--seed", "5"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    require(done.returncode != CANNOT_RUN, done.stderr)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = done.stdout.splitlines()
    assert all(f"{title}: 0" in lines for title in COUNTS.values())
    done_or_seen = re.findall(r"(?m)^ +[1-9]\d*  (.*)", done.stdout)
    assert {*plan.FAULTS, "bystanders", "strays", "records"} <= set(done_or_seen)


def test_a_seed_stands_for_one_plan():
    first, again, other = (plan.rounds(seed, "sge", 250, plan.ENDINGS) for seed in (1, 1, 2))
    assert first == again != other
    jobs = [job for acts in first for act in acts for job in act.jobs]
    assert sum(job.ending != plan.STAYS for job in jobs) == 250
    assert all({act.fault for act in acts} == set(plan.FAULTS) for acts in first)


def test_a_requeue_is_put_down_to_a_restart_only_if_the_launch_came_before_it():
    launch = "12/27/2026 00:25:{}.761;08;PBS_Server.1;Job;{}.node1;Job Run at request of root@node1"
    bail = "12/27/2026 00:25:{}.532;01;   pbs_mom.7;Job;exec_bail;bailing on job {}.node1 code -3"
    up = "12/27/2026 00:25:25.340;02;   pbs_mom.7;Svr;pbs_mom;Is up"
    server = [launch.format(*each) for each in ((12, 20), (14, 21), (25, 22), (28, 21))]
    mom = [bail.format(12, 20), up, bail.format(25, 21), bail.format(25, 22), bail.format(28, 21)]
    found = given_up_after_restart("\n".join(server), "\n".join(mom))
    assert list(found) == [("12/27/2026 00:25:14", "21")]
