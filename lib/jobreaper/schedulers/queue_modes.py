"""Which queues are wired on this node, for schedulers whose hooks serve all queues alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jobreaper.errors import UsageError
from jobreaper.policy import ENFORCE, OBSERVE
from jobreaper.schedulers import notes

EVERY_QUEUE = "*"
UNWIRED = "unwired"  # a queue that is an exception to EVERY_QUEUE

Modes = Mapping[str, str]


def read(scheduler: str) -> Modes | None:
    return None if (stored := notes.read(scheduler)) is None else dict(stored["modes"])


def mode_of(modes: Modes | None, queue: str) -> str | None:
    """None if the queue is not ours. Hooks that were copied in by hand serve every queue."""
    mode = ENFORCE if modes is None else modes.get(queue, modes.get(EVERY_QUEUE))
    return None if mode == UNWIRED else mode


def in_force(modes: Modes | None) -> list[str]:
    return [mode for mode in (modes or {}).values() if mode != UNWIRED]


def after_install(modes: Modes | None, queues: Sequence[str], *, observe: bool) -> dict[str, str]:
    """With no queues named: all, also those made later. Queues wired before stay so."""
    mode = OBSERVE if observe else ENFORCE
    return {**(modes or {}), **dict.fromkeys(queues, mode)} if queues else {EVERY_QUEUE: mode}


def after_uninstall(modes: Modes | None, queues: Sequence[str]) -> dict[str, str]:
    """Empty if no queue is left."""
    modes = {EVERY_QUEUE: ENFORCE} if modes is None else modes
    left = {**modes, **dict.fromkeys(queues, UNWIRED)}
    if not queues or not in_force(left):
        return {}
    if unknown := [name for name in queues if not mode_of(modes, name) and name not in modes]:
        raise UsageError(f"queue {unknown[0]!r} is not wired")
    return left
