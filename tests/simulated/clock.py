"""The node's clock, which moves only when somebody waits."""

import heapq
import itertools
import time

from jobreaper.kernel.proc import TICKS_PER_SECOND

MINUTE, HOUR, DAY = 60, 3600, 86400
TICK = 1 / TICKS_PER_SECOND


class Clock:
    def __init__(self):
        self.uptime = float(HOUR)
        self.booted = time.time() - self.uptime
        self._due = []
        self._order = itertools.count()

    @property
    def wall(self):
        return self.booted + self.uptime

    @property
    def ticks(self):
        return int(self.uptime * TICKS_PER_SECOND)

    def after(self, seconds, action):
        heapq.heappush(self._due, (self.uptime + seconds, next(self._order), action))

    def advance(self, seconds):
        end = self.uptime + seconds
        while self._due and self._due[0][0] <= end:
            self.uptime, _, action = heapq.heappop(self._due)
            action()
        self.uptime = max(self.uptime, end)

    def reboot(self):
        self.booted, self.uptime, self._due = self.wall, float(MINUTE), []
