"""Signals and durations as admins type them."""

from __future__ import annotations

import re
import signal

_SECONDS = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
LONGEST = 36_500 * 86400.0  # a longer duration means `for ever`, and counts as this
_MONTH_DAYS = 30
# Not units, as months and years vary in length. An error says what to write for them.
_DAYS = {
    **dict.fromkeys(("w", "wk", "wks", "week", "weeks"), 7),
    **dict.fromkeys(("mo", "mos", "mon", "mth", "mths", "month", "months"), _MONTH_DAYS),
    **dict.fromkeys(("y", "yr", "yrs", "year", "years"), 365),
}
# To systemd and others a capital M is months.
_MAYBE_MONTHS = {"M": "minutes", "Ms": "milliseconds"}


class UnitError(ValueError):
    """A duration whose unit is refused. The message says what to write in its place."""


def seconds(text: str, *, could_be_months: bool = True) -> float:
    """`5`, `5s`, `1.5 min`, or a scheduler's `00:00:05`.

    `3M` is refused, unless the caller's own limit rules out months.
    """
    if clock := re.fullmatch(r"(\d{1,20}):(\d\d?):(\d\d?)", text):
        return min(int(clock[1]) * 3600.0 + int(clock[2]) * 60 + int(clock[3]), LONGEST)
    amount = re.fullmatch(r"(\d{1,20}(?:\.\d*)?|\.\d+)\s*([A-Za-z]*)", text)
    if amount:
        number, unit = amount.groups()
        if could_be_months and unit in _MAYBE_MONTHS:
            short = _MAYBE_MONTHS[unit]
            raise UnitError(
                f"{text!r} could be {short} or months; write {number}{unit.lower()} for {short},"
                f" or {_in_days(number, _MONTH_DAYS)} for months"
            )
        if unit.lower() in _SECONDS:
            return min(float(number) * _SECONDS[unit.lower()], LONGEST)
        if could_be_months and unit.lower() in _DAYS:
            days = _in_days(number, _DAYS[unit.lower()])
            raise UnitError(f"{text!r} has a unit longer than a day; write {days}")
    raise ValueError(f"{text!r} is not a duration such as 5, 5s, 0.5s or 2m")


def _in_days(number: str, days_each: int) -> str:
    return f"{float(number) * days_each:f}".rstrip("0").rstrip(".") + "d"


def byte_count(text: str) -> int:
    """`500M`, `1.5 GiB` or `2gb`, in powers of 1,024."""
    if not (amount := re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", text.lower())):
        raise ValueError(f"{text!r} is not a size such as 500M or 2G")
    return int(float(amount[1]) * 1024 ** (" kmgt".index(amount[2] or " ")))


def signal_name(text: str) -> str:
    """`TERM`, for any of `TERM`, `sigterm`, `-TERM` and `15`."""
    word = text.upper().removeprefix("-").removeprefix("SIG")
    try:
        known = signal.Signals(int(word)) if word.isdigit() else signal.Signals[f"SIG{word}"]
    except (KeyError, ValueError):
        raise ValueError(f"{text!r} is not a signal such as TERM, SIGKILL or 15") from None
    return known.name.removeprefix("SIG")


def signal_number(text: str) -> signal.Signals:
    return signal.Signals[f"SIG{signal_name(text)}"]


def describe_signal(number: int) -> str:
    """The name, or the number of a real-time signal, which has none."""
    try:
        return signal_name(str(number))
    except ValueError:
        return str(number)
