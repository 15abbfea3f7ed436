"""Whether our root folder is that of a running system."""

from __future__ import annotations

import os


def is_inside() -> bool:
    """If so, any process that /proc shows belongs to another system: the one that builds ours."""
    try:
        return not os.path.samefile("/proc/1/root", "/")
    except OSError:  # only root may look there, and `hidepid` hides even the folder
        return not os.path.exists("/proc/self")
