"""A limit on the CPU time of a short computation. Unlike a deadline, load does not trip it."""

from __future__ import annotations

import signal
from collections.abc import Callable

from jobreaper.light_typing import TypeVar

Result = TypeVar("Result")

_is_counting = False


def within(seconds: float, work: Callable[[], Result]) -> Result:
    """Raises TimeoutError. The work must be safe to stop anywhere, and run in the main thread."""
    global _is_counting
    # Not ALRM, which is a hook's own deadline. A hook that stays with a job blocks every signal.
    handler = signal.signal(signal.SIGVTALRM, _interrupt)
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])
    try:
        try:
            _is_counting = True
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            return work()
        finally:
            _is_counting = False
    finally:  # apart, so that the signal cannot cut it short
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGVTALRM, handler)


def _interrupt(number: int, frame: object) -> None:
    global _is_counting
    if _is_counting:  # or the signal has come just after the work's end
        _is_counting = False
        raise TimeoutError("it takes too much CPU time")
