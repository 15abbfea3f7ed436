"""environment.json: the variables that find the schedulers' commands, as `install` had them.

Format 1 is written with no version, as earlier releases pass every key on to those commands.
"""

from __future__ import annotations

import json
from collections.abc import Mapping

from jobreaper.state import two_copies
from jobreaper.state.formats import Kind

NAME = "environment.json"
_KIND = Kind(1, {str: str}, "remove it, and run install again")


def path() -> str:
    return two_copies.in_force(NAME)


def read() -> dict[str, str]:
    """Raises Unreadable: without these variables a command might ask another cluster."""
    return _KIND.read(path(), dict) or {}


def as_text(variables: Mapping[str, str]) -> str:
    return json.dumps(variables, indent=2, sort_keys=True) + "\n"
