"""A hook's arguments, as Torque 2.5 to 6.1 and OpenPBS give them. Each form adds to an older."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jobreaper.light_typing import NamedTuple

_FIELDS = {
    "prologue": "label owner group name requested queue account script",
    "epilogue": "label owner group name session requested used queue account status script",
}


class Call(NamedTuple):
    label: str  # such as 16[3].server
    id: str
    task: str
    owner: str
    name: str
    queue: str  # OpenPBS does not tell its prologue
    exit_status: int | None


def parse(kind: str, arguments: Sequence[str]) -> Call:
    given = dict(zip(_FIELDS[kind].split(), arguments))
    if "owner" not in given:
        raise ValueError(f"a {kind} needs at least a job's id and its owner")
    status = given.get("status", "")
    return Call(
        given["label"],
        *split_label(given["label"]),
        given["owner"],
        given.get("name", ""),
        given.get("queue", ""),
        int(status) if re.fullmatch(r"-?\d+", status) else None,
    )


def split_label(label: str) -> tuple[str, str]:
    """The job's number and its task in an array. `$job_suffix_alias` and clones add to them."""
    if match := re.fullmatch(r"([\w-]+)(?:\[(\d+)\])?(?:\.[\w.@-]+)?", label):
        return match[1], match[2] or ""
    raise ValueError(f"{label!r} is not a job's id")
