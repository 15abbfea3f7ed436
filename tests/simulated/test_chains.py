"""A chain of short processes, each of which starts the next and exits, where no cgroup holds it."""

import pytest

from jobreaper.config.policy import Spare
from jobreaper.kernel import signals
from jobreaper.model import Stage
from tests.simulated import commands
from tests.simulated.clock import HOUR
from tests.simulated.jobs import slurm_job
from tests.simulated.node import ANA
from tests.simulated.processes import IGNORES_TERM
from tests.simulated.test_shared_servers import serve

KILL_ONLY = (Stage("KILL", "all", 5),)
LICENCES = (Spare("licences", HOUR, program=("lmgrd",)),)


@pytest.fixture
def job(node):
    commands.install("slurm")
    node.set_policy(stages=KILL_ONLY, spare=LICENCES)
    return slurm_job(node)


def start_chain(node, job):
    """A look ends by reading ancestors, and so many that the link it has met is gone by then."""
    first = job.leave("chain", saves_for=IGNORES_TERM)
    ancestor = node.processes.init
    for _ in range(30):
        ancestor = node.start("sudo", ancestor)
    node.bystanders.append(node.start("editor", ancestor, uid=ANA.uid))
    node.seconds_per_read = 0.001
    node.processes.keep_forking(first, every=0.03)


def keep_starting(node, start, times=200):
    """As fast as the chain's links come."""
    if times:
        node.clock.after(0.03, lambda: (start(), keep_starting(node, start, times - 1)))


def programs_signalled(node):
    return {each.program for each in node.signalled()}


def test_it_is_caught(node, job):
    start_chain(node, job)
    job.end()
    assert node.processes.named("chain") == [] and programs_signalled(node) == {"chain"}
    assert job.events("unchecked") == [] and job.watch is None


def spared_program(node, job):
    return job.leave("lmgrd")


def shared_server(node, job):
    slurm_job(node, "8")
    return serve(job)


@pytest.mark.parametrize("exempt", [spared_program, shared_server])
def test_it_is_caught_beside_an_exempt_process_whose_new_offspring_get_no_signal(node, job, exempt):
    parent, started = exempt(node, job), []

    def start_session_with_orphan():
        shell = node.processes.fork(parent, "shell")
        shell.sid = shell.pid
        between = node.processes.fork(shell, "between")
        node.processes.fork(between, "orphan")
        node.processes.exit(between, *started)
        started[:] = [shell, *node.processes.named("orphan")]

    start_chain(node, job)
    keep_starting(node, start_session_with_orphan)
    job.end()
    assert node.processes.named("chain") == [] and programs_signalled(node) == {"chain"}


def test_a_spared_program_that_starts_anew_meanwhile_gets_no_signal(node, job):
    daemon = job.leave("lmgrd")
    start_chain(node, job)
    node.processes.keep_forking(daemon, every=0.1)
    job.end()
    assert node.processes.named("chain") == [] and programs_signalled(node) == {"chain"}


def test_it_is_caught_before_the_server_of_a_mount_has_its_turn(node, job):
    server = job.leave("squashfuse", open_files=("/dev/fuse",))
    start_chain(node, job)
    job.end()
    assert node.processes.named("chain") == []
    stopped = [each for each, name in node.processes.sent if name == "STOP"]
    assert stopped[-1] == server and len(stopped) > 1


def test_one_that_outlasts_kill_is_in_the_record_and_is_left_to_sweep(node, job, mocker):
    real = signals.send
    too_late = mocker.patch.object(
        signals, "send", return_value=False
    )  # each link has gone by then
    start_chain(node, job)
    job.end()
    assert node.processes.named("chain")
    assert ["still starting" in each["reason"] for each in job.events("unchecked")] == [True]
    too_late.side_effect = real
    commands.sweep(node)
    assert node.processes.named("chain") == [] and programs_signalled(node) == {"chain"}
