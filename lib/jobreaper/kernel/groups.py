"""Who is still in a session or a process group, for one system call a process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from jobreaper.kernel import proc
from jobreaper.model import Process


def in_session(session: int) -> Iterator[Process]:
    return _living(os.getsid, session)


def in_group(group: int) -> Iterator[Process]:
    return _living(os.getpgid, group)


def _living(ask: Callable[[int], int], wanted: int) -> Iterator[Process]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            is_member = ask(pid) == wanted
        except OSError:
            continue
        if is_member and (process := proc.basics(pid)) and process.alive:
            yield process
