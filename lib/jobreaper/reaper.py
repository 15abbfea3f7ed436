"""Run the stages: signal, wait, look again. The stages' waits are the deadline."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from jobreaper import launchers, units
from jobreaper.kernel import cgroup, proc, signals
from jobreaper.model import (
    CGROUP_PREFIX,
    ENDED,
    NAME_LENGTH,
    OBSERVED,
    SPARED,
    STUCK,
    Fate,
    Job,
    ProcessId,
    Stage,
    Verdict,
)
from jobreaper.search import Search

_LONGEST_PAUSE = 0.05
# Even KILL takes a moment, whatever wait the policy gives it.
_LEAST_KILL_WAIT = 0.5
_STOPPING_ROUNDS = 10


class Reaper:
    """Ends what a search finds.

    `on_signal` hears of each stage once its signal is out; `once_warned` is called, perhaps more
    than once, when the whole job has had a signal.
    """

    def __init__(
        self,
        search: Search,
        stages: Sequence[Stage],
        launcher_names: Collection[str],
        on_signal: Callable[[Stage, list[Verdict]], None],
        *,
        observe: bool = False,
        known_stuck: Collection[ProcessId] = (),
        once_warned: Callable[[], None] = lambda: None,
    ) -> None:
        self._once_warned = once_warned
        self._search = search
        self._stages = stages
        self._launchers = {name[:NAME_LENGTH] for name in launcher_names}
        self._on_signal = on_signal
        self._observe = observe
        self._known_stuck = set(known_stuck)
        self._targets: list[Verdict] = []
        self._spared_jobs: set[str] = set()
        self._sent: dict[ProcessId, dict[str, float]] = {}
        self._ended: dict[ProcessId, float] = {}

    def run(self, *, launchers_elsewhere: bool = False) -> list[Fate]:
        """With `launchers_elsewhere`, their stages are sat out: the first node runs them."""
        self._take(self._search.recent())
        for stage in self._stages:
            if not self._targets:
                break
            if self._observe:
                self._pretend(stage)
            elif stage.to == "launchers" and launchers_elsewhere:
                self._await_all(self._launchers_deadline(stage))
            elif stage.signal == "KILL" and stage.to == "all":
                self._kill(stage)
            else:
                self._warn(stage)
        return [self._fate(verdict) for verdict in self._search.found.values()]

    def _look(self) -> None:
        self._take(self._search.look())

    def _take(self, verdicts: list[Verdict]) -> None:
        self._spared_jobs = {verdict.job.key for verdict in verdicts if verdict.objection}
        self._targets = [
            verdict
            for verdict in verdicts
            if not verdict.objection and verdict.process.id not in self._known_stuck
        ]

    def _chosen(self, stage: Stage) -> list[Verdict]:
        """Nobody gets a signal twice: a second TERM tells many programs to stop saving."""
        return [
            verdict
            for verdict in self._targets
            if (stage.to == "all" or verdict.process.name in self._launchers)
            and stage.signal not in self._sent.get(verdict.process.id, ())
        ]

    def _pretend(self, stage: Stage) -> None:
        if chosen := self._chosen(stage):
            for verdict in chosen:
                self._note_sent(verdict, stage)
            self._on_signal(stage, chosen)

    def _warn(self, stage: Stage) -> None:
        """Signals those who are there now. What they then start, to save their work, is left be."""
        if stage.to == "launchers":
            deadline = self._launchers_deadline(stage)
            if reached := self._tell(stage, self._chosen(stage)):
                self._await(reached, deadline)
                self._look()
            return
        began = time.monotonic()
        hasty = launchers.hasty(self._targets)
        chosen = self._chosen(stage)
        with _held(hasty):
            self._tell(stage, [verdict for verdict in chosen if verdict not in hasty])
            self._once_warned()
            ranks = launchers.ranks_of(hasty, self._targets)
            self._await(ranks, began + stage.wait * launchers.SHARE_OF_WAIT)
        self._tell(stage, [verdict for verdict in hasty if verdict in chosen])
        self._await_all(began + stage.wait)

    def _launchers_deadline(self, stage: Stage) -> float:
        is_hasty = launchers.hasty(self._targets)
        return time.monotonic() + (
            min(stage.wait, launchers.HEAD_START) if is_hasty else stage.wait
        )

    def _tell(self, stage: Stage, chosen: list[Verdict]) -> list[Verdict]:
        numbers = [units.signal_number(stage.signal)]
        if stage.signal not in ("STOP", "TSTP", "CONT", "KILL"):
            numbers.append(signal.SIGCONT)  # a stopped process handles nothing
        if reached := self._send(stage, chosen, numbers):
            self._on_signal(stage, reached)
        return reached

    def _kill(self, stage: Stage) -> None:
        deadline = time.monotonic() + max(stage.wait, _LEAST_KILL_WAIT)
        self._once_warned()
        while self._targets and time.monotonic() < deadline:
            self._stop_all(deadline)
            reached = self._send(stage, self._chosen(stage), [signal.SIGKILL])
            pids = {verdict.process.pid for verdict in self._targets}
            for job in self._search.jobs:
                if self._may_kill_cgroup(job, pids):
                    cgroup.kill(job.cgroup)
            if reached:
                self._on_signal(stage, reached)
            self._await(self._targets, deadline)
            self._look()

    def _stop_all(self, deadline: float) -> None:
        """What is stopped cannot fork, so the search comes to an end."""
        stopped: set[ProcessId] = set()
        for _ in range(_STOPPING_ROUNDS):
            running = [v.process.id for v in self._targets if v.process.id not in stopped]
            if not running or time.monotonic() > deadline:
                return
            for identity in running:
                signals.send(identity, signal.SIGSTOP)
            stopped.update(running)
            # On a busy node a short process is gone, and has a successor, before a look is over.
            self._take(self._search.look(lambda new: signals.send(new.id, signal.SIGSTOP)))

    def _may_kill_cgroup(self, job: Job, targets: set[int]) -> bool:
        if not job.cgroup.endswith(CGROUP_PREFIX + job.key) or job.key in self._spared_jobs:
            return False
        return targets.issuperset(cgroup.members(job.cgroup))

    def _send(self, stage: Stage, chosen: list[Verdict], numbers: Sequence[int]) -> list[Verdict]:
        # A parent must hear before its child dies, or it takes that for a crash. KILL goes the
        # other way: at a parent's death the kernel would wake its stopped children, with HUP.
        in_order = chosen if stage.signal == "KILL" else reversed(chosen)
        reached = [verdict for verdict in in_order if signals.send(verdict.process.id, *numbers)]
        for verdict in reached:
            self._note_sent(verdict, stage)
        return reached

    def _note_sent(self, verdict: Verdict, stage: Stage) -> None:
        self._sent.setdefault(verdict.process.id, {})[stage.signal] = time.monotonic()

    def _await_all(self, deadline: float) -> None:
        while True:
            self._await(self._targets, deadline)
            self._look()
            if not self._targets or time.monotonic() >= deadline:
                return

    def _await(self, verdicts: list[Verdict], deadline: float) -> None:
        waiting = {verdict.process.id for verdict in verdicts}
        pause = 0.001
        while True:
            gone = [identity for identity in waiting if not proc.current(identity)]
            now = time.monotonic()
            for identity in gone:
                self._ended.setdefault(identity, now)
            waiting.difference_update(gone)
            if not waiting or now >= deadline:
                return
            time.sleep(min(pause, deadline - now))
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _fate(self, verdict: Verdict) -> Fate:
        identity = verdict.process.id
        if verdict.objection:
            return Fate(verdict, SPARED)
        if self._observe:
            return Fate(verdict, OBSERVED)
        now = time.monotonic()
        last_signal, sent_at = ("", now)
        if sent := self._sent.get(identity):
            last_signal, sent_at = list(sent.items())[-1]
        if identity not in self._ended and proc.current(identity):
            return Fate(verdict, STUCK, last_signal, now - sent_at)
        return Fate(verdict, ENDED, last_signal, max(0.0, self._ended.get(identity, now) - sent_at))


@contextmanager
def _held(verdicts: list[Verdict]) -> Iterator[None]:
    with ExitStack() as stack:
        for verdict in verdicts:
            from jobreaper.kernel import control  # ctypes is slow to import

            stack.enter_context(control.held(verdict.process.id))
        yield
