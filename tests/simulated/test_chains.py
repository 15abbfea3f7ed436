"""A chain of short processes, each of which starts the next and exits, where no cgroup holds it."""

import pytest

from jobreaper.config.policy import Spare
from jobreaper.kernel import memory, signals
from jobreaper.kernel.ipc import Shared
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


def start_chain(node, job, ancestors=30, every=0.03):
    """A look ends by reading ancestors, and so many that the link it has met is gone by then."""
    first = job.leave("chain", saves_for=IGNORES_TERM)
    ancestor = node.processes.init
    for _ in range(ancestors):
        ancestor = node.start("sudo", ancestor)
    node.bystanders.append(node.start("editor", ancestor, uid=ANA.uid))
    node.seconds_per_read = 0.001
    node.processes.keep_forking(first, every=every)


def keep_starting(node, start, times=200):
    """As fast as the chain's links come."""
    if times:
        node.clock.after(0.03, lambda: (start(), keep_starting(node, start, times - 1)))


def programs_signalled(node):
    return {each.program for each in node.signalled()}


@pytest.mark.parametrize(("ancestors", "every"), [(10, 0.012), (30, 0.03)])
def test_it_is_caught(node, job, ancestors, every):
    start_chain(node, job, ancestors, every)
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


def at_first_stop(process, action):
    def once():
        process.on_stop = lambda: None
        action()

    process.on_stop = once
    return process


@pytest.mark.parametrize("exempt", [spared_program, shared_server])
def test_what_an_exempt_process_detaches_during_one_look_gets_no_signal(node, job, exempt):
    parent = exempt(node, job)

    def detach():
        between = node.processes.fork(parent, "between")
        between.sid = between.pid
        for _ in range(100):  # the rest of the look
            node.processes.fork(node.processes.init, "other", uid=ANA.uid)
        node.seconds_per_read = 0.001
        node.clock.after(0.2, lambda: node.processes.fork(between, "vendor"))
        node.clock.after(0.2001, lambda: node.processes.exit(between))

    stray = at_first_stop(job.leave(), detach)
    job.end()
    assert node.processes.named("vendor") and node.signalled() == {stray}


def test_a_program_to_be_spared_that_first_starts_during_kill_gets_no_signal(node, job):
    stray = at_first_stop(job.leave(), lambda: node.processes.fork(stray, "lmgrd"))
    job.end()
    assert node.processes.named("lmgrd") and node.signalled() == {stray}


def test_what_the_server_of_a_mount_starts_waits_for_that_servers_turn(node, job):
    server, helpers = job.leave("squashfuse", open_files=("/dev/fuse",)), []
    stray = at_first_stop(job.leave(), lambda: helpers.append(node.processes.fork(server, "fuse")))
    job.end()
    sent = node.processes.sent
    assert sent.index((stray, "KILL")) < sent.index((helpers[0], "STOP"))


def test_a_command_line_that_blocks_is_not_waited_for_at_each_new_process(node, job, mocker):
    node.set_policy(stages=KILL_ONLY, spare=(Spare("licences", HOUR, command="lmgrd"),))
    daemon, read = job.leave("lmgrd", is_unreadable=True), memory.commands

    def blocking(processes):
        processes = list(processes)
        node.clock.advance(0.25 * any(each.pid == daemon.pid for each in processes))
        return read(processes)

    mocker.patch.object(memory, "commands", blocking)
    stray = job.leave()
    at_first_stop(stray, lambda: [node.processes.fork(stray, "worker") for _ in range(200)])
    began = node.clock.uptime
    job.end()
    assert node.clock.uptime - began < 5 and node.processes.named("worker") == []


def test_what_starts_while_kill_waits_for_a_stuck_process_gets_kill_too(node, job):
    hung, late = job.leave("hung", is_stuck=True), []
    node.clock.after(3, lambda: late.append(node.processes.fork(hung, "late")))
    job.end()
    assert (late[0].signals, job.leftover(late[0])["fate"]) == (["KILL"], "ended")


def test_a_process_whose_sparing_runs_out_during_kill_is_not_taken_for_a_new_one(node, job):
    node.set_policy(stages=KILL_ONLY, spare=(Spare("licences", 3, program=("lmgrd",)),))
    daemon, _ = job.leave("lmgrd"), job.leave("hung", is_stuck=True)
    job.end()
    assert not daemon.lives and job.events("unchecked") == []


def test_one_that_outlasts_kill_is_in_the_record_and_is_left_to_sweep(node, job, mocker):
    node.set_policy(stages=KILL_ONLY, remove_ipc=True)
    segment = Shared("shm", "5", 4096, node.clock.wall, creator=job.script.pid)
    job.take_snapshot()
    node.shared_memory.append(segment)
    real = signals.send
    too_late = mocker.patch.object(signals, "send", return_value=False)  # each link has gone
    start_chain(node, job)
    job.end()
    assert node.processes.named("chain") and segment in node.shared_memory
    assert ["still starting" in each["reason"] for each in job.events("unchecked")] == [True]
    assert "7: new processes are still starting!" in commands.sweep(node)
    too_late.side_effect = real
    commands.sweep(node)
    assert node.processes.named("chain") == [] and programs_signalled(node) == {"chain"}
