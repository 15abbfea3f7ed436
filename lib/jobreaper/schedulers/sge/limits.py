"""What Grid Engine's settings allow a policy. It waits for our hooks as long as they take."""

from __future__ import annotations

from jobreaper.schedulers import commands
from jobreaper.schedulers.base import OwnKill, TimeLimit


def queue_names(patience: float) -> list[str]:
    qconf = commands.beside("qconf", "qconf")
    return commands.run(qconf, "-sql", empty_if="no cqueue list defined", patience=patience).split()


def before_kill(queue: str, needed: float) -> TimeLimit | None:
    return None


def own_kill() -> OwnKill | None:
    what = (
        "Grid Engine kills what stays in a script's process group,"
        " and in an observed queue all that ENABLE_ADDGRP_KILL finds"
    )
    return OwnKill(what, "setsid -f PROGRAM  # in the job's script")
