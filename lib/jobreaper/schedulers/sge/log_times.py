"""The time at the start of a line in a daemon's messages."""

from __future__ import annotations

import time

# Open Cluster Scheduler begins with the year, and has a column more, for the thread's number.
LINE_START = r"(?:\d\d/\d\d/\d{4}|\d{4}-\d\d-\d\d) \d\d:\d\d:\d\d[.\d]*(?:\|[^|]*){2,3}?\|\w\|"


def log_time(line: str) -> float:
    """Infinite for a line that has none."""
    whole, _, fraction = line.partition("|")[0].partition(".")
    form = "%m/%d/%Y %H:%M:%S" if "/" in whole else "%Y-%m-%d %H:%M:%S"
    try:
        return time.mktime(time.strptime(whole, form)) + float(f"0.{fraction}")
    except (ValueError, OverflowError):
        return float("inf")
