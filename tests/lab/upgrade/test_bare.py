"""An upgrade under `run` and under Torque's stand-in, and a script for the earlier release."""

import pytest

from tests.lab.cluster import POLICY, QUICK_POLICY, bystander, events
from tests.lab.test_torque_replay import Mom, captured
from tests.lab.upgrade.releases import assert_reaped, earlier_release, later_release
from tests.support import until

USERS = ("root", "ana")


@pytest.fixture(scope="module")
def lab(bare_lab):
    bare_lab.write("node1", POLICY, QUICK_POLICY)
    with bystander(bare_lab, "ana@node1"), bystander(bare_lab, "node1"):
        yield bare_lab


def start_runs(lab, space):
    """One for each user. Each leaves a process and shared memory behind, and exits with 3."""
    runs = {}
    for user in USERS:
        script = f"listener {space}/{user} --detach --save 0; ipcmk -M 4096"
        path = space.script(f"{user}-job", f"{script}; {space.pause(f'{user}-go')}; exit 3")
        command = f"echo $$ >{space}/{user}-run; exec jobreaper run -- {path}"
        runs[user] = lab.start(f"{user}@node1", command)
        space.reach(f"{user}-go")
    return runs


def finish_runs(lab, space, runs):
    for user, run in runs.items():
        space.proceed(f"{user}-go")
        assert (run.wait(60), run.stderr.read()) == (3, "")
        job = f"run-{space.outside(f'{user}-run').read_text().strip()}"
        assert_reaped(lab, f"{user}@node1", job, space.listener(user))
        (record,) = lab.records(f"{user}@node1", job)
        assert (record["state"], record["exit_status"]) == ("ended", 3)
        assert events(record, "testimony")
        assert events(record, "shared")
        report = f"grep 'left processes behind' .jobreaper/job-{job}.*"
        until(lambda user=user, report=report: lab.call(f"{user}@node1", report).stdout)


def test_a_run_of_the_earlier_release_ends_its_job(lab, space):
    with earlier_release(lab, "node1"):
        runs = start_runs(lab, space)
    finish_runs(lab, space, runs)


def test_a_run_of_this_release_outlasts_the_next_upgrade(lab, space):
    runs = start_runs(lab, space)
    with later_release(lab, "node1"):
        finish_runs(lab, space, runs)


def test_a_torque_job_ends_by_the_hooks_that_the_earlier_release_wrote(lab, space):
    with earlier_release(lab, "node1"):
        mom = Mom(lab, "node1")
        command = f"listener {space}/before --detach --save 0; exit 7"
        assert mom.job(captured("two-node", "prologue"), command) == 7
    assert mom.run("1.node1", f"listener {space}/after --detach --save 0") == 0
    lab.run("node1", "jobreaper install torque")  # the MOM still calls the starter's earlier path
    starters = lab.run("node1", "grep job_starter /var/spool/torque/mom_priv/config")
    assert starters == "$job_starter /usr/libexec/jobreaper/installed/job_starter"
    assert mom.run("1.node1", f"listener {space}/moved --detach --save 0") == 0
    assert mom.order(hook=captured("two-node", "epilogue"), forked=True) == 0
    for name in ("before", "after", "moved"):
        assert_reaped(lab, "node1", "1.node1", space.listener(name))


def test_a_sites_script_starts_and_ends_a_job(lab, space):
    script = f"""
import os, subprocess
from jobreaper import config, lifecycle
from jobreaper.kernel import proc
from jobreaper.model import Job
from jobreaper.policy import Policy
from jobreaper.spool import live

command = ["sh", "-c", "read go; listener {space}/left --detach --save 0"]
top = subprocess.Popen(command, stdin=subprocess.PIPE, user="ana")
first, me = proc.identify(top.pid), proc.identify(os.getpid())
job = Job("run", "own", 2001, proc.boot_id(), first.start, lifecycle.new_attempt(), anchor=first)
job = job._replace(label="own", owner="ana", node=proc.node_name(), supervisors=(me,))
watch = lifecycle.watch_for(lifecycle.enclose(job, top.pid), Policy())
assert lifecycle.start(watch, Policy(), []).job.cgroup
top.communicate(b"go")
watch = live.load(job.key)
print(lifecycle.end([watch], config.load(), lifecycle.Ending(exit_status=0)).counts(job)["ended"])
"""
    assert lab.run("node1", "python -I -", script) == "1"
    assert_reaped(lab, "node1", "own", space.listener("left"))
