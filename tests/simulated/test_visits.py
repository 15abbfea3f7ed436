"""An end on another's word: that of the job's first node, or of a person who runs `reap`."""

import pytest

from jobreaper.errors import Failure
from tests.simulated import commands
from tests.simulated.commands import hear_of_end, reap
from tests.simulated.jobs import sge_job, slurm_job, slurm_job_elsewhere, torque_job
from tests.simulated.logins import Login
from tests.simulated.node import ANA, BEN


def test_a_visit_that_finds_nothing_leaves_no_record(node):
    assert hear_of_end(slurm_job_elsewhere(node)) == {}
    assert commands.records(node, "7") == []


@pytest.mark.parametrize("observer", ["first node", "wiring", "policy"])
def test_a_visit_only_observes_if_either_node_says_so(node, observer):
    commands.install("slurm", others="observe" if observer == "wiring" else "enforce")
    node.set_policy(mode="observe" if observer == "policy" else "enforce")
    job = slurm_job_elsewhere(node)
    Login(node, job).leave()
    assert hear_of_end(job, observe=observer == "first node") == {"observed": 1}
    assert node.signalled() == set()


def test_a_broken_policy_is_logged_by_the_visit(node):
    hear_of_end(slurm_job_elsewhere(node), policy_fault="line 3")
    assert commands.logged(node) == ["policy_broken"]


def test_a_visit_reaps_what_ended_tasks_left_and_leaves_a_running_part_to_its_hook(node):
    job = sge_job(node)
    task = sge_job(node, part_of=job)
    daemon = task.leave("orted")
    task.end_part()
    assert hear_of_end(job) == {"ended": 1}
    assert node.signalled() == {daemon} and len(commands.records(node, "7")) == 1


def test_a_visit_ends_a_torque_sister_that_never_heard_of_the_end(node):
    commands.install("torque")
    job = torque_job(node, nodes=("node2", "node1"))
    hear_of_end(job)
    assert node.signalled() == {job.script} and job.summary["state"] == "ended"


def test_a_sister_whose_job_file_cannot_be_read_is_left_alone(node):
    commands.install("torque")
    job = torque_job(node, nodes=("node2", "node1"))
    node.can_fork = False
    assert hear_of_end(job) == {} and node.signalled() == set()


def test_a_person_can_reap_what_observe_mode_has_left(node):
    node.set_policy(mode="observe")
    job = sge_job(node)
    stray = job.leave()
    job.end()
    assert [each["pid"] for each in reap(job, dry_run=True)["leftovers"]] == [stray.pid]
    assert node.signalled() == set()
    assert reap(job)["fates"]["ended"] == 1
    assert node.signalled() == {stray} and job.fates() == {"stray": "ended"}


def test_reap_names_what_it_cannot_tie_and_ends_it_only_by_pid(node):
    job = sge_job(node)
    untied = node.start("container", uid=ANA.uid)
    job.end()
    assert untied.pid in [each["pid"] for each in reap(job)["untied"]]
    assert node.signalled() == set()
    reap(job, pids=[untied])
    assert node.signalled() == {untied} and job.leftover(untied)["evidence"][0] == "named"


def test_a_pid_passes_the_vetoes(node):
    job = sge_job(node)
    unit = f"/user.slice/user@{ANA.uid}.service/app.slice/sync.service"
    service = node.start("sync", uid=ANA.uid, cgroup=unit, environment=job.environment)
    job.end()
    assert reap(job)["fates"]["spared"] == 1 and node.signalled() == set()
    reap(job, pids=[service])
    assert node.signalled() == {service}


def test_one_pid_that_is_not_listed_stops_the_whole_reap(node):
    job = sge_job(node)
    job.leave()
    bens = node.add_bystander(BEN)
    job.vanish()
    with pytest.raises(Failure, match="nothing was done"):
        reap(job, pids=[bens])
    assert node.signalled() == set()


def test_a_running_job_is_reaped_only_by_force_and_keeps_its_supervisors(node):
    job = sge_job(node)
    with pytest.raises(Failure, match="still runs here"):
        reap(job)
    assert node.signalled() == set()
    reap(job, force=True)
    assert node.signalled() == {job.script}


def test_only_the_owner_and_root_may_reap(node):
    job = slurm_job(node, hooked=False)
    stray = job.leave()
    job.vanish()
    node.caller.uid = BEN.uid
    with pytest.raises(Failure, match="only she and root"):
        reap(job)
    node.caller.uid = ANA.uid
    reap(job)
    assert node.signalled() == {stray}


def test_with_only_the_records_word_for_the_end_a_rerun_is_spared(node):
    job = slurm_job(node, hooked=False)
    stray = job.leave()
    job.vanish()
    ended = node.clock.wall
    node.clock.advance(60)
    node.start("rerun", uid=ANA.uid, environment=job.environment)
    reap(job, ended=ended)
    assert node.signalled() == {stray}
