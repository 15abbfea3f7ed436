"""What the kernel tells of its out-of-memory kills."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress

from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple

_RECORD_BYTES = 8192
_MOST_RECORDS = 200_000
_VICTIM = r"^\d+,\d+,(\d{1,20}),[^;]*;(.*Killed process (\d{1,10}) \((.*?)(?:\) total-vm:.*)?)$"
_CONTEXT = r";oom-kill:.*?(?:,oom_memcg=(.*?))?,task_memcg=(.*?),task=.*,pid=(\d+),uid=(\d{1,10})"


class Kill(NamedTuple):
    seconds_ago: float  # by the log's own clock, which drifts
    pid: int  # the machine's own
    uid: int  # -1 where the kernel does not say
    cgroup: str
    line: str
    name: str = ""
    full_cgroup: str = ""  # whose limit had been reached; empty if the node was out of memory


def count() -> int | None:
    return proc.oom_kills()


def kills() -> list[Kill]:
    """Those still in the kernel's log, oldest first."""
    found, context = [], {}
    for record in _log():
        if about := re.search(_CONTEXT, record):
            context[about[3]] = (int(about[4]), about[2], about[1] or "")
        elif victim := re.match(_VICTIM, record, re.MULTILINE):
            uid, cgroup, full = context.pop(victim[3], (-1, "", ""))
            seconds_ago = time.monotonic() - int(victim[1]) / 1e6
            found.append(Kill(seconds_ago, int(victim[3]), uid, cgroup, victim[2], victim[4], full))
    return found


def _log() -> list[str]:
    records = []
    with suppress(OSError):  # the end of the log, or one that we may not read
        log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        try:
            for _ in range(_MOST_RECORDS):
                with suppress(BrokenPipeError):  # a record was overwritten as we read
                    records.append(os.fsdecode(os.read(log, _RECORD_BYTES)))
        finally:
            os.close(log)
    return records
