"""The stages, on children of the test that carry a tag of its own."""

import os
import signal
import subprocess
import sys
import uuid

import pytest

from jobreaper.config.policy import ENFORCE, OBSERVE
from jobreaper.kernel import cgroup, proc, sessions, signals, tag
from jobreaper.model import Job, Stage
from jobreaper.reaping.decision import Callers, Orders
from jobreaper.reaping.search import Search
from jobreaper.reaping.stages import Stages
from tests.support import LISTENER, Listener, until

PATIENT = (Stage("TERM", "launchers", 600), Stage("TERM", "all", 600), Stage("KILL", "all", 600))
BRIEF = (Stage("TERM", "all", 0.2), Stage("KILL", "all", 600))


@pytest.fixture
def job(listen):
    job = Job("test", "1", os.getuid(), proc.boot_id(), proc.now_ticks())
    bystander = listen("bystander")
    yield job.tracked_by(tag=tag.for_key(str(uuid.uuid4())))
    assert (bystander.alive, bystander.heard) == (True, [])


def reap(job, stages, *pids, observe=False):
    for pid in pids:
        assert tag.apply(pid, job.tracking.tag)
    search = Search([job], Orders(modes={job.key: OBSERVE if observe else ENFORCE}))
    fates = Stages(search, stages, ["mpiexec.openmpi4"], lambda *_: None).run()
    return {fate.verdict.process.pid: (fate.outcome, fate.signal) for fate in fates}


def test_a_wait_ends_as_soon_as_nothing_is_left(job, listen):
    launcher = listen("launcher", "--save", 0.1, "--name", "mpiexec.openmpi4")
    worker = listen("worker", "--save", 0)
    fates = reap(job, PATIENT, launcher.pid, worker.pid)
    assert fates == {launcher.pid: ("ended", "TERM"), worker.pid: ("ended", "TERM")}
    assert launcher.time_of("saved") < worker.time_of("TERM")


def test_in_a_schedulers_cgroup_even_a_crowds_tags_are_read(job, listen, mocker):
    """A rerun may be given a cgroup of the same name."""
    own, reruns = listen("own", "--save", 0), listen("reruns")
    assert tag.apply(reruns.pid, job.tracking.tag ^ 1)
    pids, path = [own.pid, reruns.pid], "/slurm/job_1"
    mocker.patch.object(cgroup, "direct_members", return_value=pids * 100)
    mocker.patch.object(cgroup, "members", return_value=pids)
    mocker.patch.object(proc, "cgroups_of", lambda pid: (path * (pid in pids), ""))
    fates = reap(job.tracked_by(cgroup=path), BRIEF, own.pid)
    assert (fates[own.pid][0], fates[reruns.pid], reruns.heard) == ("ended", ("spared", ""), [])


@pytest.mark.parametrize("pidfd", [True, False])
def test_what_ignores_term_is_killed(job, listen, mocker, pidfd):
    if not pidfd:
        mocker.patch("os.pidfd_open", side_effect=OSError(38, "not implemented"), create=True)
    deaf = listen("deaf")
    assert reap(job, BRIEF, deaf.pid) == {deaf.pid: ("ended", "KILL")}
    assert not deaf.alive


def test_no_stopped_child_is_woken_by_its_parents_death(job, spawn, tmp_path, mocker):
    script = f"trap '' TERM; read go; {LISTENER} {tmp_path}/child --own-group; true"
    parent = spawn("sh", "-c", script, stdin=subprocess.PIPE, start_new_session=True, bufsize=0)
    assert tag.apply(parent.pid, job.tracking.tag)
    parent.stdin.write(b"\n")
    child = Listener(tmp_path / "child").ready()
    send = signals.send

    def send_slowly(target, *numbers):
        if numbers == (signal.SIGKILL,) and target.pid == child.pid and not is_alive(parent.pid):
            until(lambda: "HUP" in child.heard)
        was_sent = send(target, *numbers)
        until(lambda: numbers != (signal.SIGKILL,) or not is_alive(target.pid))
        until(lambda: numbers != (signal.SIGSTOP,) or proc.basics(target.pid).state == "T")
        return was_sent

    def is_alive(pid):
        return (process := proc.basics(pid)) and process.state != "Z"

    mocker.patch.object(signals, "send", send_slowly)
    assert reap(job, BRIEF) == dict.fromkeys((parent.pid, child.pid), ("ended", "KILL"))
    assert "HUP" not in child.heard


def test_observing_decides_the_same_and_sends_nothing(job, listen):
    worker = listen("worker")
    assert reap(job, PATIENT, worker.pid, observe=True) == {worker.pid: ("observed", "")}
    assert (worker.alive, worker.heard) == (True, [])


def test_a_dead_leader_with_a_live_thread_is_killed_and_a_true_zombie_is_not_awaited(job, spawn):
    """Case 20."""
    program = """import ctypes, sys, threading, time
sys.stdin.read()
threading.Thread(target=time.sleep, args=(99,)).start()
ctypes.CDLL(None).pthread_exit(None)"""
    leader = spawn(sys.executable, "-c", program, stdin=subprocess.PIPE)
    zombie = spawn("cat", stdin=subprocess.PIPE)
    for child in (leader, zombie):
        assert tag.apply(child.pid, job.tracking.tag)
        child.stdin.close()
        child.stdin = None
        until(lambda child=child: proc.basics(child.pid).state == "Z")
    assert reap(job, PATIENT) == {leader.pid: ("ended", "TERM")}
    assert leader.wait(60) == -15


def test_a_job_of_another_boot_has_no_processes(job, listen):
    """Case 13."""
    namesake = listen("namesake")
    assert reap(job._replace(boot_id="another"), BRIEF, namesake.pid) == {}
    assert (namesake.alive, namesake.heard) == (True, [])


def test_an_anchor_whose_pid_was_reused_ties_nothing(job, listen):
    """Case 13: this test's process stands for the one that got the pid."""
    child = listen("child")
    me = proc.identify(os.getpid())
    assert child.pid in {
        v.process.pid for v in Search([job.tracked_by(anchor=me)], Orders()).look()
    }
    assert Search([job.tracked_by(anchor=me._replace(start=me.start - 1))], Orders()).look() == []


def test_one_that_exits_while_it_is_read_is_not_taken_to_be_outside_its_cgroup(mocker):
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    read_cgroup = proc.cgroups_of
    mocker.patch.object(proc, "cgroups_of", lambda pid: child.communicate() and read_cgroup(pid))
    assert proc.read(child.pid) is None


def test_the_login_of_one_that_exits_right_after_the_scan_is_known(job, mocker):
    """Or a chain of short processes would seem to have ended."""
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    process = proc.read(child.pid)
    mocker.patch.object(sessions, "login_of", lambda p: "audit-7" if proc.current(p.id) else "")
    after_the_scan = Callers(also=lambda _: child.stdin.close() or child.wait())
    search = Search([job.tracked_by(marks=("mark",))], Orders(callers=after_the_scan))
    search.look()
    assert search.logins_met.annotated([process])[0].login == "audit-7"
