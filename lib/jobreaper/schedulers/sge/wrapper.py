"""The shepherd's parent, for the job's life.

It imports all that it needs before the job starts, and leaves the rest to helpers, so that it
outlasts an upgrade. Whatever goes wrong, it goes on passing signals and returns the shepherd's
status.
"""

from __future__ import annotations

import gc
import os
import signal
import time
from collections.abc import Callable
from functools import partial

from jobreaper.kernel import children, signals
from jobreaper.light_typing import TYPE_CHECKING, Any, NoReturn
from jobreaper.schedulers.sge.folder import JobFolder

_START_DEADLINE = 10.0
_START_TRIES = 5
_TIME_FOR_REPEATS = 5.0

if TYPE_CHECKING:
    _Terms = dict[str, Any] | None


def supervise(become_shepherd: Callable[[], NoReturn]) -> None:
    """Returns, or raises, only if the caller should become the shepherd itself."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    folder = JobFolder(os.getcwd())
    gate, release = os.pipe()

    def await_release() -> None:
        os.close(release)
        # A restarted execd lists shepherds by name, and only then reads each job's `pid`.
        children.rename("sge_shepherd")
        if os.read(gate, 1):
            become_shepherd()

    shepherd = children.fork(await_release)
    os.close(gate)
    try:
        with children.waiting_later():
            start = partial(_start, folder, shepherd, time.time_ns())
            starting = children.Background(lambda: [start(is_repeat=False)], _START_DEADLINE)
            try:
                # Here, so that it loads while that child is at work.
                from jobreaper.schedulers.sge.while_running import RunningWrapper
            finally:
                terms = _terms(starting, partial(start, is_repeat=True))
            if not terms:
                return
            wrapper = RunningWrapper(folder, shepherd, terms)
            os.write(release, b"\n")
        wrapper.run()
    except Exception:
        # The start may have got as far as to turn the group kill off, and nothing replaces it.
        if folder.config.get("enable_addgrp_kill") == "1":
            folder.change_config({"enable_addgrp_kill": "1"})
        raise
    finally:
        os.close(release)
        signals.send_to_child(shepherd, signal.SIGKILL)
        os.waitpid(shepherd, 0)


def _terms(starting: children.Background[_Terms], again: Callable[[], _Terms]) -> _Terms:
    """No other hook will come for the job, so a start that dies or hangs is tried again."""
    deadline = time.monotonic() + _START_DEADLINE + _TIME_FOR_REPEATS
    for tries_left in reversed(range(_START_TRIES)):
        try:
            (terms,) = starting.results(min(_START_DEADLINE, deadline - time.monotonic()))
            break
        except OSError as error:
            if isinstance(error, children.Fault) or not tries_left or time.monotonic() > deadline:
                raise
        starting = children.Background(lambda: [again()], _START_DEADLINE)
    return terms


def _start(folder: JobFolder, shepherd: int, time_ns: int, *, is_repeat: bool) -> _Terms:
    gc.disable()
    from jobreaper.schedulers.sge import start  # only this short-lived child loads the library

    return start.begin(folder, shepherd, time_ns, is_repeat)
