"""The records whose copy has not reached its owner's home, one note for each, for `sweep`.

A note has a line for each try: its time, and the record's path. The writer of the copy has given
up root by the time that it succeeds, so it only empties the note, which it holds open.
"""

from __future__ import annotations

import binascii
import os
import time
from contextlib import suppress

from jobreaper import files, state

_FOLDER = f"{state.RUN_FOLDER}/copies-due"
_LEAST_PAUSE = 90.0  # more than a writer's lifetime
_TRIED_FOR = 86400.0
_MAX_BYTES = 1 << 20


def note_try(path: str) -> int:
    """Gives the descriptor for `settle`."""
    files.make_folders(_FOLDER)
    name = binascii.crc32(os.fsencode(path))
    note = os.open(f"{_FOLDER}/{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.write(note, os.fsencode(f"{time.time()} {path}\n"))
    return note


def settle(note: int) -> None:
    os.ftruncate(note, 0)


def to_try_again() -> list[str]:
    """The records' paths. Each pause is as long as all before it, so a hung home gets few writers.

    Removes the notes that are settled, damaged or a day old.
    """
    now, paths = time.time(), []
    for note in (f"{_FOLDER}/{name}" for name in files.names_in(_FOLDER)):
        with suppress(ValueError, IndexError):
            lines = os.fsdecode(files.read_plain(note, _MAX_BYTES)).splitlines()
            first_time, path = lines[0].split(" ", 1)
            first, last = float(first_time), float(lines[-1].partition(" ")[0])
            if now - first < _TRIED_FOR:
                if now - last >= max(_LEAST_PAUSE, last - first):
                    paths.append(path)
                continue
        files.remove(note)
    return paths
