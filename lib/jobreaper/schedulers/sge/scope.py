"""The systemd scope in which Open Cluster Scheduler runs a job, or one of its tasks.

The shepherd stops the scope at the job's end, and the execd those of its tasks. systemd then sends
TERM to all in it, and later KILL. The shepherd, and a site's hooks, stay outside.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable

from jobreaper.errors import Failure
from jobreaper.model import Process
from jobreaper.schedulers import commands

_PATIENCE = 5.0


def holds(paths: Iterable[str]) -> Callable[[Process], bool]:
    """Tells whether a process is in one of these cgroups, or below it."""
    prefixes = tuple(f"{path}/" for path in paths if path)
    return lambda process: f"{process.cgroup}/".startswith(prefixes)


def stopped(paths: Collection[str]) -> list[str]:
    """Empty if systemd does not say: a second TERM does less harm than a KILL with none."""
    question = ("show", "--property=ActiveState", "--value", "--", *map(os.path.basename, paths))
    try:
        states = commands.run("systemctl", *question, patience=_PATIENCE).split()
    except Failure:
        return []
    return [path for path, state in zip(paths, states) if state in ("deactivating", "inactive")]
