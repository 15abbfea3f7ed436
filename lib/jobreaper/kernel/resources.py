"""The devices and ports that processes have open, and which processes are stuck."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from jobreaper.kernel import children, proc
from jobreaper.model import Process, ProcessId

_STILL_FOR = 0.3
_PATIENCE = 2.0


def stuck(processes: Iterable[Process]) -> set[ProcessId]:
    """Those in an uninterruptible wait that do not stir for a while; a brief one is common."""
    before = {each.id: _switches(each.pid) for each in processes if each.state == "D"}
    if before:
        time.sleep(_STILL_FOR)
    return {
        identity
        for identity, switches in before.items()
        if (now := proc.current(identity)) and now.state == "D" and _switches(now.pid) == switches
    }


def has_devices(patterns: Sequence[str]) -> bool:
    return any(next(glob.iglob(pattern), None) for pattern in patterns)


def devices(processes: Iterable[Process], patterns: Sequence[str]) -> dict[int, list[str]]:
    """By pid, the open files that match a pattern. To follow their links could block."""
    if not has_devices(patterns):
        return {}
    wanted = re.compile("|".join(map(fnmatch.translate, patterns)))
    held = {
        process.pid: sorted(set(filter(wanted.match, _open_files(process))))
        for process in processes
    }
    return {pid: paths for pid, paths in held.items() if paths}


def listening_ports() -> dict[int, list[int]]:
    def look() -> dict[int, list[int]]:
        import psutil  # slow to import

        ports = defaultdict(set)
        for each in psutil.net_connections("inet"):
            if each.pid and each.laddr and not each.raddr:
                ports[each.pid].add(each.laddr.port)
        return {pid: sorted(numbers) for pid, numbers in ports.items()}

    try:
        return children.within(_PATIENCE, look)
    except OSError:
        return {}


def _open_files(process: Process) -> list[str]:
    paths = []
    with suppress(OSError):
        # A main thread that has exited has let go of them; the others have not.
        thread = max(proc.threads(process.pid)) if process.state == "Z" else process.pid
        folder = f"/proc/{process.pid}/task/{thread}/fd"
        for name in os.listdir(folder):
            with suppress(OSError):
                paths.append(os.readlink(f"{folder}/{name}").removesuffix(" (deleted)"))
    return paths


def _switches(pid: int) -> bytes:
    try:
        return proc.read_file(f"/proc/{pid}/status").partition(b"\nvoluntary_ctxt_switches")[2][:64]
    except OSError:
        return b""
