"""A program's own stages, a job's own grace, and what goes last."""

import pytest

from jobreaper.kernel import sockets
from jobreaper.lifecycle import job_start
from jobreaper.lifecycle.cleanup import Cleanup
from jobreaper.model import Stage
from jobreaper.state import job_files
from tests.simulated import commands
from tests.simulated.jobs import htcondor_job, sge_job, slurm_job
from tests.simulated.processes import IGNORES_TERM
from tests.simulated.test_stages import KILLED, WARNED, about

SLOW = (Stage("TERM", "all", 30), Stage("KILL", "all", 10))
FUSE = ("/dev/fuse",)


@pytest.fixture
def solver_is_slow(node):
    node.set_policy(program_stages=(("solver", SLOW),))


def grace_of(process):
    return process.first_got["KILL"] - process.first_got["TERM"]


def asking(job, value):
    job_files.save(job_start.note_grace(job.watch, value))
    return job


@pytest.mark.usefixtures("solver_is_slow")
class TestProgramStages:
    def test_the_rest_do_not_wait_for_a_program_that_saves(self, node):
        job = sge_job(node)
        solver, other = job.leave("solver", saves_for=20), job.leave(saves_for=IGNORES_TERM)
        job.end()
        assert (solver.signals, other.signals) == (WARNED, KILLED)
        assert grace_of(other) == about(5)
        assert job.events("end")[0]["uptime"] - solver.first_got["TERM"] == about(20)
        assert node.signalled() == {solver, other} and node.killed_cgroups == []

    def test_it_is_killed_when_its_own_grace_is_over_and_before_the_hooks_deadline(self, node):
        job = sge_job(node)
        solver = job.leave("solver", saves_for=IGNORES_TERM)
        job.end()
        assert grace_of(solver) == about(30) and node.alarm > 2 * 40

    def test_its_children_and_its_launcher_last_as_long(self, node):
        job = sge_job(node)
        launcher = job.leave("mpirun", saves_for=IGNORES_TERM)
        solver = job.run("solver", launcher, saves_for=IGNORES_TERM)
        worker = job.run("worker", solver, saves_for=IGNORES_TERM)
        job.end()
        assert list(map(grace_of, (launcher, solver, worker))) == [about(30)] * 3

    @pytest.mark.parametrize("delay", [1, 5, 8])
    def test_what_it_starts_to_save_is_not_killed_with_the_rest(self, node, delay):
        job, started = sge_job(node), []

        def copy():
            started.append(node.processes.fork(solver, "cp"))
            node.clock.after(10, lambda: node.processes.exit(solver, *started))

        solver = job.leave("solver", saves_for=25, on_term=lambda: node.clock.after(delay, copy))
        other = job.leave(saves_for=IGNORES_TERM)
        job.end()
        assert node.signalled() == {solver, other} and not started[0].lives

    def test_observe_mode_records_its_own_signals(self, node):
        own = (Stage("USR1", "all", 30), Stage("KILL", "all", 1))
        node.set_policy(program_stages=(("solver", own),), mode="observe")
        job = sge_job(node)
        solver, other = job.leave("solver"), job.leave()
        job.end()
        told = {(each["signal"], *each["pids"]) for each in job.events("signal")}
        assert {("USR1", solver.pid), ("TERM", other.pid)} < told
        assert ("TERM", solver.pid) not in told and node.signalled() == set()

    def test_a_schedulers_limit_shortens_only_what_would_outlast_it(self, node):
        job = slurm_job(node)
        solver, other = (job.leave(name, saves_for=IGNORES_TERM) for name in ("solver", "stray"))
        cleanup = Cleanup([job.watch], node.policy)
        cleanup.signal(within=12)
        assert (grace_of(solver), grace_of(other)) == (about(12), about(5))
        assert cleanup.was_cut_short


@pytest.mark.parametrize(
    ("cap", "value", "seconds", "reason"),
    [
        (60, "20", 20, ""),
        (60, " 0.5 Min\r", 30, ""),
        (60, "00:00:25", 25, ""),
        (60, "1s", 5, ""),
        (30, "5m", 30, "max_grace is 30 s"),
        (0, "20s", 5, "cannot ask"),
        (60, "-20", 5, "not a duration"),
        (60, "inf", 5, "not a duration"),
        (60, "\x1b[2J" + "9" * 5000, 5, "not a duration"),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_a_job_gets_the_grace_that_it_asks_for_up_to_the_cap(node, cap, value, seconds, reason):
    node.set_policy(max_grace=cap)
    job, other_job = asking(sge_job(node), value), sge_job(node, "8")
    stray, others = job.leave(saves_for=IGNORES_TERM), other_job.leave(saves_for=IGNORES_TERM)
    job.end()
    other_job.end()
    assert (grace_of(stray), grace_of(others)) == (about(seconds), about(5))
    (event,) = job.events("grace")
    assert (event["asked"], event["seconds"]) == (value[:40], seconds)
    assert reason in event["reason"] and bool(reason) == bool(event["reason"])


def test_a_longer_grace_delays_no_warning(node):
    stages = (Stage("USR1", "all", 3), Stage("TERM", "all", 2), Stage("KILL", "all", 1))
    node.set_policy(stages=stages, max_grace=60)
    job = asking(sge_job(node), "20")
    stray = job.leave(saves_for=IGNORES_TERM)
    job.end()
    assert stray.first_got["TERM"] - stray.first_got["USR1"] == about(3)
    assert grace_of(stray) == about(17)


def test_a_fuse_server_and_its_helpers_are_warned_once_the_rest_have_gone(node):
    table = {
        "socket:[1]": sockets.Socket("", peer="socket:[2]"),
        "socket:[3]": sockets.Socket("/tmp/control", peer="socket:[4]"),  # accepted from the saver
    }
    node.sockets = table
    job = sge_job(node)
    ssh = job.leave("ssh", open_files=("socket:[2]",))
    proxy = job.run("proxy", ssh)
    server = job.leave("sshfs", open_files=(*FUSE, *table), saves_for=IGNORES_TERM)
    saver = job.leave(saves_for=3, open_files=("socket:[4]",))
    stubborn = job.leave(saves_for=IGNORES_TERM)
    job.end()
    assert saver.signals == ssh.signals == proxy.signals == WARNED
    assert min(each.first_got["TERM"] for each in (server, ssh, proxy)) >= stubborn.ended_at
    assert saver.ended_at < server.first_got["TERM"]
    assert grace_of(server) == about(5) and grace_of(stubborn) == about(5)


@pytest.mark.usefixtures("solver_is_slow")
def test_a_fuse_server_outlasts_the_slow_program_that_started_it(node):
    job = sge_job(node)
    solver = job.leave("solver", saves_for=20)
    server = job.run("squashfuse", solver, open_files=FUSE)
    job.end()
    assert server.first_got["TERM"] - solver.ended_at == about(0)


def test_a_process_that_hangs_on_a_fuse_server_is_not_stuck_once_that_has_gone(node):
    job = sge_job(node)
    reader = job.leave("reader", is_stuck=True)

    def free():
        node.clock.after(0.1, lambda: node.processes.change(reader, is_stuck=False))

    job.leave("sshfs", open_files=FUSE, on_term=free)
    job.end()
    assert job.fates() == {"reader": "ended", "sshfs": "ended"}


def test_what_goes_last_has_a_share_of_a_schedulers_limit(node):
    job = slurm_job(node)
    stray = job.leave(saves_for=IGNORES_TERM)
    server = job.leave("sshfs", open_files=FUSE, saves_for=IGNORES_TERM)
    Cleanup([job.watch], node.policy).signal(within=4)
    assert grace_of(server) > 0.5 and server.ended_at - stray.first_got["TERM"] <= 4.06


@pytest.mark.parametrize("is_seen_running", [False, True])
@pytest.mark.parametrize(
    ("value", "seconds"),
    [("20s", 20), ("1h", 30), ("20s\n1 2 3.0  \n", 5), ("\udcff" * 2000, 5)],
    ids=["within the cap", "over it", "lines", "long and no text"],
)
def test_an_htcondor_job_can_ask_and_holds_up_no_other(node, is_seen_running, value, seconds):
    commands.install("htcondor")
    node.set_policy(max_grace=30.0)
    jobs = htcondor_job(node, "7.0", grace=value), htcondor_job(node, "8.0")
    slow, other = (job.leave(saves_for=IGNORES_TERM) for job in jobs)
    if is_seen_running:
        commands.sweep(node)
    for job in jobs:
        job.vanish()
    commands.sweep(node)
    assert (grace_of(slow), grace_of(other)) == (about(seconds), about(5))
    assert other.first_got["KILL"] - min(slow.first_got["TERM"], other.first_got["TERM"]) < 6
    assert [[each["seconds"] for each in job.events("grace")] for job in jobs] == [[seconds], []]
