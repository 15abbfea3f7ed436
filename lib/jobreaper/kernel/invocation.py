"""How a process was started, and the paths that it has open. Call these in a child."""

from __future__ import annotations

import os
from contextlib import suppress

_MOST_BYTES = 65536


def arguments(pid: int) -> list[str]:
    """May block for ever."""
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        return os.fsdecode(file.read(_MOST_BYTES)).removesuffix("\0").split("\0")


def open_paths(pid: int) -> set[str]:
    """The files themselves are not touched. Raises OSError where we may not look."""
    paths = set()
    for name in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            paths.add(os.readlink(f"/proc/{pid}/fd/{name}").removesuffix(" (deleted)"))
    return paths


def group(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as file:
        return int(file.read().partition(b"\nGid:")[2].split()[0])
