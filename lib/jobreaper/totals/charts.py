"""Bar charts as inline SVG. page.py's style colours each field's bars."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import date

from jobreaper.report import text
from jobreaper.totals import wording
from jobreaper.totals.markup import Markup, tag
from jobreaper.totals.summary import Row

_WIDTH = 400
_AXIS = 46  # the room for the numbers on its left
_TOP, _BASE, _HEIGHT = 8, 138, 158
_MOST_DATES = 5
_WIDEST_BAR = 40.0
_LINE = 21
_NAMES, _VALUES = 124, 52  # the room on each side of a ranking's bars
_LONGEST_NAME = 18
_THINNEST = 0.8  # so that a small amount is still seen


def trend(days: Sequence[Row], fields: Sequence[str], title: str) -> Markup:
    """A bar for each day, stacked from the fields. A day that is not known is shaded."""
    ticks = _ticks(max(_sum(day, fields) for day in days), is_count="cpu_hours" not in fields)
    scale, step = (_BASE - _TOP) / ticks[-1], (_WIDTH - _AXIS) / len(days)
    width = min(_WIDEST_BAR, step * 0.72 if step > 4 else step)
    parts = []
    for position, day in enumerate(days):
        if day[fields[0]] is None:
            area = {"x": _AXIS + position * step, "y": _TOP, "height": _BASE - _TOP}
            parts.append(tag("rect", **area, width=f"{step:.2f}", class_="unknown"))
    for tick in ticks:
        y = _BASE - tick * scale
        parts.append(tag("line", x1=_AXIS, x2=_WIDTH, y1=y, y2=y, class_=None if tick else "base"))
        parts.append(tag("text", _tick(tick), x=_AXIS - 6, y=y + 4, text_anchor="end"))
    for position, day in enumerate(days):
        middle = _AXIS + (position + 0.5) * step
        for field, start, length in _stacked(day, fields, scale):
            area = {"x": middle - width / 2, "y": _BASE - start - length, "height": length}
            tip = _tip(day["day"], day, field)
            parts.append(tag("rect", tip, **area, width=f"{width:.2f}", class_=field))
        if position % math.ceil(len(days) / _MOST_DATES) == 0 and middle < _WIDTH - 18:
            when = date.fromisoformat(day["day"])
            label = f"{when:%b %Y}" if len(days) > 300 else f"{when.day} {when:%b}"
            parts.append(tag("text", label, x=middle, y=_HEIGHT - 4, text_anchor="middle"))
    return _svg(parts, _HEIGHT, title)


def ranking(groups: Sequence[Row], key: str, fields: Sequence[str], title: str) -> Markup:
    scale = (_WIDTH - _NAMES - _VALUES) / max(_sum(group, fields) for group in groups)
    parts = []
    for position, group in enumerate(groups):
        top, end = position * _LINE, 0.0
        name = wording.key_of(group, key)
        shown = wording.name(text.escaped(name), _LONGEST_NAME)
        # An svg of its own cuts off a name in wide letters.
        label = tag("text", tag("title", name), shown, y=14, class_="name")
        parts.append(tag("svg", label, y=top, width=_NAMES - 6, height=_LINE))
        for field, start, length in _stacked(group, fields, scale):
            area = {"x": _NAMES + start, "y": top + 3, "width": length, "height": _LINE - 7}
            parts.append(tag("rect", _tip(name, group, field), **area, class_=field))
            end = start + length
        value = wording.number(_sum(group, fields))
        parts.append(tag("text", value, x=_NAMES + end + 5, y=top + 14))
    return _svg(parts, len(groups) * _LINE, title)


def _svg(parts: Sequence[Markup], height: int, title: str) -> Markup:
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=title)


def _sum(row: Row, fields: Sequence[str]) -> float:
    return sum(row[field] or 0 for field in fields)


def _stacked(row: Row, fields: Sequence[str], scale: float) -> Iterator[tuple[str, float, float]]:
    start = 0.0
    for field in filter(row.get, fields):
        yield field, start, (length := max(_THINNEST, row[field] * scale))
        start += length


def _tip(name: str, row: Row, field: str) -> Markup:
    return tag("title", f"{name}: {wording.COLUMNS[field]} {wording.number(row[field])}")


def _ticks(largest: float, *, is_count: bool) -> list[float]:
    """From 0 to at least the largest, in up to four round steps."""
    least = max(largest / 4, 1 if is_count else 0.0001)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return [step * count for count in range(max(1, math.ceil(largest / step)) + 1)]


def _tick(value: float) -> str:
    for unit, factor in (("M", 1e6), ("k", 1e3)):
        if value >= factor:
            return f"{value / factor:g}{unit}"
    return f"{value:g}"
