"""Types of columns that take whatever a record may hold, alike on both databases.

One value that a database refused would keep its node's records out for good.
"""

from __future__ import annotations

import json
import re

import sqlalchemy

from jobreaper.light_typing import Any

_MARK = "\ufffd"
_UNFIT = re.compile(f"[\0\ud800-\udfff{_MARK}]")
_MARKED = re.compile(f"{_MARK}([0-9a-f]{{4}})")
_LONGEST_KEY = 255  # PostgreSQL refuses an entry of an index above 2,700 bytes
_LARGEST_COUNT = 1 << 40  # SQLite fails a sum of integers above 2^63
_LARGEST_AMOUNT = 1e30


class Text(sqlalchemy.TypeDecorator):  # type: ignore[type-arg]
    """NUL and lone surrogates are stored as U+FFFD and four hex digits, and read back whole."""

    impl = sqlalchemy.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        if value is None:
            return None
        return _UNFIT.sub(lambda found: f"{_MARK}{ord(found[0]):04x}", str(value))

    def process_result_value(self, value: Any, dialect: Any) -> str | None:
        if value is None or _MARK not in value:
            return value
        return _MARKED.sub(lambda found: chr(int(found[1], 16)), value)


class Key(Text):
    """Text that is part of an index."""

    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        return super().process_bind_param(value and value[:_LONGEST_KEY], dialect)


class Texts(sqlalchemy.TypeDecorator):  # type: ignore[type-arg]
    """A tuple of texts, as JSON."""

    impl = sqlalchemy.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: Any, dialect: Any) -> tuple[str, ...] | None:
        return None if value is None else tuple(json.loads(value))


class Count(sqlalchemy.TypeDecorator):  # type: ignore[type-arg]
    """A whole number. One that is absurdly large is not known."""

    impl = sqlalchemy.BigInteger
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> int | None:
        return int(value) if _is_below(value, _LARGEST_COUNT) else None

    def process_result_value(self, value: Any, dialect: Any) -> int | None:
        return None if value is None else int(value)  # PostgreSQL's sums are decimals


class Amount(sqlalchemy.TypeDecorator):  # type: ignore[type-arg]
    """Seconds, bytes and the like. One that is absurdly large is not known."""

    impl = sqlalchemy.Float(precision=53)
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> float | None:
        if not _is_below(value, _LARGEST_AMOUNT):
            return None
        # PostgreSQL fails a division whose result is too small to hold.
        return float(value) if abs(value) > 1 / _LARGEST_AMOUNT else 0.0


def _is_below(value: Any, limit: float) -> bool:
    return isinstance(value, (int, float)) and abs(value) < limit
