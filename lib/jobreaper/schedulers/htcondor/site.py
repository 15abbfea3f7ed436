"""What `install` noted of this node's HTCondor."""

from __future__ import annotations

from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers import notes
from jobreaper.schedulers.htcondor import NAME

NOTES = notes.path(NAME)
WRAPPER_NAME = "job_wrapper"


class Notes(NamedTuple):
    mode: str
    drop_in: str
    starter_log: str  # a slot's has its name after a dot

    def to_json(self) -> str:
        return notes.as_text(self._asdict())


def read() -> Notes | None:
    stored = notes.read(NAME)
    return Notes(*(stored[field] for field in Notes._fields)) if stored else None
