"""What Torque's settings allow a policy: its queues, and kill_delay."""

from __future__ import annotations

import math
import re

from jobreaper.config.policy import EVERY_QUEUE
from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import OwnKill, TimeLimit

_USUAL_KILL_DELAY = 2
_PATIENCE = 10


def queue_names(patience: float) -> list[str]:
    if not (names := list(_status("-Q", patience))):
        raise Failure("qstat lists no queue")
    return names


def before_kill(queue: str, needed: float) -> TimeLimit | None:
    """A queue's kill_delay outranks the server's."""
    queues = _status("-Q", _PATIENCE)
    seconds = None if queue == EVERY_QUEUE else _kill_delay(queues.get(queue, ""))
    where = "server" if seconds is None else f"queue {queue}"
    if seconds is None:
        seconds = _kill_delay("".join(_status("-B", _PATIENCE).values()))
    if seconds is None:
        seconds = _USUAL_KILL_DELAY
    if seconds >= needed:
        return None
    mend = f"qmgr -c 'set {where} kill_delay = {math.ceil(needed)}'  # on the server"
    return TimeLimit("kill_delay", seconds, mend)


def own_kill() -> OwnKill | None:
    what = "Torque kills what stays in a job's sessions, or in a cpuset that it made for the job"
    return OwnKill(what, "setsid -f PROGRAM  # in the job's script")


def _status(kind: str, patience: float) -> dict[str, str]:
    """The attributes of each queue, or of the server, by its name."""
    text = commands.run(commands.beside("pbsnodes", "qstat"), kind, "-f", patience=patience)
    parts = re.split(r"(?m)^(?:Queue|Server): (\S+)", text)
    return dict(zip(parts[1::2], parts[2::2]))


def _kill_delay(attributes: str) -> int | None:
    found = re.search(r"(?m)^\s*kill_delay = (\d{1,10})\b", attributes)
    return int(found[1]) if found else None
