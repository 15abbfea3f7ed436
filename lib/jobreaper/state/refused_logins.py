"""The nodes that have refused root's ssh, one empty file for each.

Its time is that of the last try. It has no room for a version: in format 1 its name is the node's.
"""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress

from jobreaper import files, state
from jobreaper.model import file_name

PAUSE = 10.0  # seconds between two tries; twice what sshd charges for a refusal by default

_FOLDER = f"{state.RUN_FOLDER}/refused-logins"


def note(node: str) -> None:
    with suppress(OSError):
        files.make_folders(_FOLDER)
        files.replace(_path(node), b"", 0o600)  # or a user could hold its lock
        os.utime(_path(node), (time.time(), time.time()))


def forget(node: str) -> None:
    with suppress(OSError):
        os.unlink(_path(node))


def take_turn(node: str) -> bool:
    """Whether to try that node now. Of those who ask after the pause, only the first may."""
    try:
        with open(_path(node), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if seconds_left(node):
                return False
            os.utime(_path(node), (time.time(), time.time()))
    except BlockingIOError:
        return False
    except OSError:  # as a rule, it has refused nothing
        pass
    return True


def seconds_left(node: str) -> float:
    try:
        age = time.time() - os.path.getmtime(_path(node))
    except OSError:
        return 0.0
    return min(PAUSE, PAUSE - age) if abs(age) < PAUSE else 0.0  # the clock may have been set back


def _path(node: str) -> str:
    return f"{_FOLDER}/{file_name(node)}"
