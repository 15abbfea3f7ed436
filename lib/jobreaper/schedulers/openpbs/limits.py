"""What OpenPBS's settings allow a policy: its queues, and kill_delay."""

from __future__ import annotations

import math

from jobreaper.config.policy import EVERY_QUEUE
from jobreaper.errors import Failure
from jobreaper.schedulers import inquiry
from jobreaper.schedulers.base import OwnKill, TimeLimit
from jobreaper.schedulers.openpbs import server

_USUAL_KILL_DELAY = 10
_PATIENCE = 10


def queue_names(patience: float) -> list[str]:
    if not (names := list(_queues(patience))):
        raise Failure("qstat lists no queue")
    return names


def before_kill(queue: str, needed: float) -> TimeLimit | None:
    """Only a queue has a kill_delay, and not the server."""
    delays = {
        name: _kill_delay(each.get("kill_delay", ""))
        for name, each in _queues(_PATIENCE).items()
        if queue in (name, EVERY_QUEUE) and each.get("queue_type") == "Execution"
    }
    if not (short := sorted(name for name in delays if delays[name] < needed)):
        return None
    mend = f"qmgr -c 'set queue {','.join(short)} kill_delay = {math.ceil(needed)}'"
    return TimeLimit("kill_delay", min(delays.values()), f"{mend}  # on the server")


def own_kill() -> OwnKill | None:
    what = "OpenPBS kills what stays in a job's sessions, and pbs_cgroups all that a job started"
    return OwnKill(what, "setsid -f PROGRAM  # in the job's script, and without pbs_cgroups")


def _kill_delay(text: str) -> int:
    return _USUAL_KILL_DELAY if (seconds := inquiry.number(text)) is None else seconds


def _queues(patience: float) -> server.Objects:
    return server.ask("Queue", "qstat", "-Q", "-f", patience=patience)
