"""Order processes as a tree, the way `ps f` draws it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from jobreaper.light_typing import Any, TypeVar

Entry = TypeVar("Entry", bound=Mapping[str, Any])

_DEEPEST_INDENT = 12


def walk(entries: Iterable[Entry]) -> Iterator[tuple[str, Entry]]:
    """Each entry with its indent. Entries have a `pid`, a `ppid` and a `start`."""
    ordered = sorted(entries, key=lambda entry: (entry["start"], entry["pid"]))
    children: dict[int | None, list[int]] = defaultdict(list)
    position_of: dict[int, int] = {}
    for position, entry in enumerate(ordered):
        children[position_of.get(entry["ppid"])].append(position)
        position_of[entry["pid"]] = position
    stack = [(position, 0) for position in reversed(children[None])]
    while stack:
        position, depth = stack.pop()
        yield ("  " * (min(depth, _DEEPEST_INDENT) - 1) + "`- " if depth else ""), ordered[position]
        stack += [(child, depth + 1) for child in reversed(children[position])]
