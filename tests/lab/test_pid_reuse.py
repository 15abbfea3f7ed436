"""A leftover dies at the worst moment, and the kernel gives its pid to a bystander."""

import os

import pytest

from tests.lab.cluster import POLICY, QUICK_POLICY, leftover
from tests.lab.old_kernel import NO_PIDFD
from tests.support import until

# Holds the reaper, once, just before it calls `function` for the leftover.
HOLD = """
def _held(function, is_for):
    def call(first, *rest):
        pid = int(open("{space}/left").read().split()[1])
        if is_for(first, pid) and not os.path.exists("{space}/held"):
            os.system({pause!r})
        return function(first, *rest)
    return call
"""
AFTER_THE_SCAN = "send = _held(send, lambda target, pid: target.pid == pid)"
AFTER_THE_CHECK = """
signal.pidfd_send_signal = _held(
    signal.pidfd_send_signal,
    lambda handle, pid: f"Pid:\\t{pid}\\n" in open(f"/proc/self/fdinfo/{handle}").read(),
)
"""
RUN_AS_PID = """#!/usr/bin/python3
import os, sys
with open("/proc/sys/kernel/ns_last_pid", "w") as last:
    last.write(str(int(sys.argv[1]) - 1))
if not os.fork():
    os.execvp(sys.argv[2], sys.argv[2:])
"""


@pytest.fixture(scope="module")
def lab(bare_lab):
    bare_lab.write("node1", POLICY, QUICK_POLICY)
    return bare_lab


@pytest.mark.parametrize("user", ["root", "ana"])
@pytest.mark.parametrize(
    "moment",
    [AFTER_THE_SCAN, NO_PIDFD + AFTER_THE_SCAN, AFTER_THE_CHECK],
    ids=["after the scan", "after the scan, no pidfd", "after the last check"],
)
def test_the_heir_of_a_pid_gets_no_signal(lab, space, user, moment):
    if moment == AFTER_THE_CHECK and not hasattr(os, "pidfd_open"):
        pytest.skip("this Python was built without pidfd")
    left, heir = space.listener("left"), space.listener("heir")
    parent = space.script("parent", f"trap '' TERM; listener {space}/left; true")
    script = space.script("job", f"setsid {parent} & {space.pause()}")
    hold = HOLD.format(space=space, pause=space.pause("held"))
    with lab.sabotaged("node1", "kernel/signals.py", hold + moment):
        job = lab.start(f"{user}@node1", f"echo $$ >{space}/run; exec jobreaper run {script}")
        left.ready()
        space.proceed()
        space.reach("held")
        lab.run("node1", f"kill -KILL {left.pid}")
        until(lambda: not lab.state_of("node1", left.pid))
        become = f"setpriv --reuid {user} --regid {user} --clear-groups"
        start = f"{space.script('as-pid', RUN_AS_PID)} {left.pid} {become} listener {space}/heir"
        lab.run("node1", f"{start} </dev/null >/dev/null 2>&1")
        assert heir.pid == left.pid
        space.proceed("held")
        assert job.wait(60) == 0
    assert (heir.alive, heir.heard) == (True, [])
    (record,) = lab.records(f"{user}@node1", f"run-{space.outside('run').read_text().strip()}")[-1:]
    assert (leftover(record, left)["fate"], leftover(record, left)["signal"]) == ("ended", "")
    lab.run("node1", f"kill -KILL {heir.pid}")


# The member of a crowd is known again by an inode, which is cheaper than by its start.
AS_ONE_OF_A_CROWD = """#!/usr/bin/env python
import os, signal, subprocess, time
from jobreaper.kernel import proc, signals
from jobreaper.model import Permit

first = subprocess.Popen(["sleep", "999"], user="ana")
seen = proc.member(first.pid, "")
permit = Permit(seen.pid, seen.start, None, seen.stat_inode)
print("alive", proc.has_inode(first.pid, seen.stat_inode), signals.send(permit, signal.SIGKILL))
os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
print("zombie", signals.send(permit, signal.SIGKILL))
first.wait()
while proc.now_ticks() <= seen.start:
    time.sleep(0.001)
with open("/proc/sys/kernel/ns_last_pid", "w") as last:
    last.write(str(first.pid - 1))
heir = subprocess.Popen(["sleep", "999"], user="ana")
print("heir", heir.pid == first.pid, signals.send(permit, signal.SIGKILL))
heir.terminate()
print(heir.wait())
"""


def test_nor_does_the_heir_of_one_of_a_crowd(lab, space):
    told = lab.run("node1", str(space.script("crowd", AS_ONE_OF_A_CROWD)))
    assert told.splitlines() == ["alive True True", "zombie False", "heir True False", "-15"]
