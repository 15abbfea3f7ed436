"""Run the stages: signal, wait, look again. The stages' waits are the deadline.

Only a process whose verdict has a permit gets a signal. Each group of `order.py` has its own run
of the stages. A run is a generator that yields when it must wait, so that several go side by side.
"""

from __future__ import annotations

import signal
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from jobreaper import units
from jobreaper.config import grace
from jobreaper.kernel import cgroup, clock, proc, signals
from jobreaper.light_typing import NamedTuple
from jobreaper.model import (
    CGROUP,
    ENDED,
    NAME_LENGTH,
    OBSERVED,
    SPARED,
    STUCK,
    Fate,
    Process,
    ProcessId,
    ProgramStages,
    Stage,
    Verdict,
)
from jobreaper.reaping import launchers
from jobreaper.reaping.order import Group, Groups
from jobreaper.reaping.search import Search

_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05
# Even KILL takes a moment, whatever wait the policy gives it.
_LEAST_KILL_WAIT = 0.5
_STOPPING_ROUNDS = 10
_SHARE_BEFORE_THE_LAST = 0.75  # of a scheduler's limit; the rest is for the groups that go last
_SHARE_TO_EXIT_BY_ITSELF = 0.75  # of a group's grace; the rest follows its warning


class _Wait(NamedTuple):
    processes: dict[ProcessId, Process]  # each is taken out when it has gone
    deadline: float


_Run = Generator[_Wait, None, None]


class Stages:
    """Ends what a search finds.

    `on_signal` hears of each stage once its signal is out, and of what it would have sent to
    observed processes. `once_warned` is called, perhaps more than once, when the whole job has
    had a signal, and `while_waiting` after each signal and again and again during the waits.
    Those that have `had_term` from their scheduler get no second one.
    """

    def __init__(
        self,
        search: Search,
        stages: Sequence[Stage],
        launcher_names: Collection[str],
        on_signal: Callable[[Stage, list[Verdict]], None],
        *,
        program_stages: ProgramStages = (),
        known_stuck: Collection[ProcessId] = (),
        had_term: Collection[ProcessId] = (),
        once_warned: Callable[[], None] = lambda: None,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self._once_warned = once_warned
        self._while_waiting = while_waiting
        self._search = search
        self._stages = {"": stages, **{name[:NAME_LENGTH]: own for name, own in program_stages}}
        self._launchers = {name[:NAME_LENGTH] for name in launcher_names}
        self._on_signal = on_signal
        self._known_stuck = set(known_stuck)
        self._groups = Groups([], (), ())
        self._targets: dict[Group, list[Verdict]] = {}
        self._all_targets: list[Verdict] = []
        self._unwarned: set[Group] = set()
        self._sent = {identity: {"TERM": clock.now()} for identity in had_term}
        self._ended: dict[ProcessId, float] = {}
        self._shortened: set[Group] = set()
        self.was_cut_short = False  # a process got KILL sooner because of `within`
        self.still_forking: set[str] = set()  # the keys of jobs whose new processes outlasted KILL

    def run(self, *, launchers_elsewhere: bool = False, within: float = float("inf")) -> list[Fate]:
        """With `launchers_elsewhere`, their stages are sat out: the first node runs them.

        The waits before KILL are shortened to end `within` so many seconds.
        """
        limit = clock.now() + within
        first = self._search.recent()
        self._sort([each for each in first if not each.objection])
        self._report_observed(first)
        self._take(first)
        early = [group for group in self._groups.unfinished if not group.is_last]
        last = [group for group in self._groups.unfinished if group.is_last]
        self._unwarned = set(early)
        seconds = within * _SHARE_BEFORE_THE_LAST if last else within
        self._side_by_side([self._run(each, seconds, launchers_elsewhere) for each in early])
        if last:
            seconds = max(0.0, limit - clock.now())
            self._side_by_side([self._run(each, seconds, False) for each in last])
            self._side_by_side([self._await_the_freed(early)])
        now = clock.now()
        return [self._fate(verdict, now) for verdict in self._search.found.values()]

    def _sort(self, verdicts: list[Verdict]) -> None:
        named = [each for each in verdicts if each.process.name in self._launchers]
        has_programs = len(self._stages) > 1
        launching = [*named, *launchers.hasty(verdicts)] if has_programs else []
        self._groups = Groups(
            [each.process for each in verdicts],
            self._stages.keys(),
            {each.process.pid for each in launching},
        )

    def _report_observed(self, verdicts: list[Verdict]) -> None:
        observed = self._by_group([each for each in verdicts if each.is_observed])
        for group in sorted(observed):
            for stage in self._stages[group.program]:
                if chosen := self._chosen(stage, observed[group]):
                    self._note_sent(stage, chosen)
                    self._on_signal(stage, chosen)

    def _look(self) -> None:
        self._take(self._search.look())

    def _take(self, verdicts: list[Verdict]) -> None:
        self._all_targets = [each for each in verdicts if each.permit]
        self._targets = self._by_group(self._all_targets)

    def _by_group(self, verdicts: list[Verdict]) -> dict[Group, list[Verdict]]:
        self._groups.add([each.process for each in verdicts])
        grouped: dict[Group, list[Verdict]] = {}
        for verdict in verdicts:
            if verdict.process.id not in self._known_stuck:
                grouped.setdefault(self._groups.of(verdict.process), []).append(verdict)
        return grouped

    def _targets_in(self, group: Group) -> list[Verdict]:
        return self._targets.get(group, [])

    def _only_in(self, group: Group, verdicts: list[Verdict]) -> list[Verdict]:
        return [each for each in verdicts if self._groups.of(each.process) == group]

    def _hasty_in(self, group: Group) -> list[Verdict]:
        """A container's monitor, of another group, may stand between a launcher and its rank."""
        return self._only_in(group, launchers.hasty(self._all_targets))

    def _run(self, group: Group, seconds: float, launchers_elsewhere: bool) -> _Run:
        stages = grace.within(self._stages[group.program], seconds)
        if stages != tuple(self._stages[group.program]):
            self._shortened.add(group)
        if group.exits_by_itself:
            unwarned = grace.of(stages) * _SHARE_TO_EXIT_BY_ITSELF
            yield from self._await_all(group, clock.now() + unwarned)
            to_all = [stage for stage in stages if stage.to == "all"]
            stages = grace.within(to_all, grace.of(stages) - unwarned)
        for stage in stages:
            if not self._targets_in(group):
                break
            if stage.to == "launchers" and launchers_elsewhere:
                yield from self._await_all(group, self._launchers_deadline(group, stage))
            elif stage.signal == "KILL" and stage.to == "all":
                yield from self._kill(group, stage)
            else:
                yield from self._warn(group, stage)
        self._groups.unfinished.remove(group)
        self._unwarned.discard(group)

    def _note_warned(self, group: Group) -> None:
        self._unwarned.discard(group)
        if not self._unwarned:
            self._once_warned()

    def _chosen(self, stage: Stage, verdicts: list[Verdict]) -> list[Verdict]:
        """Nobody gets a signal twice: a second TERM tells many programs to stop saving."""
        return [
            verdict
            for verdict in verdicts
            if (stage.to == "all" or verdict.process.name in self._launchers)
            and stage.signal not in self._sent.get(verdict.process.id, ())
        ]

    def _warn(self, group: Group, stage: Stage) -> _Run:
        """Signals those who are there now. What they then start, to save their work, is left be."""
        targets = self._targets_in(group)
        chosen = self._chosen(stage, targets)
        if stage.to == "launchers":
            deadline = self._launchers_deadline(group, stage)
            if reached := self._tell(stage, chosen):
                yield _until_gone(reached, deadline)
                self._look()
            return
        began = clock.now()
        hasty = self._hasty_in(group)
        with _held(hasty):
            self._tell(stage, [verdict for verdict in chosen if verdict not in hasty])
            self._note_warned(group)
            if ranks := self._only_in(group, launchers.ranks_of(hasty, self._all_targets)):
                yield _until_gone(ranks, began + stage.wait * launchers.SHARE_OF_WAIT)
        self._tell(stage, [verdict for verdict in hasty if verdict in chosen])
        yield from self._await_all(group, began + stage.wait)

    def _launchers_deadline(self, group: Group, stage: Stage) -> float:
        is_hasty = self._hasty_in(group)
        return clock.now() + (min(stage.wait, launchers.HEAD_START) if is_hasty else stage.wait)

    def _tell(self, stage: Stage, chosen: list[Verdict]) -> list[Verdict]:
        numbers = [units.signal_number(stage.signal)]
        if stage.signal not in ("STOP", "TSTP", "CONT", "KILL"):
            numbers.append(signal.SIGCONT)  # a stopped process handles nothing
        if reached := self._send(stage, chosen, numbers):
            if signal.SIGCONT in numbers:
                _thaw(reached)
            self._on_signal(stage, reached)
        return reached

    def _kill(self, group: Group, stage: Stage) -> _Run:
        deadline = clock.now() + max(stage.wait, _LEAST_KILL_WAIT)
        self._note_warned(group)
        seen_before, tried = set(self._search.found), set()
        while self._targets_in(group) and clock.now() < deadline:
            self._stop_all(group, deadline)
            targets = self._targets_in(group)
            tried = {each.process.id for each in targets}
            self._send_kill(group, stage, targets)
            yield _until_gone(targets, deadline)
            self._look()
        # The last look may have found more, which would else be recorded as stuck with no signal.
        if late := [each for each in self._targets_in(group) if each.process.id not in tried]:
            self.still_forking |= {v.job.key for v in late if v.process.id not in seen_before}
            self._send_kill(group, stage, late)
            yield _until_gone(late, clock.now() + _LEAST_KILL_WAIT)

    def _send_kill(self, group: Group, stage: Stage, targets: list[Verdict]) -> None:
        reached = self._send(stage, self._chosen(stage, targets), [signal.SIGKILL])
        # With only this group's permits, a cgroup that holds another group is not killed.
        permits = [verdict.permit for verdict in targets if verdict.permit]
        # A scheduler's own cgroup may be given to a rerun at any moment.
        for path in {v.job.tracking.cgroup for v in targets if v.job.has_our_cgroup}:
            cgroup.kill(path, permits)
        if reached:
            self.was_cut_short |= group in self._shortened
            self._on_signal(stage, reached)

    def _stop_all(self, group: Group, deadline: float) -> None:
        """What is stopped cannot fork, so the search comes to an end."""
        stopped: set[ProcessId] = set()

        def stop_at_once(family: list[Verdict]) -> None:
            self._groups.add([each.process for each in family])
            if self._groups.of(family[0].process) == group:
                _send(family[0], signal.SIGSTOP)

        for _ in range(_STOPPING_ROUNDS):
            running = [each for each in self._targets_in(group) if each.process.id not in stopped]
            if not running or clock.now() > deadline:
                return
            for verdict in running:
                _send(verdict, signal.SIGSTOP)
                stopped.add(verdict.process.id)
            # On a busy node a short process is gone, and has a successor, before a look is over.
            self._take(self._search.look(stop_at_once))

    def _send(self, stage: Stage, chosen: list[Verdict], numbers: Sequence[int]) -> list[Verdict]:
        # A parent must hear before its child dies, or it takes that for a crash. KILL goes the
        # other way: at a parent's death the kernel would wake its stopped children, with HUP.
        in_order = chosen if stage.signal == "KILL" else reversed(chosen)
        reached = [verdict for verdict in in_order if _send(verdict, *numbers)]
        self._note_sent(stage, reached)
        return reached

    def _note_sent(self, stage: Stage, verdicts: list[Verdict]) -> None:
        now = clock.now()
        for verdict in verdicts:
            self._sent.setdefault(verdict.process.id, {})[stage.signal] = now

    def _await_all(self, group: Group, deadline: float) -> _Run:
        while True:
            yield _until_gone(self._targets_in(group), deadline)
            self._look()
            if not self._targets_in(group) or clock.now() >= deadline:
                return

    def _await_the_freed(self, groups: list[Group]) -> _Run:
        """One that waited on a hung FUSE server dies of its KILL only once that has gone."""
        killed = [verdict for group in groups for verdict in self._targets_in(group)]
        yield _until_gone(killed, clock.now() + _LEAST_KILL_WAIT)

    def _side_by_side(self, runs: list[_Run]) -> None:
        with ExitStack() as stack:
            waits = {stack.enter_context(closing(run)): _Wait({}, 0) for run in runs}
            pause = _FIRST_PAUSE
            while waits:
                self._while_waiting()
                if due := [run for run, wait in waits.items() if self._is_over(wait)]:
                    for run in due:
                        if wait := next(run, None):
                            waits[run] = wait
                        else:
                            del waits[run]
                    pause = _FIRST_PAUSE
                else:
                    nearest = min(wait.deadline for wait in waits.values())
                    clock.sleep(max(0.0, min(pause, nearest - clock.now())))
                    pause = min(pause * 2, _LONGEST_PAUSE)

    def _is_over(self, wait: _Wait) -> bool:
        gone = [identity for identity, each in wait.processes.items() if not proc.lives(each)]
        now = clock.now()
        for identity in gone:
            self._ended.setdefault(identity, now)
            del wait.processes[identity]
        return not wait.processes or now >= wait.deadline

    def _fate(self, verdict: Verdict, now: float) -> Fate:
        identity = verdict.process.id
        if not verdict.permit:
            return Fate(verdict, SPARED if verdict.objection else OBSERVED)
        last_signal, sent_at = ("", now)
        if sent := self._sent.get(identity):
            last_signal, sent_at = list(sent.items())[-1]
        if identity not in self._ended and proc.lives(verdict.process):
            return Fate(verdict, STUCK, last_signal, now - sent_at)
        return Fate(verdict, ENDED, last_signal, max(0.0, self._ended.get(identity, now) - sent_at))


def _until_gone(verdicts: list[Verdict], deadline: float) -> _Wait:
    return _Wait({verdict.process.id: verdict.process for verdict in verdicts}, deadline)


def _send(verdict: Verdict, *numbers: int) -> bool:
    return verdict.permit is not None and signals.send(verdict.permit, *numbers)


def _thaw(verdicts: list[Verdict]) -> None:
    """A scheduler may suspend a job by freezing its cgroup, and CONT does not undo that."""
    permits = [verdict.permit for verdict in verdicts if verdict.permit]
    for path in {each.job.tracking.cgroup for each in verdicts if CGROUP in each.evidence}:
        cgroup.thaw(path, permits)


@contextmanager
def _held(verdicts: list[Verdict]) -> Iterator[None]:
    with ExitStack() as stack:
        for permit in filter(None, (verdict.permit for verdict in verdicts)):
            from jobreaper.kernel import libc  # ctypes is slow to import

            stack.enter_context(libc.held(permit))
        yield
