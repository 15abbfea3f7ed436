"""What `install` noted of this node's Torque, which the hooks read."""

from __future__ import annotations

import json
from typing import NamedTuple

from jobreaper.schedulers import queue_modes
from jobreaper.schedulers.torque import NAME

NOTES = queue_modes.notes_path(NAME)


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
    """None if the queue is not ours."""
    return queue_modes.mode_of(queue_modes.read(NAME), queue)
