"""The file in which `install` notes, for the hooks and for `uninstall`, what it has wired."""

from __future__ import annotations

import json
from collections.abc import Mapping

from jobreaper.errors import Failure
from jobreaper.light_typing import Any
from jobreaper.schedulers import hook_files


def path(scheduler: str) -> str:
    return f"{hook_files.STATE_FOLDER}/{scheduler}.json"


def as_text(fields: Mapping[str, Any]) -> str:
    return json.dumps({"format": 1, **fields}, indent=2) + "\n"


def read(scheduler: str) -> dict[str, Any] | None:
    try:
        with open(path(scheduler), "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return None
    except (TypeError, ValueError):
        raise Failure(f"{path(scheduler)} is damaged: remove it, and run install again") from None
