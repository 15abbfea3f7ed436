"""What `install` noted of this node's HTCondor."""

from __future__ import annotations

import json
from typing import NamedTuple

from jobreaper.schedulers import hook_files

NOTES = f"{hook_files.STATE_FOLDER}/htcondor.json"
WRAPPER_NAME = "job_wrapper"


class Notes(NamedTuple):
    mode: str
    drop_in: str
    starter_log: str  # a slot's has its name after a dot

    def to_json(self) -> str:
        return json.dumps({"format": 1, **self._asdict()}, indent=2) + "\n"


def read() -> Notes | None:
    try:
        with open(NOTES, encoding="utf-8") as file:
            stored = json.load(file)
    except FileNotFoundError:
        return None
    return Notes(*(stored[field] for field in Notes._fields))
