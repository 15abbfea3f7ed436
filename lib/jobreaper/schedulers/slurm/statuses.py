"""Slurm's exit codes, and the words for an end that the node and the controller share."""

from __future__ import annotations

from jobreaper import units
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.spool import causes

OUT_OF_MEMORY = 253  # in place of the status of a step in which the kernel killed any process
OF_CONTROLLER = 1  # for a job that the controller has failed; it reads as a death by HUP

SENTENCES = {
    causes.DELETED: "Slurm ended it on request, as by scancel.",
    causes.TIME_LIMIT: "Slurm ended it for passing its time limit.",
    causes.MEMORY_LIMIT: "Slurm ended it for passing its memory limit.",
    causes.OOM: "The kernel killed a process of it for want of memory.",
    causes.PREEMPTED: "Slurm preempted it for another job.",
    causes.REQUEUED: "Slurm ended it in order to requeue it.",
    causes.NODE_FAILURE: "Slurm ended it, as one of its nodes had failed.",
}
ADVICE = {
    causes.TIME_LIMIT: "Ask for more with `--time`.",
    causes.MEMORY_LIMIT: "Ask for more with `--mem`.",
    causes.OOM: "Ask for more with `--mem`; `dmesg -T` tells a job's limit from a full node.",
}
WARNING = "a warning before the time limit, to a job that asks for one with `--signal`"
# Nobody asks to be warned by these.
NO_WARNINGS = ("KILL", "SEGV", "BUS", "ILL", "FPE", "ABRT", "PIPE", "SYS", "TRAP", "XFSZ")

_BY_SIGNAL = 128
_LONGEST_CODE = 20  # characters
_LAST_SIGNAL = 31  # above lie the remains of Slurm's own error numbers


class Status(NamedTuple):
    number: int | None = None  # as a shell gives it
    signal: str = ""


def polls_memory(conf: Conf | None) -> bool:
    """slurmstepd then ends a step that passes its limit by a KILL like any other."""
    return conf is not None and "overmemorykill" in conf.value("JobAcctGatherParams").lower()


def of_code(code: int | None) -> Status:
    """From a wait status. Slurm puts other numbers in its place too, which give no status."""
    if code is None or not 0 <= code <= 0xFFFF:
        return Status()
    exited, signalled = code >> 8, code & 0x7F
    if not code & 0xFF:
        return Status(exited)
    if exited or not 0 < signalled <= _LAST_SIGNAL:
        return Status()
    return Status(_BY_SIGNAL + signalled, units.describe_signal(signalled))


def of_text(text: str) -> Status:
    """From `3:0` or `0:15`. The squeue of Slurm 22.05 prints the wait status itself."""
    first, colon, signalled = text.partition(":")
    if len(text) > _LONGEST_CODE or not first.isdecimal() or (colon and not signalled.isdecimal()):
        return Status()
    return of_code(int(first) << 8 | int(signalled) if colon else int(first))
