"""What `install` has wired on this node: an empty file for each target."""

from __future__ import annotations

import os

FOLDER = "/var/lib/jobreaper/wired"


def has(target: str) -> bool:
    return os.path.exists(f"{FOLDER}/{target}")


def targets() -> list[str]:
    return sorted(os.listdir(FOLDER)) if os.path.isdir(FOLDER) else []
