"""How every JSON file of state is read, checked and given its version.

A file with no "format" has format 1. A new field needs no new format, as readers pass over fields
that they do not know. A change of meaning does.

A shape says what a value must look like:

    str, int, float, bool, None   that type; `float` takes any number, and `object` anything
    frozenset({"a", "b"})         one of these words
    (shape, shape)                either
    [shape]                       a list of any length
    [shape, shape]                a list of just these
    {str: shape}                  an object with any keys
    {"a": shape, "b?": shape}     an object that has "a", and may have "b"
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.light_typing import Any, NamedTuple, TypeVar

Value = TypeVar("Value")

MAX_MIB = 32
PROCESS_ID = [int, int]
_LARGEST = 1 << 64

_BY_ANNOTATION: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "str | None": (str, None),
    "list[str]": [str],
    "tuple[str, ...]": [str],
    "tuple[int, ...]": [int],
    "Sequence[int] | None": ([int], None),
    "ProcessId | None": (PROCESS_ID, None),
    "tuple[ProcessId, ...]": [PROCESS_ID],
}


class Unreadable(Failure):
    """A file of state is damaged, or has a later format. What it said is unknown, not empty."""

    def __init__(self, path: str, problem: str, mend: str) -> None:
        super().__init__(f"{path} {problem}: {mend}")
        self.path = path


class Kind(NamedTuple):
    format: int  # the one that this release writes, and the latest that it reads
    shape: Any
    mend: str  # what the admin does about a damaged file

    def read(self, path: str, parse: Callable[[Any], Value]) -> Value | None:
        """None if there is no such file. Raises Unreadable."""
        try:
            stored = json.loads(files.read_whole(path, MAX_MIB))
            found = stored.pop("format", 1) if isinstance(stored, dict) else 1
            check(found, int, "format")
            if found > self.format:
                problem = f"has format {found}, which needs a later jobreaper"
                raise Unreadable(path, problem, f"upgrade, or {self.mend}")
            check(stored, self.shape)
            return parse(stored)
        except FileNotFoundError:
            return None
        except json.JSONDecodeError:
            reason = "it is not JSON"
        except (files.Refused, RecursionError, TypeError, ValueError) as error:
            reason = str(error).removeprefix(f"{path}: ")
        raise Unreadable(path, f"is damaged ({reason})", self.mend)

    def text(self, fields: Mapping[str, Any], indent: int | None = None) -> str:
        return json.dumps({"format": self.format, **fields}, indent=indent)


def shape_of(kind: type) -> dict[str, Any]:
    """By the annotations of a named tuple or a dataclass. Its constructor finds what is missing."""
    annotations = kind.__annotations__.items()
    return {f"{name}?": _BY_ANNOTATION.get(written, object) for name, written in annotations}


def check(value: Any, shape: Any, name: str = "its content") -> None:
    """Raises ValueError, which names the field."""
    if not _fits(value, shape, name):
        raise ValueError(f"{name} is not what it should be")


def _fits(value: Any, shape: Any, name: str) -> bool:
    if isinstance(shape, type):
        if shape in (int, float):  # NaN is not smaller either
            return isinstance(value, (int, shape)) and -_LARGEST < value < _LARGEST
        return isinstance(value, shape)
    if isinstance(shape, frozenset):
        return isinstance(value, str) and value in shape
    if isinstance(shape, tuple):
        return any(_fits(value, each, name) for each in shape)
    if isinstance(shape, list):
        if not isinstance(value, list):
            return False
        shapes = shape * len(value) if len(shape) == 1 else shape
        return len(shapes) == len(value) and all(map(_fits, value, shapes, [name] * len(value)))
    if isinstance(shape, dict):
        return isinstance(value, dict) and _has_fields(value, shape, name)
    return value is None


def _has_fields(value: dict[str, Any], shape: dict[Any, Any], name: str) -> bool:
    if str in shape:
        return all(_fits(each, shape[str], name) for each in value.values())
    for key, wanted in shape.items():
        if (field := key.removesuffix("?")) in value:
            found = value[field]
            # Most are plainly right, and `ps` reads hundreds of files.
            if type(found) is not wanted or (wanted in (int, float) and not abs(found) < _LARGEST):
                check(found, wanted, field)
        elif field == key:
            raise ValueError(f"it lacks {field}")
    return True
