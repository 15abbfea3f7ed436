"""Run any command as a job, with no scheduler and with or without root."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from contextlib import suppress

from jobreaper import hidden, lifecycle, units
from jobreaper.kernel import accounts, children, control, proc, signals
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Job, ProcessId
from jobreaper.policy import Policy
from jobreaper.residue import scratch
from jobreaper.spool.journal import Journal
from jobreaper.spool.live import RUNNING, Watch

SCHEDULER = "run"

_ENDING = {signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = {signal.SIGUSR1, signal.SIGUSR2}
_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_SI_KERNEL = 0x80
_NUMBER_BYTES = 4
_PATH_BYTES = 4096
_MAX_RECORDED_SIGNALS = 100
_FORWARDING = [
    {"on": "kill", "signal": "TERM, HUP, INT, QUIT", "path": ["jobreaper run", "the stages"]},
    {"on": "kill", "signal": "USR1, USR2", "path": ["jobreaper run", "the command"]},
    {"on": "a key", "signal": "INT, QUIT, TSTP", "path": ["the terminal", "the command"]},
]


class Outcome(NamedTuple):
    watch: Watch
    exit_status: int
    fault: str  # why the record is not whole, if it is not


def run(command: Sequence[str], policy: Policy, name: str = "") -> Outcome:
    children.open_standard_streams()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A signal that our caller ignores, as nohup does, stays ignored.
    heeded = {each for each in _ENDING | _PASSED_ON if signal.getsignal(each) != signal.SIG_IGN}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, heeded | {signal.SIGCHLD, signal.SIGIO})
    keeper = _Keeper(command, {int(each) for each in mask})
    job = Job(
        SCHEDULER,
        f"run-{os.getpid()}",
        os.getuid(),
        proc.boot_id(),
        keeper.id.start,
        attempt=lifecycle.new_attempt(),
        label=f"run-{os.getpid()}",
        owner=accounts.name_of(os.getuid()),
        name=name or os.path.basename(command[0]),
        node=proc.node_name(),
        nodes=(proc.node_name(),),
        anchor=keeper.id,
        supervisors=(proc.identify(os.getpid()), keeper.id),
    )
    main = keeper.main
    watch = lifecycle.watch_for(lifecycle.enclose(job, main.pid), policy)
    waiting = filter(None, [proc.read(main.pid)])  # it has our name until it is released
    tree = [process._replace(name=os.path.basename(command[0])) for process in waiting]
    watch = lifecycle.start(watch, policy, _FORWARDING, tree)
    keeper.release(watch.notes.get("scratch", ""))

    received = 0
    while not keeper.has_news():
        info = signal.sigwaitinfo(heeded | {signal.SIGCHLD, signal.SIGIO})
        if info.si_signo not in heeded:
            continue
        if info.si_code == _SI_KERNEL and info.si_signo in _FROM_KEYBOARD:
            continue  # the terminal has sent it to the command as well, which may live on
        received += 1
        watch = _handle(info, watch, policy, main, record=received <= _MAX_RECORDED_SIGNALS)
        if info.si_signo in _ENDING:
            _end_hidden(watch, policy)
        if main in watch.stuck:
            break
    code = keeper.exit_code()
    status = code if code is None or code >= 0 else 128 - code  # as a shell gives it
    died_of = units.describe_signal(-code) if code and code < 0 else ""
    how = lifecycle.SUPERVISOR_LOST if status is None and not watch.stuck else lifecycle.EXITED
    harvest = lifecycle.end(
        [watch], policy, lifecycle.Ending(how, status, died_of, top_pid=main.pid)
    )
    _end_hidden(watch, policy)
    fault = harvest.journals[job.key].fault
    return Outcome(watch, 128 + signal.SIGKILL if status is None else status, fault)


def _handle(
    info: signal.struct_siginfo, watch: Watch, policy: Policy, main: ProcessId, *, record: bool
) -> Watch:
    name = units.describe_signal(info.si_signo)
    ends = info.si_signo in _ENDING
    passes_on = not ends or lifecycle.observes(watch, policy)
    if record:
        journal = Journal(watch.spool, watch.job)
        action = "passed to the command" if passes_on else "starts the stages"
        means = "" if passes_on else "KILL"
        journal.add("received", signal=name, means=means, sender=proc.sender(info), action=action)
        journal.flush()
    if ends and watch.state == RUNNING:
        watch = lifecycle.terminate(watch, policy, by=name, main=main.pid)
    if passes_on:
        signals.send(main, info.si_signo)
    return watch


def _end_hidden(watch: Watch, policy: Policy) -> None:
    if watch.job.anchor and watch.job.boot_id == proc.boot_id():
        stages = () if lifecycle.observes(watch, policy) else watch.stages
        for name, pids in hidden.end_children(watch.job.anchor, stages):
            lifecycle.note_signal(watch, name, pids)


class _Keeper:
    """A child that starts the command and adopts its orphans.

    It has no other children, so all that descends from it is the job's.
    """

    def __init__(self, command: Sequence[str], mask: set[int]) -> None:
        gate, self._gate = os.pipe()
        self._news, news = os.pipe()

        def keep() -> None:
            os.close(self._gate)
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            control.adopt_orphans()
            main = children.fork(lambda: _start(command, mask, gate))
            os.write(news, main.to_bytes(_NUMBER_BYTES, "big"))
            children.isolate(keep=[news], lifetime=0)
            with suppress(ChildProcessError):
                while True:
                    pid, status = os.wait()
                    if pid == main:
                        with suppress(BrokenPipeError):
                            os.write(news, status.to_bytes(_NUMBER_BYTES, "big"))

        self.id = proc.identify(children.fork(keep))
        os.close(gate)
        os.close(news)
        if (main := self._read()) is None:
            raise OSError("cannot start a process")
        self.main = proc.identify(main)
        children.signal_on_input(self._news)

    def release(self, folder: str) -> None:
        os.write(self._gate, os.fsencode(f"{folder}\n"))
        os.close(self._gate)

    def has_news(self) -> bool:
        return children.has_input(self._news, 0.0)

    def exit_code(self) -> int | None:
        """Negative for a signal. None if the command has not ended, or the keeper was killed."""
        status = self._read() if self.has_news() else None
        return None if status is None else os.waitstatus_to_exitcode(status)

    def _read(self) -> int | None:
        content = os.read(self._news, _NUMBER_BYTES)
        return int.from_bytes(content, "big") if content else None


def _start(command: Sequence[str], mask: set[int], gate: int) -> None:
    """Becomes the command once it is tracked, in the state that we were started in."""
    if not (word := os.read(gate, _PATH_BYTES)):
        return
    environment = proc.own_environment()
    if folder := word.removesuffix(b"\n"):
        environment[os.fsencode(scratch.VARIABLE)] = folder
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        os.write(2, f"jobreaper: {command[0]!r}: {reason}\n".encode())
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
