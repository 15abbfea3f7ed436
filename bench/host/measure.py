"""Timing on a lab host. Each figure is a ratio of medians, its two sides taken in turns."""

import ctypes
import os
import statistics
import sys
import time
from contextlib import suppress

PYTHON = sys.executable
JOBREAPER = f"{os.path.dirname(PYTHON)}/jobreaper"
MOST_MEGABYTES = 100
_PR_SET_CHILD_SUBREAPER = 36
_QUIET = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]

ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a hook's orphans count too


class Sample:
    """Seconds, and the peak memory of the largest process."""

    def __init__(self):
        self.seconds, self.megabytes = 0.0, 0.0
        self._began = time.perf_counter()

    def stop(self):
        self.seconds = time.perf_counter() - self._began
        return self

    def wait(self, pid):
        _, status, usage = os.wait4(pid, 0)
        assert status == 0, status
        self.megabytes = max(self.megabytes, usage.ru_maxrss / 1024)
        return self

    def collect_orphans(self):
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                self.megabytes = max(self.megabytes, ended[2].ru_maxrss / 1024)
        return self


def timed(*command, environment=None):
    sample = Sample()
    pid = os.posix_spawnp(command[0], command, environment or os.environ, file_actions=_QUIET)
    return sample.wait(pid).stop()


def bare_python():
    return timed(PYTHON, "-I", "-c", "pass")


def plain_ps():
    return timed("ps", "-eo", "pid,ppid,uid,sid")


def in_turns(rounds, *works, is_warm=False):
    """For each work, its samples. One more round warms the caches, unless earlier work has."""
    for work in () if is_warm else works:
        work()
    return list(zip(*[[work() for work in works] for _ in range(rounds)]))


def median(samples):
    return statistics.median(each.seconds for each in samples)


def peak(samples):
    return max(each.megabytes for each in samples)


class Table:
    def __init__(self):
        self.missed = False

    def row(self, work, ours, yardstick, limit, *, less=0.0):
        """`less` is taken off our median, for a row about what something adds."""
        seconds, against = median(ours) - less, median(yardstick)
        figures = f"{seconds * 1000:7.0f} ms {against * 1000:7.0f} ms"
        self.ratio(work, seconds / against, limit, figures, peak(ours))

    def ratio(self, work, ratio, limit, figures, megabytes=0.0):
        is_missed = (limit and ratio > limit) or megabytes > MOST_MEGABYTES
        self.missed |= bool(is_missed)
        memory = f"{megabytes:4.0f} MB" if megabytes else ""
        bound = f"of {limit:g}" if limit else ""
        line = f"{work:58}{ratio:6.2f} {bound:8}{figures} {memory}"
        print(line + "  MISSED" * bool(is_missed), flush=True)
