"""Run any command as a job, with no scheduler and with or without root."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Sequence
from contextlib import suppress

from jobreaper import files, units
from jobreaper.config.policy import Policy
from jobreaper.kernel import accounts, children, libc, proc, signals
from jobreaper.lifecycle import job_end, job_start
from jobreaper.light_typing import NamedTuple
from jobreaper.model import GRACE_VARIABLE, ProcessId, TrackedJob, scratch_variables
from jobreaper.schedulers import base
from jobreaper.spool import retention
from jobreaper.spool.writer import RecordWriter
from jobreaper.state.job_files import RUNNING

SCHEDULER = "run"

_ENDING = {signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT}
# Every other signal that would kill us, and leave the job to run on.
_PASSED_ON = set(signal.valid_signals()) - {
    *_ENDING,
    *(signal.SIGKILL, signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
    *(signal.SIGCHLD, signal.SIGCONT, signal.SIGIO, signal.SIGURG, signal.SIGWINCH),
}
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
_SHELLS = {"sh", "bash", "dash", "ksh", "ksh93", "mksh", "zsh"}
_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_SI_KERNEL = 0x80
_NUMBER_BYTES = 4
_FIRST_BYTES = 128  # in which a NUL shows that a file is no script
_VARIABLES_BYTES = 16384
_MAX_RECORDED_SIGNALS = 100
_FORWARDING = [
    {"on": "kill", "signal": "TERM, HUP, INT, QUIT", "path": ["jobreaper run", "the stages"]},
    {"on": "kill", "signal": "any other", "path": ["jobreaper run", "the command"]},
    {"on": "a key", "signal": "INT, QUIT, TSTP", "path": ["the terminal", "the command"]},
]


class Outcome(NamedTuple):
    tracked: TrackedJob
    exit_status: int
    fault: str  # why the record is not whole, if it is not


def run(command: Sequence[str], policy: Policy, name: str = "") -> Outcome:
    children.open_standard_streams()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A signal that our caller ignores, as nohup does, stays ignored.
    for number in _IGNORED_BY_PYTHON - _ignored_by_calling_shell():
        signal.signal(number, _do_nothing)  # exec resets a handler, but not SIG_IGN
    handled = {each for each in _ENDING | _PASSED_ON if signal.getsignal(each) != signal.SIG_IGN}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, handled | {signal.SIGCHLD, signal.SIGIO})
    subreaper = _Subreaper(command, {int(each) for each in mask})
    job = job_start.job_without_scheduler(
        SCHEDULER, str(os.getpid()), os.getuid(), subreaper.id.start
    )
    job = job._replace(
        owner=accounts.name_of(job.uid),
        name=name or os.path.basename(command[0]),
        nodes=(job.node,),
    ).tracked_by(anchor=subreaper.id, supervisors=(proc.identify(os.getpid()), subreaper.id))
    main = subreaper.main
    tracked = job_start.tracked_job_for(job_start.enclose(job, main.pid), policy)
    waiting = filter(None, [proc.read(main.pid)])  # it has our name until it is released
    tree = [process._replace(name=os.path.basename(command[0])) for process in waiting]
    tracked = job_start.start(
        tracked, policy, _FORWARDING, tree, os.environ.get(GRACE_VARIABLE, "")
    )
    _load_what_the_end_needs()
    subreaper.release(scratch_variables(tracked.scratch, is_tmpdir=tracked.scratch_is_tmpdir))

    received = 0
    while not subreaper.has_reported():
        info = signal.sigwaitinfo(handled | {signal.SIGCHLD, signal.SIGIO})
        if info.si_signo not in handled or info.si_pid == os.getpid():
            continue  # a write of ours that fails raises PIPE or XFSZ
        if info.si_code == _SI_KERNEL and info.si_signo in _FROM_KEYBOARD:
            continue  # the terminal has sent it to the command as well, which may live on
        received += 1
        tracked = _handle(info, tracked, policy, main, record=received <= _MAX_RECORDED_SIGNALS)
        if main in tracked.stuck:
            break
    code = subreaper.exit_code()
    status = code if code is None or code >= 0 else 128 - code  # as a shell gives it
    died_of = units.describe_signal(-code) if code and code < 0 else ""
    how = base.SUPERVISOR_LOST if status is None and not tracked.stuck else base.EXITED
    cleanup = job_end.end([tracked], policy, base.Ending(how, status, died_of, top_pid=main.pid))
    retention.expire_in_home(policy)
    fault = cleanup.writers[job.key].fault
    return Outcome(tracked, 128 + signal.SIGKILL if status is None else status, fault)


def _ignored_by_calling_shell() -> set[int]:
    """Python ignores PIPE and XFSZ from its start, and forgets whether they were ignored before.

    A shell hands on what it ignores. Other programs, such as sshd, may not.
    """
    is_shell = os.path.basename(proc.program(os.getppid())) in _SHELLS
    return proc.ignored_signals(os.getppid()) if is_shell else set()


def _do_nothing(number: int, frame: object) -> None:
    pass


def _load_what_the_end_needs() -> None:
    """The library imports these only when it uses them. By then an upgrade may have moved them."""
    import jobreaper.lifecycle.handed_servers
    import jobreaper.lifecycle.kernel_events
    import jobreaper.lifecycle.measures
    import jobreaper.lifecycle.owner_report
    import jobreaper.lifecycle.server_records
    import jobreaper.reaping.mount_servers
    import jobreaper.reaping.spare_search
    import jobreaper.reaping.stages
    import jobreaper.report.job_report
    import jobreaper.residue.mounts
    import jobreaper.residue.scratch_folders
    import jobreaper.residue.temporary_files
    import jobreaper.spool.causes
    import jobreaper.spool.home_copies
    import jobreaper.spool.reading
    import jobreaper.spool.waiting
    import jobreaper.state.copies_due
    import jobreaper.state.moved_run
    import jobreaper.state.overflow
    import jobreaper.state.refused_ends
    import jobreaper.state.user_folders
    import jobreaper.state.wiring_times  # noqa: F401


def _handle(
    info: signal.struct_siginfo,
    tracked: TrackedJob,
    policy: Policy,
    main: ProcessId,
    *,
    record: bool,
) -> TrackedJob:
    name = units.describe_signal(info.si_signo)
    ends = info.si_signo in _ENDING
    passes_on = not ends or job_end.observes(tracked, policy)
    if record:
        writer = RecordWriter(tracked.spool, tracked.job)
        action = "passed to the command" if passes_on else "starts the stages"
        means = "" if passes_on else "KILL"
        writer.add("received", signal=name, means=means, sender=proc.sender(info), action=action)
        writer.flush()
    if ends and tracked.state == RUNNING:
        tracked = job_end.terminate(tracked, policy, by=name, main=main.pid)
    # A command that the stages spare, such as a daemon, still gets what was sent to us for it.
    if passes_on or main not in tracked.stuck:
        signals.pass_on(main, info.si_signo)
    return tracked


class _Subreaper:
    """A child that starts the command and adopts its orphans.

    It has no other children, so all that descends from it is the job's.
    """

    def __init__(self, command: Sequence[str], mask: set[int]) -> None:
        gate, self._gate = os.pipe()
        self._reports, reports = os.pipe()

        def adopt() -> None:
            os.close(self._gate)
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            libc.adopt_orphans()
            main = children.fork(lambda: _start(command, mask, gate))
            children.isolate(keep=[reports], lifetime=0)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])  # which that has unblocked
            os.write(reports, main.to_bytes(_NUMBER_BYTES, "big"))
            with suppress(ChildProcessError):
                while True:
                    pid, status = os.wait()
                    if pid == main:
                        with suppress(BrokenPipeError):
                            os.write(reports, status.to_bytes(_NUMBER_BYTES, "big"))

        self.id = proc.identify(children.fork(adopt))
        os.close(gate)
        os.close(reports)
        if (main := self._read()) is None:
            raise OSError("cannot start a process")
        self.main = proc.identify(main)
        children.signal_on_input(self._reports)

    def release(self, variables: dict[str, str]) -> None:
        entries = "".join(f"{name}={value}\0" for name, value in variables.items())
        os.write(self._gate, os.fsencode(f"{entries}\n"))
        os.close(self._gate)

    def has_reported(self) -> bool:
        return children.has_input(self._reports, 0.0)

    def exit_code(self) -> int | None:
        """Negative for a signal. None if the command has not ended, or the subreaper was killed."""
        status = self._read() if self.has_reported() else None
        return None if status is None else os.waitstatus_to_exitcode(status)

    def _read(self) -> int | None:
        content = os.read(self._reports, _NUMBER_BYTES)
        return int.from_bytes(content, "big") if content else None


def _execute(command: Sequence[str], environment: dict[bytes, bytes]) -> None:
    """As a shell does, it takes a text file with no `#!` for a shell script."""
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        import shutil  # few commands come here

        script = shutil.which(command[0]) if error.errno == errno.ENOEXEC else None
        beginning = files.read_plain(script, _FIRST_BYTES, follow=True) if script else b""
        if not script or b"\0" in beginning.partition(b"\n")[0]:
            raise
        os.execve("/bin/sh", ["sh", "--", script, *command[1:]], environment)


def _start(command: Sequence[str], mask: set[int], gate: int) -> None:
    """Becomes the command once it is tracked, in the state that we were started in."""
    if not (word := os.read(gate, _VARIABLES_BYTES)):
        return
    environment = proc.own_environment()
    environment.update(entry.partition(b"=")[::2] for entry in word.split(b"\0")[:-1])
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        _execute(command, environment)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        os.write(2, f"jobreaper: {command[0]!r}: {reason}\n".encode())
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
