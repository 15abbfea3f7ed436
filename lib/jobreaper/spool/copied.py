"""Checks of a folder that `--spool` names, so that a wrong one is not read as an empty spool."""

from __future__ import annotations

import os

from jobreaper import files
from jobreaper.errors import UsageError
from jobreaper.spool import append


def require_spool(folder: str) -> None:
    if not os.path.isdir(f"{folder}/jobs"):
        raise UsageError(f"{folder}: not a spool, as it has no folder named jobs")


def require_index(folder: str) -> None:
    require_spool(folder)
    if not os.path.exists(append.index_path(folder)) and files.names_in(f"{folder}/jobs"):
        raise UsageError(f"{folder}: its index is missing; `jobreaper collect --spool` needs none")
