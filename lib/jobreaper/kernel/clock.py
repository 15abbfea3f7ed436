"""The clock by which the stages wait. No step of the wall clock moves it."""

from __future__ import annotations

import time


def now() -> float:
    return time.monotonic()


def sleep(seconds: float) -> None:
    time.sleep(seconds)
