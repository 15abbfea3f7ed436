import os
import signal

import pytest

from jobreaper.kernel import libc, proc, signals
from jobreaper.model import Permit
from tests.support import until


def permit_for(pid):
    return Permit(*proc.identify(pid), None)


def test_a_pid_with_another_start_time_gets_no_signal(listen):
    """Case 13."""
    listener = listen("log")
    real = permit_for(listener.pid)
    assert not signals.send(real._replace(start=real.start - 1), signal.SIGHUP)
    assert signals.send(real, signal.SIGUSR1)
    assert until(lambda: listener.heard) == ["USR1"]


def test_a_process_that_has_vanished_is_no_error(spawn):
    child = spawn("sleep", "99")
    permit = permit_for(child.pid)
    child.kill()
    child.wait()
    assert (signals.send(permit, signal.SIGTERM), proc.read(child.pid)) == (False, None)


@pytest.mark.parametrize("has_pidfd", [True, False])
def test_a_zombie_known_by_its_inode_does_not_count_as_signalled(spawn, mocker, has_pidfd):
    if not has_pidfd:
        mocker.patch.object(os, "pidfd_open", side_effect=OSError, create=True)
    child = spawn("sleep", "99")
    permit = permit_for(child.pid)._replace(stat_inode=proc.member(child.pid, "/").stat_inode)
    assert signals.send(permit, signal.SIGKILL)
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert not signals.send(permit, signal.SIGTERM)


@pytest.mark.parametrize("may_trace", [True, False])
def test_a_held_process_runs_on_afterwards(listen, mocker, may_trace):
    if not may_trace:
        mocker.patch.object(libc, "_seize", side_effect=PermissionError)
    listener = listen("log")
    identity = proc.identify(listener.pid)
    permit = permit_for(listener.pid)
    with libc.held(permit):
        until(lambda: proc.current(identity).state == ("t" if may_trace else "T"))
        signals.send(permit, signal.SIGUSR1)
        assert listener.heard == []
    expected = ["USR1"] if may_trace else ["USR1", "CONT"]
    until(lambda: listener.heard == expected)
