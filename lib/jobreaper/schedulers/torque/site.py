"""What `install` noted of this node's Torque, which the hooks read."""

from __future__ import annotations

from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers import notes, queue_modes
from jobreaper.schedulers.torque import NAME

NOTES = notes.path(NAME)


class Notes(NamedTuple):
    mom_priv: str
    modes: dict[str, str]  # by queue
    links: dict[str, str]  # where the site's hooks that were links pointed

    def to_json(self) -> str:
        return notes.as_text(self._asdict())


def read() -> Notes | None:
    stored = notes.read(NAME)
    return Notes(*(stored[field] for field in Notes._fields)) if stored else None


def mode_of(queue: str) -> str | None:
    """None if the queue is not ours."""
    return queue_modes.mode_of(queue_modes.read(NAME), queue)
