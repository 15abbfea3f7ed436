"""The signal witness: a trace instance of our own, in which the kernel notes who signalled whom.

Its pids are the machine's own. It changes nothing outside the instance.
"""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress

from jobreaper.kernel import proc, signals
from jobreaper.light_typing import NamedTuple
from jobreaper.model import ProcessId

BUFFER_KB = 2048  # in all; but each CPU gets at least _LEAST_KB

_LEAST_KB = 16
_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO
_EVENT = "events/signal/signal_generate"
_ENDING = ("HUP", "INT", "QUIT", "ABRT", "KILL", "USR1", "USR2", "TERM", "XCPU", "XFSZ")
_JOB_CONTROL = ("CONT", "STOP", "TSTP", "TTIN", "TTOU")
_LINE = (
    r"(?s)(.{16})-(\d{1,10}) +\[\d+\] +(?:\S+ +)?(\d+\.\d+): signal_generate: "
    r"sig=(\d\d?) errno=-?\d+ code=(-?\d{1,10}) comm=(.{0,16}?) pid=(\d{1,10}) grp=\d res=\d\n"
)


class TracedSignal(NamedTuple):
    uptime: float
    signal: int
    by_kernel: bool
    sender: int  # for CHLD, the child that has ended
    sender_name: str
    target: int
    target_name: str


def folder() -> str | None:
    """Where our instance is, or would be. None where no tracefs is mounted."""
    with open("/proc/self/mounts", "rb") as mounts:
        places = [words[1] for words in map(bytes.split, mounts) if words[2] == b"tracefs"]
    namespace = os.stat("/proc/self/ns/pid").st_ino
    name = "jobreaper" if namespace == _FIRST_PID_NAMESPACE else f"jobreaper-{namespace}"
    return f"{os.fsdecode(places[0])}/instances/{name}" if places else None


def pids_are_ours() -> bool:
    """Whether the kernel's own records name processes as we do."""
    return os.stat("/proc/self/ns/pid").st_ino == _FIRST_PID_NAMESPACE


def is_on() -> bool:
    with suppress(OSError):
        return (
            bool(instance := folder()) and proc.read_file(f"{instance}/{_EVENT}/enable")[:1] == b"1"
        )
    return False


def turn_on(child_exits: Sequence[str]) -> bool:
    """False where there is no tracefs. `child_exits` are filters for the CHLDs to trace too."""
    if not (instance := folder()) or is_on():
        return bool(instance)
    with suppress(FileExistsError):
        os.mkdir(instance)
    _set(instance, "buffer_size_kb", str(max(_LEAST_KB, BUFFER_KB // (os.cpu_count() or 1))))
    _set(instance, "trace_clock", "boot")
    # An instance inherits the options of the top one, which someone may have changed.
    for option in ("overwrite", "context-info"):
        _set(instance, f"options/{option}", "1")
    for option in ("record-tgid", "latency-format", "raw", "hex", "bin"):
        with suppress(FileNotFoundError):
            _set(instance, f"options/{option}", "0")
    _set(instance, f"{_EVENT}/filter", _filter(child_exits))
    _set(instance, f"{_EVENT}/enable", "1")
    return True


def turn_off() -> None:
    if instance := folder():
        with suppress(FileNotFoundError):
            os.rmdir(instance)


def read() -> list[TracedSignal]:
    """Oldest first. Reading takes nothing out, so hooks may read side by side."""
    return [
        TracedSignal(
            float(time), int(number), int(code) > 0, int(sender), _name(name), int(pid), target
        )
        for name, sender, time, number, code, target, pid in re.findall(_LINE, _text())
    ]


def lost_since(uptime: float) -> bool:
    """Whether the buffer has dropped an event of that time or later."""
    for cpu in os.listdir(f"{folder()}/per_cpu"):
        path = f"{folder()}/per_cpu/{cpu}/stats"
        stats = dict(re.findall(r"(?m)^([a-z ]+): +([\d.]+)", proc.read_file(path).decode()))
        if float(stats.get("overrun", 0)) and float(stats.get("oldest event ts", 0)) > uptime:
            return True
    return False


def machine_pids(own: Sequence[ProcessId]) -> list[int]:
    """What the witness calls these processes of ours; 0 for one that it does not show.

    In a pid namespace only a signal can tell, so each gets URG, which does nothing.
    """
    if pids_are_ours():
        return [each.pid for each in own]
    word = f"jobreaper {os.urandom(8).hex()}"
    _set(str(folder()), "trace_marker", word)
    reached = [signals.probe(each) for each in own]
    me = re.search(rf"-(\d+) +\[.*: {word}", _text())
    probes = [
        s.target for s in read() if me and s.sender == int(me[1]) and s.signal == signal.SIGURG
    ]
    if len(probes) < sum(reached):
        return [0] * len(own)
    latest = iter(probes[len(probes) - sum(reached) :])
    return [next(latest) if was_reached else 0 for was_reached in reached]


def _filter(child_exits: Sequence[str]) -> str:
    wanted = [f"sig == {int(signal.Signals[f'SIG{name}'])}" for name in (*_ENDING, *_JOB_CONTROL)]
    # A CHLD tells whose child the victim was: that of any killed child, or of a supervisor's.
    telling = " || ".join(["code == 2", "code == 3", *child_exits])
    wanted.append(f"(sig == {int(signal.SIGCHLD)} && ({telling}))")
    wanted.append(f"(sig == {int(signal.SIGURG)} && code == 0)")
    return " || ".join(wanted)


def _name(column: str) -> str:
    """The kernel keeps the names of only the latest hundred or so processes."""
    return "" if column.strip() == "<...>" else column.strip()


def _text() -> str:
    with open(f"{folder()}/trace", "rb") as file:
        return os.fsdecode(file.read())


def _set(instance: str, control: str, value: str) -> None:
    descriptor = os.open(f"{instance}/{control}", os.O_WRONLY)
    try:
        os.write(descriptor, value.encode())
    finally:
        os.close(descriptor)
