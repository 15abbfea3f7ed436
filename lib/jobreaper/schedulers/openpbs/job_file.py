"""The MOM's binary file of a job, for what an event does not tell."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress

from jobreaper import files
from jobreaper.schedulers.pbs import moms


def attribute(mom_priv: str, label: str, name: str) -> str:
    """Empty if it is not known.

    Each is saved as a `struct svrattrl`, then its name and value. That ends with the lengths of
    the name, of a resource's name and of the value, some flags, and padding that may hold anything.
    A user's text has no NUL, and so cannot imitate those lengths.
    """
    lengths = (len(name) + 1).to_bytes(4, sys.byteorder) + bytes(4)
    pattern = rb"(?s)%s.{8,12}%s\0([^\0]*)" % (re.escape(lengths), name.encode())
    with suppress(OSError):
        stored = files.read_plain(f"{mom_priv}/jobs/{label}.JB", moms.MAX_FILE_BYTES)
        if len(found := re.findall(pattern, stored)) == 1:
            return os.fsdecode(found[0])
    return ""
