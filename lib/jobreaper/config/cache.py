"""Root's policy files as they were last parsed, so that no hook has to load YAML for them."""

from __future__ import annotations

import marshal
import os
import sys
from contextlib import suppress

from jobreaper import files
from jobreaper.config.policy import Rule, Spare
from jobreaper.light_typing import Any
from jobreaper.model import Stage, file_name

_FOLDER = "/run/jobreaper/policy"  # its key stands in for a version, and a damaged file is replaced
_KINDS: dict[str, Any] = {"Stage": Stage, "Rule": Rule, "Spare": Spare}
_LIBRARY = os.path.dirname(os.path.dirname(__file__))
# Every module that has a say in what a file means, or in how that is stored.
_PARSER_FILES = (
    "config/cache.py",
    "config/syntax.py",
    "model.py",
    "config/policy.py",
    "schedulers/__init__.py",
    "units.py",
)


def parse(content: bytes, path: str, *, remember: bool) -> dict[str, Any]:
    """What is remembered counts only for the same bytes, read by the same code."""
    key = (content, sys.hexversion, _parser_version())
    place = f"{_FOLDER}/{file_name(path)}"
    if remember:
        with (
            suppress(OSError, EOFError, LookupError, ValueError, TypeError),
            open(place, "rb") as file,
        ):
            stored_key, stored = marshal.load(file)
            if stored_key == key:
                return dict(_revived(stored))
    from jobreaper.config import syntax  # YAML is slow to import

    settings = syntax.parse(content, path)
    if remember:
        with suppress(OSError):
            files.make_folders(_FOLDER)
            files.replace(place, marshal.dumps((key, _plain(settings))), 0o600)
    return settings


def _parser_version() -> tuple[tuple[int, int], ...]:
    found = (os.stat(os.path.join(_LIBRARY, name)) for name in _PARSER_FILES)
    return tuple((each.st_ino, each.st_ctime_ns) for each in found)


def _plain(value: Any) -> Any:
    """The settings hold no list, so one can stand for a value of our own kinds."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, (Stage, Rule, Spare)):
        return [type(value).__name__, *value]
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


def _revived(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _revived(each) for key, each in value.items()}
    if isinstance(value, list):
        return _KINDS[value[0]](*value[1:])
    return tuple(map(_revived, value)) if isinstance(value, tuple) else value
