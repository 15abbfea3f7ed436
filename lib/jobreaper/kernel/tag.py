"""The tag: a value in the file-locks limit, which Linux does not use and children inherit.

Only the soft limit holds it, or `ulimit -x unlimited` would fail the job. So that this command does
not shed the tag, the soft limit on real-time CPU holds it too: there it means 146,000 years.
"""

from __future__ import annotations

import resource

from jobreaper.model import TAG_BASE, TAG_BITS, digest, is_tag

_RLIMIT_LOCKS = 10  # the same on every architecture; Python has no name for it
_UNLIMITED = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)


def for_key(key: str) -> int:
    return TAG_BASE + digest(key) % (1 << TAG_BITS)


def is_free(pid: int) -> bool:
    soft, _ = resource.prlimit(pid, resource.RLIMIT_RTTIME)
    has_outer_tag = is_tag(soft)
    return resource.prlimit(pid, _RLIMIT_LOCKS) == _UNLIMITED and not has_outer_tag


def apply(pid: int, tag: int) -> bool:
    """Tags a process, unless an outer job or the site has set that limit."""
    try:
        if not is_free(pid):
            return False
        for limit in (_RLIMIT_LOCKS, resource.RLIMIT_RTTIME):
            if resource.prlimit(pid, limit) == _UNLIMITED:
                resource.prlimit(pid, limit, (tag, resource.RLIM_INFINITY))
    except OSError:
        return False
    return True
