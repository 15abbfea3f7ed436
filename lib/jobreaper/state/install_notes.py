"""What `install` notes, for the hooks and for `uninstall`, of what it has wired.

Each scheduler has a JSON file, whose fields its adapter chooses. Each wired target also has a mark.
A mark has no room for a version: in format 1 it is an empty file with the target's name.
Both are kept as `two_copies` says.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from jobreaper import files
from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, OBSERVE, UNWIRED, Wiring
from jobreaper.errors import UsageError
from jobreaper.light_typing import Any
from jobreaper.state import two_copies
from jobreaper.state.formats import Kind

MODE = frozenset((ENFORCE, OBSERVE, UNWIRED))
WITH_MODES = {"modes": {str: MODE}, "conf?": str}

_MARKS = "wired"
_KIND = Kind(1, {}, "remove it, and run install again")


def name(scheduler: str) -> str:
    return f"{scheduler}.json"


def path(scheduler: str) -> str:
    return two_copies.in_force(name(scheduler))


def mark_name(target: str) -> str:
    return f"{_MARKS}/{target}"


def mark_path(target: str) -> str:
    return two_copies.in_force(mark_name(target))


def as_text(fields: Mapping[str, Any]) -> str:
    return _KIND.text(fields, indent=2) + "\n"


def read(scheduler: str, shape: Mapping[str, Any] = WITH_MODES) -> dict[str, Any] | None:
    """Raises Unreadable. `formats` explains shapes."""
    return _KIND._replace(shape=shape).read(path(scheduler), dict)


def modes_of(scheduler: str) -> Wiring | None:
    return None if (stored := read(scheduler)) is None else dict(stored["modes"])


def in_force(modes: Wiring | None) -> list[str]:
    return [mode for mode in (modes or {}).values() if mode != UNWIRED]


def after_install(modes: Wiring | None, queues: Sequence[str], *, observe: bool) -> dict[str, str]:
    """With no queues named: all, also those made later. Queues wired before stay so."""
    mode = OBSERVE if observe else ENFORCE
    return {**(modes or {}), **dict.fromkeys(queues, mode)} if queues else {EVERY_QUEUE: mode}


def after_uninstall(modes: Wiring | None, queues: Sequence[str]) -> dict[str, str]:
    """Empty if no queue is left."""
    modes = {EVERY_QUEUE: ENFORCE} if modes is None else modes
    left = {**modes, **dict.fromkeys(queues, UNWIRED)}
    if not queues or not in_force(left):
        return {}
    if unknown := [each for each in queues if each not in modes and EVERY_QUEUE not in modes]:
        raise UsageError(f"queue {unknown[0]!r} is not wired")
    return left


def has(target: str) -> bool:
    return os.path.exists(mark_path(target))


def targets() -> list[str]:
    return sorted({mark for folder in two_copies.paths(_MARKS) for mark in files.names_in(folder)})
