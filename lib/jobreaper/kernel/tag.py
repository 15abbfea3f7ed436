"""The tag: a value in the file-locks limit, which Linux does not use and children inherit."""

from __future__ import annotations

import resource

from jobreaper.model import TAG_BASE, TAG_BITS, digest

_RLIMIT_LOCKS = 10  # the same on every architecture; Python has no name for it


def for_key(key: str) -> int:
    return TAG_BASE + digest(key) % (1 << TAG_BITS)


def is_free(pid: int) -> bool:
    return resource.prlimit(pid, _RLIMIT_LOCKS) == (resource.RLIM_INFINITY,) * 2


def apply(pid: int, tag: int) -> bool:
    """Tags a process, unless an outer job or the site has set that limit."""
    try:
        if not is_free(pid):
            return False
        resource.prlimit(pid, _RLIMIT_LOCKS, (tag, tag))
    except OSError:
        return False
    return True
