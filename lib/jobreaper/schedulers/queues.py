"""What an adapter's `queue.read` gives."""

from __future__ import annotations

from jobreaper.light_typing import NamedTuple


class Queue(NamedTuple):
    numbers: set[str]  # of every job in it; an array or a cluster has one
    servers: frozenset[str] = frozenset()  # the short names that it speaks for, where ids have any
