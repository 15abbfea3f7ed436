"""What `install` noted of this node's Torque, which the hooks read."""

from __future__ import annotations

import json
from typing import NamedTuple

from jobreaper.policy import ENFORCE
from jobreaper.schedulers import hook_files

NOTES = f"{hook_files.STATE_FOLDER}/torque.json"
EVERY_QUEUE = "*"
UNWIRED = "unwired"  # a queue that is an exception to EVERY_QUEUE


class Notes(NamedTuple):
    mom_priv: str
    modes: dict[str, str]  # by queue
    links: dict[str, str]  # where the site's hooks that were links pointed

    def to_json(self) -> str:
        return json.dumps({"format": 1, **self._asdict()}, indent=2) + "\n"


def read() -> Notes | None:
    try:
        with open(NOTES, encoding="utf-8") as file:
            stored = json.load(file)
    except FileNotFoundError:
        return None
    return Notes(*(stored[field] for field in Notes._fields))


def mode_of(queue: str) -> str | None:
    """None if the queue is not ours. Hooks that were copied in by hand serve every queue."""
    notes = read()
    mode = notes.modes.get(queue, notes.modes.get(EVERY_QUEUE)) if notes else ENFORCE
    return None if mode == UNWIRED else mode
