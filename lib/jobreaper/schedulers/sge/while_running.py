"""The wrapper once the shepherd runs: it passes signals on, and has helpers do the rest."""

from __future__ import annotations

import _socket
import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress

from jobreaper import files, state, units
from jobreaper.kernel import children, proc, signals, tracing
from jobreaper.light_typing import Any, NoReturn
from jobreaper.schedulers.sge import forwarding, handover
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.schedulers.sge.script_end import ScriptEnd, kills_whole_job
from jobreaper.spool import append

_SHORT_DEADLINE = 10.0
_SNAPSHOT_AFTER = 3.0  # by then the job has usually started its programs
_MAX_RECORDED_SIGNALS = 200
_UNSEEN_KILL = (
    "We could not look at the script's end, so the shepherd may have killed processes that were"
    " left in the script's own process group unseen."
)
_HELPER = (
    "import gc, os; gc.disable(); "
    "from jobreaper.schedulers.sge.helper import main; os._exit(main())"
)


class RunningWrapper:
    """`terms` is what `start.begin` has decided for the job."""

    def __init__(self, folder: JobFolder, shepherd: int, terms: dict[str, Any]) -> None:
        self._folder = folder
        self._shepherd = shepherd
        self._terms = terms
        self._helpers = Helpers(terms["key"])
        self._status: int | None = None
        self._mirror = forwarding.Mirror(folder) if terms["mirror"] else None
        self._snapshot_due: float | None = time.monotonic() + _SNAPSHOT_AFTER
        self._signals_seen = 0
        self._terminated = False
        self._address = ""
        self._listener: _socket.socket | None = None
        kills_all = kills_whole_job(folder) and not terms["mirror"]  # `config` is from before that
        self._script_end = ScriptEnd(folder, shepherd, self._warn_group, kills_all=kills_all)
        if not terms["observe"]:
            with suppress(OSError):  # the method then runs the stages itself
                self._address = handover.path(folder.path)
                self._listener = handover.listen(self._address, terms["uid"])
                children.signal_on_input(self._listener.fileno())

    def run(self) -> NoReturn:
        """Raises nothing: the caller would start the job a second time."""
        gc.enable()
        _guarded(children.retitle, f"shepherd_cmd-{self._folder.id}")
        while (status := self._shepherd_status()) is None:
            _guarded(self._handle_events)
        _guarded(files.remove, self._address)
        _guarded(self._note_unseen_kill, status)
        _guarded(self._end, status)
        try:
            signals.exit_like(status)
        finally:
            os._exit(0)

    def _handle_events(self) -> None:
        _guarded(self._script_end.find_shepherd)
        busy = _guarded(self._serve_handover)
        _guarded(self._do_what_is_due)
        # A helper's wait may have swallowed the shepherd's CHLD.
        if self._shepherd_status() is None and (info := self._next_signal(busy)):
            self._pass_on(info)

    def _shepherd_status(self) -> int | None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG | tracing.WITH_THREADS))[0]:
                if os.WIFSTOPPED(ended[1]):  # only what we trace is reported so
                    _guarded(self._script_end.on_stop, *ended)
                elif ended[0] == self._shepherd:
                    self._status = ended[1]
        return self._status

    def _next_signal(self, busy: bool) -> signal.struct_siginfo | None:
        times = [self._snapshot_due, self._mirror.stop_due if self._mirror else None]
        due = min(filter(None, times), default=None)
        if due is None and not busy:
            return signal.sigwaitinfo(signal.valid_signals())
        wait = 0.0 if busy or due is None else max(0.0, due - time.monotonic())
        return signal.sigtimedwait(signal.valid_signals(), wait)

    def _pass_on(self, info: signal.struct_siginfo) -> None:
        number = info.si_signo
        if number in (signal.SIGCHLD, signal.SIGIO, signal.SIGPIPE, signal.SIGURG):
            return
        _guarded(self._record, info, "passed to the shepherd")
        if number == signal.SIGTSTP and self._terms["observe"] and not self._terminated:
            self._terminated = True
            _guarded(self._script_end.give_up)
            _guarded(self._help, "observe")
        signals.send_to_child(self._shepherd, number)
        _guarded(self._mirror_signal, number)

    def _record(self, info: signal.struct_siginfo, action: str) -> None:
        self._signals_seen += 1
        if self._signals_seen > _MAX_RECORDED_SIGNALS:
            return
        name = units.describe_signal(info.si_signo)
        meant = forwarding.mapped(self._folder, info.si_signo)
        if meant not in ("", name):
            action += f" (it means {meant})"
        is_execd = info.si_uid == 0 and os.path.basename(proc.program(info.si_pid)) == "sge_execd"
        event = append.stamped(
            "received",
            signal=name,
            means=meant,
            from_scheduler=is_execd,
            sender=proc.sender(info),
            action=action,
        )
        append.in_background(self._terms["record"], append.of_part(event, self._folder.part))

    def _mirror_signal(self, number: int) -> None:
        if self._mirror and (meant := forwarding.mapped(self._folder, number)):
            self._relay(self._mirror.on_signal(meant, time.monotonic()))

    def _relay(self, name: str) -> None:
        if name:
            self._help("relay", name)

    def _do_what_is_due(self) -> None:
        if self._mirror:
            self._relay(self._mirror.on_time(time.monotonic()))
        if self._snapshot_due and time.monotonic() >= self._snapshot_due:
            self._snapshot_due = None
            if not self._terminated:
                self._helpers.spawn("snapshot")

    def _serve_handover(self) -> bool:
        connection = handover.accept(self._listener) if self._listener else None
        if connection is None:
            return False
        with closing(connection):
            if self._terminated:
                connection.send(handover.DONE)
                return True
            _guarded(self._script_end.give_up)
            helper = self._helpers.spawn("terminate", stdin=connection.fileno())
        status = children.wait(helper, self._terms["deadline"])
        if status is not None and os.waitstatus_to_exitcode(status) == handover.DECLINED:
            return True
        self._terminated = True
        if status == 0:
            # The execd repeats itself while the stages run, and will again if the job lives.
            signal.sigtimedwait([signal.SIGTSTP], 0)
        else:
            self._recover()
        return True

    def _recover(self) -> None:
        """The helper broke down: have the shepherd call the method again, whose `|| kill` acts."""
        shepherd = proc.basics(self._folder.number_in("pid"))
        if shepherd and shepherd.state == "T":
            signals.let_go(shepherd.id)
        signals.send_to_child(self._shepherd, signal.SIGTSTP)

    def _warn_group(self, group: int) -> bool:
        self._snapshot_due = None
        status = children.wait(self._helpers.fork("group", str(group)), self._terms["deadline"])
        # The script is over, so an order to kill it that came meanwhile would only hit the epilog.
        signal.sigtimedwait([signal.SIGTSTP], 0)
        return status == 0

    def _help(self, verb: str, *arguments: str) -> None:
        children.wait(self._helpers.spawn(verb, *arguments), _SHORT_DEADLINE)

    def _note_unseen_kill(self, status: int) -> None:
        if self._script_end.was_seen or self._terminated or os.WIFSIGNALED(status):
            return
        if self._folder.number_in("job_pid"):
            event = append.stamped("unchecked", reason=_UNSEEN_KILL)
            append.in_background(self._terms["record"], append.of_part(event, self._folder.part))

    def _end(self, status: int) -> None:
        """Every job pays for this helper, so it is forked."""
        helper = self._helpers.fork("end", str(status), str(self._signals_seen))
        children.wait(helper, self._terms["deadline"])


def _guarded(step: Callable[..., object], *arguments: object) -> bool:
    try:
        return bool(step(*arguments))
    except Exception:
        return False


class Helpers:
    """Starts the processes of `helper.py`. Each method gives the helper's pid."""

    def __init__(self, key: str) -> None:
        self._key = key
        stamps = _stamps_of_loaded_code()
        began = proc.moment_of(proc.identify(os.getpid()).start)["time"]
        # A file that is younger than the wrapper may not be the one that it loaded.
        self._loaded = stamps if all(changed < began for _, changed in stamps) else []

    def spawn(self, verb: str, *arguments: str, stdin: int = 0) -> int:
        actions = [(os.POSIX_SPAWN_DUP2, stdin, 0)] if stdin else []
        command = self._command(verb, *arguments)
        return os.posix_spawn(sys.executable, command, {}, file_actions=actions, setsigmask=())

    def fork(self, verb: str, *arguments: str) -> int:
        """Saves an interpreter's start, unless code that the wrapper holds has been replaced."""

        def run() -> None:
            children.isolate(keep=(0, 1, 2), lifetime=0)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            children.retitle(f"sge.helper {verb} {self._key}")
            os.environ.clear()
            time.tzset()
            sys.argv[1:] = [verb, self._key, *arguments]
            gc.disable()
            if main := self._load_helper():
                os._exit(main())
            os.execve(sys.executable, self._command(verb, *arguments), {})

        return children.fork(run)

    def _load_helper(self) -> Callable[[], int] | None:
        is_same_code = self._loaded and _stamps_of_loaded_code() == self._loaded
        if is_same_code and state.find_run_folder() == state.RUN_FOLDER:
            with suppress(Exception):  # a fresh interpreter may do better, or will say why not
                from jobreaper.schedulers.sge.helper import main

                return main
        return None

    def _command(self, verb: str, *arguments: str) -> list[str]:
        return [sys.executable, "-I", "-c", _HELPER, verb, self._key, *arguments]


def _stamps_of_loaded_code() -> list[tuple[int, float]]:
    """Empty if any of it is gone."""
    ours = (each for name, each in sys.modules.items() if name.partition(".")[0] == "jobreaper")
    with suppress(OSError):
        found = map(os.stat, [sys.executable, *sorted(each.__file__ or "" for each in ours)])
        return [(status.st_ino, status.st_ctime) for status in found]
    return []
