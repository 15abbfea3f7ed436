"""What a sweep did, and what it notes for the next. To lose the memo only repeats some work."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from jobreaper import files
from jobreaper.light_typing import NamedTuple
from jobreaper.spool import live

_PATH = f"{live.FOLDER}/sweep.json"


class Deed(NamedTuple):
    job: str | None
    what: str
    undone: bool = False  # something is left for a person, or for a later sweep


@dataclass
class Memo:
    boot_id: str = ""  # the boot in which the older records were last closed
    trees: dict[str, list[float]] = field(default_factory=dict)  # by job: digest, count, uptime
    witness_heard: float = 0.0  # the uptime of the latest signal that a sweep has read
    swept: float = 0.0  # the uptime of the last sweep
    asked: dict[str, float] = field(default_factory=dict)  # jobs looked up lately, and when
    reported: list[str] = field(default_factory=list)  # processes that a rule has reported

    @classmethod
    def load(cls) -> Memo:
        try:
            with open(_PATH, "rb") as file:
                return cls(**json.load(file))
        except (FileNotFoundError, TypeError, ValueError):
            return cls()

    def save(self) -> None:
        files.replace(_PATH, json.dumps(asdict(self)).encode())
