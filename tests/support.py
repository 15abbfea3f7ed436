"""Helpers for tests with real processes."""

import fcntl
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
LISTENER = REPOSITORY / "tests/lab/listener"
_LONGEST_PAUSE = 0.5


def until(condition, seconds=60):
    """The condition's first true value."""
    began = asked = time.monotonic()
    while not (value := condition()):
        now = time.monotonic()
        if now > began + seconds:
            code = condition.__code__
            raise AssertionError(f"gave up waiting on {code.co_filename}:{code.co_firstlineno}")
        # A look that is costly, or has long been in vain, leaves the cores to the other tests.
        time.sleep(min(0.02 + 2 * (now - asked) + (now - began) / 50, _LONGEST_PAUSE))
        asked = time.monotonic()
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
