"""Root's policy files as they were last parsed, so that no hook has to load YAML for them."""

from __future__ import annotations

import marshal
import os
import sys
from contextlib import suppress

from jobreaper import files
from jobreaper.light_typing import Any
from jobreaper.model import Stage, file_name
from jobreaper.policy import Rule

_FOLDER = "/run/jobreaper/policy"
_KINDS: dict[str, Any] = {"Stage": Stage, "Rule": Rule}


def parse(content: bytes, path: str, *, remember: bool) -> dict[str, Any]:
    """What is remembered counts only for the same bytes, read by the same code."""
    parser = os.stat(os.path.join(os.path.dirname(__file__), "config_syntax.py"))
    key = (content, sys.hexversion, parser.st_ino, parser.st_ctime_ns)
    place = f"{_FOLDER}/{file_name(path)}"
    if remember:
        with suppress(OSError, EOFError, ValueError, TypeError), open(place, "rb") as file:
            stored_key, stored = marshal.load(file)
            if stored_key == key:
                return dict(_revived(stored))
    from jobreaper import config_syntax  # YAML is slow to import

    settings = config_syntax.parse(content, path)
    if remember:
        with suppress(OSError):
            files.make_folders(_FOLDER)
            files.replace(place, marshal.dumps((key, _plain(settings))), 0o600)
    return settings


def _plain(value: Any) -> Any:
    """The settings hold no list, so one can stand for a value of our own kinds."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, (Stage, Rule)):
        return [type(value).__name__, *value]
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


def _revived(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _revived(each) for key, each in value.items()}
    if isinstance(value, list):
        return _KINDS[value[0]](*value[1:])
    return tuple(map(_revived, value)) if isinstance(value, tuple) else value
