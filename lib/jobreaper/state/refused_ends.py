"""The `end` events that the spool refused, one file for each job, until `sweep` can write them.

Format 1 is a list of the record's path and the event, so it has no room for a version.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress

from jobreaper import files, state
from jobreaper.model import Event, TrackedJob
from jobreaper.spool import append
from jobreaper.state.formats import Kind

_FOLDER = f"{state.RUN_FOLDER}/refused-ends"
_KIND = Kind(
    1,
    [str, {"event": str, "part?": str}],
    "remove it; the job's record then stays open until the next boot",
)


def keep(tracked: TrackedJob, end: Event) -> None:
    """Without its end, a record that has begun would seem to run for ever."""
    note = json.dumps([f"{tracked.spool}/{append.record_name(tracked.job)}", end])
    with suppress(OSError):
        if os.geteuid() == 0:
            files.make_folders(_FOLDER)
            files.replace(f"{_FOLDER}/{tracked.job.key}", note.encode(), 0o600)


def job_keys() -> list[str]:
    return files.names_in(_FOLDER)


def read(key: str) -> tuple[str, Event] | None:
    """The record's path, and the event. Raises Unreadable."""
    return _KIND.read(f"{_FOLDER}/{key}", lambda stored: (stored[0], stored[1]))


def remove(key: str) -> None:
    files.remove(f"{_FOLDER}/{key}")
