"""Helpers for tests with real processes."""

import fcntl
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
LISTENER = REPOSITORY / "tests/lab/listener"


def until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            raise AssertionError(f"gave up waiting on {code.co_filename}:{code.co_firstlineno}")
        time.sleep(0.03)
    return value


class Listener:
    """What a `listener` process has written to its log."""

    def __init__(self, log):
        self.log = Path(log)

    def _lines(self):
        text = self.log.read_text() if self.log.exists() else ""
        return [line.split() for line in text.split("\n")[:-1]]

    def ready(self):
        until(lambda: self._lines())
        return self

    @property
    def pid(self):
        return int(self.ready()._lines()[0][1])

    @property
    def heard(self):
        return [line[0] for line in self.ready()._lines()[1:]]

    def time_of(self, word):
        return next(float(line[1]) for line in self._lines() if line[0] == word)

    @property
    def alive(self):
        with self.ready().log.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False
