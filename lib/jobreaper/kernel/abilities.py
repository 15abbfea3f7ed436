"""Which evidence, and which means of signalling, this kernel offers."""

from __future__ import annotations

import os
from contextlib import suppress

from jobreaper.kernel import cgroup, proc, tag, witness


def found() -> dict[str, bool]:
    trial = cgroup.make_below(os.getpid(), f"jobreaper-login-{os.getpid()}-doctor")
    can_kill = bool(trial) and cgroup.can_kill(trial)
    cgroup.remove(trial)
    return {
        "cgroup": bool(trial),
        "cgroup.kill": can_kill,
        "tag": tag.is_free(os.getpid()),
        "pidfd": _has_pidfd(),
        "audit session": os.path.exists("/proc/self/sessionid"),
        "signal witness": witness.folder() is not None,
        "oom count": proc.oom_kills() is not None,
    }


def _has_pidfd() -> bool:
    with suppress(AttributeError, OSError):
        os.close(os.pidfd_open(os.getpid()))
        return True
    return False
