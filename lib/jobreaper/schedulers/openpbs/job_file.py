"""The MOM's binary file of a job, for what an event does not tell."""

from __future__ import annotations

import os
from contextlib import suppress

from jobreaper import files
from jobreaper.schedulers.pbs import moms


def attribute(mom_priv: str, label: str, name: str) -> str:
    """Empty if it is not known, or if a user's text has that name for its whole value."""
    with suppress(OSError):
        stored = files.read_plain(f"{mom_priv}/jobs/{label}.JB", moms.MAX_FILE_BYTES)
        _, *found = stored.split(b"\0%s\0" % name.encode())
        if len(found) == 1:
            return os.fsdecode(found[0].partition(b"\0")[0])
    return ""
