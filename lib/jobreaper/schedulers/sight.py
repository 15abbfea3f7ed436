"""A node as its scheduler shows it."""

from __future__ import annotations

from jobreaper.light_typing import NamedTuple


class Sight(NamedTuple):
    parts: frozenset[str]  # what can be drained on its own: its queue instances, or the node
    closed: frozenset[str]  # those that are, by anyone
    jobs: int  # sisters' and slaves' too, and suspended ones
    note: str = ""
