"""The table of processes, and what each does when it gets a signal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from jobreaper.model import NAME_LENGTH, ProcessId
from tests.simulated.clock import TICK

IGNORES_TERM = None  # for `saves_for`
_INHERITED = ("uid", "groups", "tag", "cgroup", "environment", "pgid", "sid", "audit_session")


@dataclass(eq=False, repr=False)
class SimulatedProcess:
    pid: int
    start: int
    program: str
    ppid: int = 0
    pgid: int = 0
    sid: int = 0
    uid: int = 0
    groups: tuple[int, ...] = ()
    tag: int = 0
    cgroup: str = "/"
    environment: dict[str, str] = field(default_factory=dict)
    audit_session: tuple[int, int] | None = None  # its number, and who logged in
    arguments: tuple[str, ...] = ()
    title: str = ""  # what it has written over its command line
    folder: str = "/"
    open_files: tuple[str, ...] = ()
    cpus: float = 0.0  # that it keeps busy, all its life
    children_cpu_seconds: float = 0.0
    resident_pages: int = 256

    saves_for: float | None = 0.001  # seconds from TERM to its exit
    on_term: Callable[[], object] = lambda: None
    on_stop: Callable[[], object] = lambda: None
    adopts_orphans: bool = False
    is_stuck: bool = False  # in a wait that not even KILL ends
    is_stopped: bool = False
    is_held: bool = False  # by a tracer
    is_hidden: bool = False  # from users, by `hidepid`
    is_unreadable: bool = False  # its command line and its environment

    signals: list[str] = field(default_factory=list)
    first_got: dict[str, float] = field(default_factory=dict)  # the uptime, by signal
    ended_at: float | None = None
    postponed: list[Callable[[], object]] = field(default_factory=list)

    def __repr__(self):
        return f"<{self.program} {self.pid}>"

    @property
    def id(self):
        return ProcessId(self.pid, self.start)

    @property
    def name(self):
        return self.program[:NAME_LENGTH]

    @property
    def lives(self):
        return self.ended_at is None

    def cpu_seconds(self, uptime):
        return self.cpus * (uptime - self.start * TICK)

    @property
    def state(self):
        return "D" if self.is_stuck else "T" if self.is_stopped else "t" if self.is_held else "S"


class ProcessTable:
    def __init__(self, clock):
        self._clock = clock
        self.init = SimulatedProcess(1, 1, "init")
        self.living = {1: self.init}
        self.last_pid = 100
        self.sent = []  # each signal as (process, name), in order

    def start(self, program, parent=None, **traits):
        """A tick from now, so that no two of a test's processes are of one age."""
        self._clock.advance(TICK * 1.01)
        return self.fork(parent or self.init, program, **traits)

    def fork(self, parent, program, *, detached=False, pid=None, **traits):
        self.last_pid += 1
        pid = pid or self.last_pid
        fields = {name: getattr(parent, name) for name in _INHERITED}
        fields["ppid"] = self._adopter(parent).pid if detached else parent.pid
        if detached or parent is self.init:
            fields.update(pgid=pid, sid=pid)
        self.living[pid] = SimulatedProcess(pid, self._clock.ticks, program, **fields | traits)
        return self.living[pid]

    def exit(self, *processes):
        for process in (each for each in processes if each.lives):
            process.ended_at = self._clock.uptime
            del self.living[process.pid]
            if parent := self.living.get(process.ppid):
                parent.children_cpu_seconds += process.cpu_seconds(process.ended_at)
                parent.children_cpu_seconds += process.children_cpu_seconds
            for child in self.children_of(process):
                child.ppid = self._adopter(process).pid

    def children_of(self, parent):
        return [each for each in self.living.values() if each.ppid == parent.pid]

    def named(self, program):
        return [each for each in self.living.values() if each.program == program]

    def keep_forking(self, process, every):
        """It starts a successor and exits, and so does the successor."""

        def hand_over():
            successor = self.fork(process, process.program, saves_for=process.saves_for)
            self.exit(process)
            self.keep_forking(successor, every)

        self._clock.after(every, lambda: self._when_running(process, hand_over))

    def signal(self, process, name):
        self.sent.append((process, name))
        process.signals.append(name)
        process.first_got.setdefault(name, self._clock.uptime)
        if name == "KILL":
            self.kill(process)
        elif name == "STOP":
            process.on_stop()
            process.is_stopped = True
        elif name == "CONT":
            self.change(process, is_stopped=False)
        elif name == "TERM":
            self._when_running(process, lambda: self._handle_term(process))

    def kill(self, process):
        process.is_stopped = False
        self._when_running(process, lambda: self.exit(process))

    def change(self, process, **traits):
        """If it can run again, it catches up on what it could not do meanwhile."""
        vars(process).update(traits)
        postponed, process.postponed = process.postponed, []
        for action in postponed:
            self._when_running(process, action)

    def _handle_term(self, process):
        process.on_term()
        if process.saves_for is not IGNORES_TERM:
            self._clock.after(
                process.saves_for, lambda: self._when_running(process, lambda: self.exit(process))
            )

    def _when_running(self, process, action):
        if process.state != "S":
            process.postponed.append(action)
        elif process.lives:
            action()

    def _adopter(self, process):
        above = self.living.get(process.ppid, self.init)
        return above if above.adopts_orphans or above is self.init else self._adopter(above)
