"""A cluster with faults, for the real `RollingReboot` to work on. It checks each call."""

import copy
import heapq
import random
import statistics
from dataclasses import dataclass

from jobreaper.errors import Failure
from jobreaper.reboots.rolling import RollingReboot, Vitals
from jobreaper.schedulers.base import NodeState
from jobreaper.state.reboots import FAILED, State

HOUR, DAY = 3600.0, 86400.0
WHOLE, NOTHING = frozenset(["node"]), frozenset()
ADMINS_NOTE = "bad DIMM"


@dataclass
class Faults:
    survey_fails: float = 0.0
    tick_is_killed: float = 0.0  # at each call that changes something
    change_is_refused: float = 0.0
    never_returns: float = 0.0
    stays_unhealthy: float = 0.0
    admin_drains: float = 0.0  # one node, at each tick


@dataclass
class Node:
    booted: float = 0.0
    boots: int = 0
    healthy_at: float = 0.0
    busy: bool = False
    offline: bool = False
    by_admin: bool = False
    note: str = ""
    orders: tuple = ()


class Killed(Exception):
    pass


class Cluster:
    note = "ours"

    def __init__(self, count, policy, faults=None, seed=1, use=0.9):
        self.nodes = {f"n{number}": Node() for number in range(count)}
        self.policy, self.faults, self.use = policy, faults or Faults(), use
        self.random = random.Random(seed)
        self.time = 0.0
        self.saved = State()
        self.intervals, self.out = [], set()
        self.most_out = self.lost_seconds = self.failures = 0
        self._sights = {}
        self._changes = [(0.0, name) for name in self.nodes]  # when each next frees or takes a job
        self._repairs = {}
        for name in self.nodes:
            self._show(name)

    def live(self, days, step=HOUR / 4):
        for _ in range(int(days * DAY / step)):
            self.time += step
            self._schedule_jobs()
            self._play_admin()
            self.tick()
            self.lost_seconds += step * sum(not self.nodes[name].busy for name in self.out)

    def tick(self):
        self._state = self._copy(self.saved)
        try:
            RollingReboot(self._state, self.policy, self, self._hear).tick()
        except (Failure, Killed):
            return

    @property
    def mean_interval(self):
        return statistics.mean(self.intervals)

    @property
    def share_lost(self):
        """Of all node time: that spent drained by us with no job, rebooting or failed."""
        return self.lost_seconds / (self.time * len(self.nodes))

    def now(self):
        return self.time

    def is_automatic(self, name):
        return True

    def save(self):
        self._may_die()
        self.saved = self._copy(self._state)

    def node_states(self):
        if self._happens(self.faults.survey_fails):
            raise Failure("the scheduler is down")
        return dict(self._sights)

    def drain(self, name, parts, sight):
        self._may_die()
        if not self._happens(self.faults.change_is_refused):
            node = self.nodes[name]
            node.offline, node.note = True, sight.note or self.note  # as `pbsnodes -o -N` does
            self.out.add(name)
            self.most_out = max(self.most_out, len(self.out))
            self._show(name)
        self._may_die()

    def resume(self, name, parts, sight):
        self._may_die()
        node = self.nodes[name]
        assert not node.by_admin, f"{name}: an admin's drain was cleared"
        assert self.time >= node.healthy_at, f"{name} was resumed unhealthy"
        if not self._happens(self.faults.change_is_refused):
            self._open(name)
        self._may_die()

    def note_failure(self, name, failure):
        assert not self.nodes[name].by_admin, f"{name}: an admin's note was replaced"
        self._may_die()

    def vitals(self, names):
        up = ((name, self.nodes[name]) for name in names if self.time >= self.nodes[name].booted)
        return {name: Vitals(str(node.boots), self.time - node.booted, 0) for name, node in up}

    def run(self, names, command):
        return {
            name: "" if self.time >= self.nodes[name].healthy_at else "no /home" for name in names
        }

    def reboot(self, turns):
        self._may_die()
        for name, turn in turns.items():
            node = self.nodes[name]
            if turn.boot_id == str(node.boots) and turn.since not in node.orders:
                assert not node.busy, f"{name}: a job was hit"
                assert node.offline and not node.by_admin, f"{name} was not ours to reboot"
                self._go_down(node, turn.since)
        self._may_die()
        return dict.fromkeys(turns, "")

    def _go_down(self, node, order):
        if node.boots:  # all were booted together, so the first interval is no measure
            self.intervals.append(self.time - node.booted)
        node.boots, node.orders = node.boots + 1, (order,)
        node.booted = float("inf") if self._happens(self.faults.never_returns) else self.time + 300
        stays_ill = self._happens(self.faults.stays_unhealthy)
        node.healthy_at = float("inf") if stays_ill else node.booted + self.random.uniform(0, 900)

    def _schedule_jobs(self):
        while self._changes[0][0] <= self.time:
            name = heapq.heappop(self._changes)[1]
            node = self.nodes[name]
            node.busy = not node.offline and self._happens(self.use)
            length = min(self.random.expovariate(1 / (6 * HOUR)), 2 * DAY)
            heapq.heappush(self._changes, (self.time + (1 if node.offline else length), name))
            self._show(name)

    def _play_admin(self):
        if self._happens(self.faults.admin_drains):
            name = self.random.choice(list(self.nodes))
            node = self.nodes[name]
            node.offline, node.by_admin, node.note = True, True, ADMINS_NOTE
            self.out.discard(name)
            self._repairs[name] = self.time + DAY
            self._show(name)
        for name, turn in self.saved.turns.items():
            if turn.phase == FAILED:
                self._repairs.setdefault(name, self.time + 12 * HOUR)
        for name in [name for name, due in self._repairs.items() if due <= self.time]:
            node = self.nodes[name]
            assert not node.by_admin or node.note == ADMINS_NOTE
            node.booted, node.healthy_at, node.by_admin = min(node.booted, self.time), 0.0, False
            del self._repairs[name]
            self._open(name)

    def _open(self, name):
        self.nodes[name].offline, self.nodes[name].note = False, ""
        self.out.discard(name)
        self._show(name)

    def _show(self, name):
        node = self.nodes[name]
        self._sights[name] = NodeState(
            WHOLE, WHOLE if node.offline else NOTHING, int(node.busy), node.note
        )

    def _hear(self, name, step):
        self.failures += step.startswith(FAILED)

    def _happens(self, chance):
        return self.random.random() < chance

    def _may_die(self):
        if self._happens(self.faults.tick_is_killed):
            raise Killed

    @staticmethod
    def _copy(state):
        turns = {name: copy.copy(turn) for name, turn in state.turns.items()}
        last_turn, boots = dict(state.last_turn), dict(state.boots)
        return State(state.scheduler, turns, last_turn, boots, list(state.stuck), state.polled)
