"""The PAM session hook: gives an ssh login a cgroup, which holds all that it starts."""

from __future__ import annotations

import os

from jobreaper.kernel import cgroup, proc, sessions
from jobreaper.model import ProcessId

_TIDIED_EACH_TIME = 50


def open_session(sshd: int) -> None:
    """`sshd` is the login's privileged process; none of the user's exists yet."""
    process = proc.basics(sshd)
    # The listener would take every later login with it.
    if not process or not process.name.startswith("sshd") or sshd == sessions.sshd_pid():
        return
    if path := cgroup.enclose(sshd, f"{sessions.CGROUP_NAME}{sshd}-{process.start}"):
        _remove_finished(os.path.dirname(path))


def _remove_finished(parent: str) -> None:
    """Nothing else does, where there is no systemd."""
    removed = 0
    for name in cgroup.children(parent):
        pid, _, start = name.partition(sessions.CGROUP_NAME)[2].partition("-")
        if pid.isdigit() and start.isdigit() and not proc.current(ProcessId(int(pid), int(start))):
            removed += cgroup.remove(os.path.join(parent, name))
        if removed == _TIDIED_EACH_TIME:
            return
