"""Hooks observe while the policy is broken. Once it is mended, `sweep` does what they left."""

from contextlib import contextmanager

import pytest

from jobreaper.kernel.ipc import Shared
from jobreaper.model import Stage
from jobreaper.sweep import steps
from tests.simulated import commands
from tests.simulated.clock import HOUR
from tests.simulated.commands import sweep
from tests.simulated.jobs import sge_job, slurm_job, slurm_job_elsewhere, torque_job
from tests.simulated.logins import Login
from tests.simulated.test_exemptions_agree import hold_file_5


@contextmanager
def broken_policy(node):
    sound = node.policy
    node.set_policy(mode="observe", is_broken=True)
    yield
    node.policy = sound


@pytest.mark.parametrize(
    ("scheduler", "start"), [("sge", sge_job), ("slurm", slurm_job), ("torque", torque_job)]
)
def test_sweep_reaps_what_only_a_broken_policy_had_observed(node, scheduler, start):
    commands.install(scheduler, batch="enforce")
    jobs = [start(node, "6")]
    with broken_policy(node):
        jobs += [start(node, number) for number in "789"]
        running = start(node, "10")
        strays, _ = {job.leave() for job in jobs}, running.leave()
        jobs[0].end(), jobs[1].end()
    jobs[2].end(), jobs[3].vanish()
    assert sum("would reap 1" in line for line in sweep(node, dry_run=True)) == 4
    assert node.signalled() == set()
    sweep(node)
    assert node.signalled() == strays
    for job in jobs:
        assert (job.fates(), job.summary["mode"]) == ({"stray": "ended"}, "enforce")
    assert sweep(node) == []


def test_what_was_observed_for_another_reason_too_gets_no_signal(node):
    commands.install("slurm", batch="enforce", trial="observe", test="enforce")
    node.set_policy(mode="observe")
    jobs = [slurm_job(node, "6")]
    node.set_policy(mode="enforce", queues=(("test", {"mode": "observe"}),))
    with broken_policy(node):
        jobs += [slurm_job(node, "7", queue="trial"), slurm_job(node, "8", queue="test")]
        for job in jobs:
            job.leave()
            job.end()
    sweep(node)
    node.set_policy(queues=())
    commands.install("slurm")
    sweep(node)
    assert node.signalled() == set() and len(commands.rogues(node)) == 3


def test_another_node_of_the_job_on_which_it_left_nothing_has_nothing_to_record(node):
    commands.install("torque", batch="enforce")
    with broken_policy(node):
        job = torque_job(node, nodes=("node2", "node1"))
        job.end()
    sweep(node)
    assert (job.events("enforced"), job.watch) == ([], None)


def test_what_was_observed_long_ago_is_left_to_reap(node):
    commands.install("sge", batch="enforce")
    strays = []
    with broken_policy(node):
        for number in "67":
            job = sge_job(node, number)
            strays.append(job.leave())
            job.end()
            node.clock.advance(4 * 24 * HOUR)
    sweep(node), sweep(node)
    assert node.signalled() == {strays[1]} and commands.rogues(node) == {strays[0]}


@pytest.mark.parametrize(
    ("meanwhile", "goes"),
    [
        ("nothing", True),
        ("its holder writes", True),
        ("its holder exits", True),
        ("its holder exits, and another writes", False),
        ("her other job ends", False),
        ("the policy comes to observe", False),
    ],
)
def test_the_mended_policy_removes_what_an_enforced_end_would(node, monkeypatch, meanwhile, goes):
    commands.install("sge", batch="enforce")
    node.set_policy(remove_ipc=True)
    with broken_policy(node):
        job = sge_job(node, "7")
        others = [sge_job(node, "8")] if "other job" in meanwhile else []
        held, untied = (
            Shared("file", f"/dev/shm/{n}", 9, node.clock.wall, inode=n) for n in (5, 6)
        )
        node.shared_memory += [untied, held]
        hold_file_5(monkeypatch, holder := job.leave())
        for each in (job, *others):
            each.end()
    node.clock.advance(HOUR)
    if "exits" in meanwhile:
        node.processes.exit(holder)
    if "writes" in meanwhile:
        node.shared_memory[1] = held = held._replace(changed=node.clock.wall)
    if "observe" in meanwhile:
        node.set_policy(mode="observe")
    sweep(node)
    assert node.shared_memory == ([untied] if goes else [untied, held])
    assert (job.watch is None) == ("observe" not in meanwhile)


def test_a_job_that_left_only_a_segment_awaits_the_mended_policy_too(node):
    commands.install("sge", batch="enforce")
    node.set_policy(remove_ipc=True)
    job = sge_job(node)
    maker = job.run("maker")
    node.shared_memory.append(Shared("shm", "3", 9, node.clock.wall, creator=maker.pid))
    node.clock.advance(HOUR)
    sweep(node)  # its snapshot is all that shows the maker
    node.processes.exit(maker)
    with broken_policy(node):
        job.end()
    assert len(node.shared_memory) == 1
    sweep(node)
    assert node.shared_memory == [] and job.watch is None


def test_the_mended_policy_gives_the_stages(node):
    commands.install("sge", batch="enforce")
    with broken_policy(node):
        job = sge_job(node)
        job.leave()
        job.end()
    node.set_policy(stages=(Stage("INT", "all", 60.0), Stage("KILL", "all", 5.0)))
    sweep(node)
    assert next(each["signal"] for each in job.events("signal") if each["sent"]) == "INT"


def test_the_other_nodes_are_called_again(node):
    commands.install("sge", batch="enforce")
    with broken_policy(node):
        job = sge_job(node, nodes=("node1", "node2"))
        job.end()
    sweep(node), sweep(node)
    assert [call["observe"] for call in node.other_nodes.calls] == [True, False]
    assert job.watch is None


@pytest.mark.parametrize("first_node_observes", [False, True])
def test_a_login_is_reaped_unless_its_first_node_observed_it(node, first_node_observes):
    job = slurm_job_elsewhere(node)
    stray = Login(node, job).leave()
    node.servers.slurm_jobs["7"]["T"] = "COMPLETED"
    with broken_policy(node):
        assert commands.hear_of_end(job, observe=first_node_observes) == {"observed": 1}
    sweep(node)
    assert node.signalled() == (set() if first_node_observes else {stray})


def test_the_metrics_show_it_where_the_last_sweep_wrote_them(node):
    path = node.disk.folder("/var/metrics") / "jobreaper.prom"
    node.set_policy(metrics_file=str(path))
    sweep(node)
    before = set(path.read_text().splitlines())
    steps.show_broken_policy(""), steps.show_broken_policy("")
    after = path.read_text().splitlines()
    assert before ^ set(after) == {"jobreaper_policy_broken 0", "jobreaper_policy_broken 1"}
    assert len(after) == len(before)
