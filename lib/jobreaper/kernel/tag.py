"""The tag: a value in the file-locks limit, which Linux does not use and children inherit.

Only the soft limit holds it, or `ulimit -x unlimited` would fail the job. So that this command does
not shed the tag, the soft limit on real-time CPU holds it too: there it means 146,000 years.
"""

from __future__ import annotations

import resource

from jobreaper.model import TAG_BASE, TAG_BITS, digest, is_tag

_RLIMIT_LOCKS = 10  # the same on every architecture; Python has no name for it


def for_key(key: str) -> int:
    return TAG_BASE + digest(key) % (1 << TAG_BITS)


def is_free(pid: int, *, replacing: bool = False) -> bool:
    """`replacing` is as for `apply`."""
    soft, _ = resource.prlimit(pid, resource.RLIMIT_RTTIME)
    return _is_unused(pid, _RLIMIT_LOCKS, replacing) and (replacing or not is_tag(soft))


def apply(pid: int, tag: int, *, replacing: bool = False) -> bool:
    """Tags a process, unless the site has set that limit, or an outer job has.

    A daemon that a job has restarted hands that job's tag on, but starts jobs that are not part of
    it. So a scheduler's hook is `replacing` any tag.
    """
    try:
        if not is_free(pid, replacing=replacing):
            return False
        for limit in (_RLIMIT_LOCKS, resource.RLIMIT_RTTIME):
            if _is_unused(pid, limit, replacing):
                resource.prlimit(pid, limit, (tag, resource.RLIM_INFINITY))
    except OSError:
        return False
    return True


def _is_unused(pid: int, limit: int, may_hold_tag: bool) -> bool:
    soft, hard = resource.prlimit(pid, limit)
    return hard == resource.RLIM_INFINITY and (soft == hard or (may_hold_tag and is_tag(soft)))
