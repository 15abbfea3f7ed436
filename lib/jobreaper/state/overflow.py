"""Where a file of /run/jobreaper lies while /run is full. A link stands in its place.

A link takes none of a tmpfs's room, and every reader follows it: shell scripts and earlier releases
too. The file keeps its own format. After a reboot no link is left, and `sweep` removes the file.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from jobreaper import files, state

_FOLDER = f"{state.FOLDER}/run-overflow"
_TIME_TO_LINK = 600.0


def write(path: str, content: bytes) -> None:
    """Raises OSError if there is no room here either, or if others could change the file."""
    target = f"{_FOLDER}/{os.path.relpath(path, state.RUN_FOLDER).replace('/', '+')}"
    files.make_folders(_FOLDER)
    _check_folder()
    files.replace(target, content)
    folder, name = os.path.split(path)
    draft = f"{folder}/.{name}.{os.getpid()}"
    files.remove(draft)
    os.symlink(target, draft)
    os.replace(draft, path)


def remove_unused() -> None:
    if names := files.names_in(_FOLDER):
        _check_folder()
    for name in names:
        target, link = f"{_FOLDER}/{name}", f"{state.RUN_FOLDER}/{name.replace('+', '/')}"
        with suppress(FileNotFoundError):
            if not os.path.islink(link) and time.time() - os.path.getmtime(target) > _TIME_TO_LINK:
                files.remove(target)


def _check_folder() -> None:
    """A job's file says which processes get a signal."""
    if weak := files.writable_by_others(_FOLDER):
        raise OSError(f"{_FOLDER} refused, as others than root can write to {weak}")
