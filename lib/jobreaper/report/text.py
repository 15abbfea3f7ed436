"""Small pieces of text for people: escaped words, amounts, tables and trees."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from jobreaper.light_typing import Any, TypeVar

Entry = TypeVar("Entry", bound=Mapping[str, Any])

_DEEPEST_INDENT = 12


def escaped(text: str) -> str:
    """A user's words with nothing in them that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":  # a byte that was not UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode()


def moment(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86400)
    if not hours:
        return f"{minutes}m{int(seconds % 60):02}s"
    return f"{days}d{hours % 24:02}h" if days else f"{hours}h{minutes % 60:02}m"


def size(byte_count: int) -> str:
    for unit, factor in (("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20)):
        if byte_count >= factor:
            return f"{byte_count / factor:.{1 if byte_count < 10 * factor else 0}f}{unit}"
    return f"{byte_count >> 10}K"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Aligned lines; `right` names the columns of numbers. Escapes every cell."""
    return side_by_side(list(zip(*rows)), right)


def side_by_side(columns: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """As `table`, for columns."""
    cells = [each if "".join(each).isprintable() else list(map(escaped, each)) for each in columns]
    places = (f"%{'' if n in right else '-'}{max(map(len, each))}s" for n, each in enumerate(cells))
    line = "  ".join(places)
    return [(line % row).rstrip() for row in zip(*cells)]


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
