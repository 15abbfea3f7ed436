"""Which processes an end finds, with more or less to go by."""

from jobreaper.reaping import vetoes
from tests.simulated import commands
from tests.simulated.jobs import run_job, sge_job, slurm_job, torque_job
from tests.simulated.node import ANA, BEN, ROOT, User


def test_the_owners_other_job_is_left_alone(node):
    ending, other = sge_job(node, "7"), sge_job(node, "8")
    stray, _ = ending.leave(), other.leave()
    ending.end()
    assert node.signalled() == {stray}


def test_with_no_cgroup_the_group_id_or_the_tag_is_enough(node):
    node.has_cgroups = False
    job = sge_job(node)
    by_group, by_tag = job.leave(tag=0, environment={}), job.leave(groups=(), environment={})
    job.end()
    assert node.signalled() == {by_group, by_tag}
    assert [job.leftover(each)["evidence"][0] for each in (by_group, by_tag)] == ["group", "tag"]


def test_a_crowd_is_reaped_whole(node):
    job = sge_job(node)
    crowd = {job.leave() for _ in range(120)}
    job.end()
    assert node.signalled() == crowd
    (term,) = job.events("signal")
    assert (term["count"], len(term["pids"])) == (120, 100)


def test_a_copy_of_the_jobs_variables_is_recorded_and_spared(node):
    job = sge_job(node)
    copy = node.start("copy", uid=ANA.uid, environment=job.environment)
    job.end()
    assert node.signalled() == set()
    assert job.leftover(copy)["reason"] == vetoes.ONLY_ENVIRONMENT


def test_variables_count_where_nothing_else_could_track_the_job(node):
    job = slurm_job(node, trust_marks=True)
    stray = job.leave(tag=0)
    job.end()
    assert node.signalled() == {stray}


def test_once_every_task_is_tagged_variables_count_no_more(node):
    job = slurm_job(node, trust_marks=True)
    job.learn_that_tasks_are_tagged()
    tagged, _ = job.leave(), job.leave(tag=0)
    job.end()
    assert node.signalled() == {tagged}


def test_a_command_of_an_older_job_that_keeps_this_ones_id_is_spared(node):
    """Case A2, where the other job's script has lost its supervisor."""
    driver = slurm_job(node, "6", hooked=False)
    node.processes.exit(*driver.supervisors)
    child = slurm_job(node, "7", trust_marks=True)
    command = driver.run("analyse", environment=child.environment)
    child.end()
    assert node.signalled() == set()
    assert child.leftover(command)["reason"] == vetoes.OTHER_JOB


def test_a_restarted_execd_and_the_jobs_it_starts_outlive_the_job_that_restarted_it(node):
    """Case A1."""
    node.set_policy(reap_system_jobs=True)
    roots = sge_job(node, "7", ROOT)
    stray = roots.leave()
    node.processes.exit(node.daemon("sge_execd"))
    roots.leave("sge_execd")
    bens = sge_job(node, "8", BEN)
    roots.end()
    assert node.signalled() == {stray}
    assert not bens.described.tracking.cgroup.startswith(roots.described.tracking.cgroup)


def test_sweep_reaps_a_job_that_its_restarted_daemon_has_put_in_an_earlier_jobs_cgroup(node):
    commands.install("slurm")
    earlier = "/jobreaper-torque_6_1"
    job = slurm_job(node, outer_cgroup=earlier)
    node.disk.folder(f"/sys/fs/cgroup{earlier}")
    node.bystanders.append(node.start("of-another-task", uid=ANA.uid, cgroup=earlier))
    strays = {job.leave(cgroup=earlier) for _ in range(3)}
    job.leave(cgroup="/jobreaper-torque_5_1")
    job.vanish()
    commands.sweep(node)
    assert node.signalled() == strays


def test_what_a_restarted_daemon_started_is_spared_also_when_that_has_gone(node):
    commands.install("torque")
    job = torque_job(node)
    stray = job.leave()
    node.clock.advance(1)
    cron = job.leave("cron", uid=ROOT.uid)
    crons = job.leave("cron-job")
    job.end()
    node.processes.exit(cron)
    commands.sweep(node)
    assert (node.signalled(), crons.lives) == ({stray}, True)


def test_with_no_cgroup_a_daemon_that_the_job_restarted_is_found_all_the_same(node):
    job = slurm_job(node)
    stray = job.leave()
    job.leave("cron", uid=ROOT.uid)
    crons = job.leave("cron-job")
    job.end()
    assert node.signalled() == {stray}
    assert job.leftover(crons)["reason"] == vetoes.RESTARTED_DAEMON


def test_a_schedulers_account_from_the_directory_is_no_person(node):
    admin = User("sgeadmin", 5000)
    node.directory_users.append(admin)
    qmaster = node.start("sge_qmaster", uid=admin.uid)
    assert commands.ps_row(node, qmaster)["verdict"] == "system"


def test_run_ends_the_orphans_that_it_has_adopted(node):
    node.has_cgroups = False
    job = run_job(node)
    orphan = job.leave(tag=0)
    job.end()
    assert node.signalled() == {orphan}


def test_a_run_inside_a_job_ends_only_its_own(node):
    outer = sge_job(node)
    outer.leave()
    node.caller = outer.run("jobreaper", uid=ROOT.uid)
    inner = run_job(node)
    stray = inner.leave()
    inner.end()
    assert node.signalled() == {stray}
    assert inner.described.tracking.cgroup.startswith(f"{outer.described.tracking.cgroup}/")
