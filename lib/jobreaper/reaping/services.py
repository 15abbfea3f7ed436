"""Which service started a process: a systemd unit, cron or `at`. Pure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from jobreaper.kernel import sessions
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Process
from jobreaper.reaping.node import DAEMONS, SSHD, Node
from jobreaper.schedulers import base

# These run what users hand to them. Any other daemon of the system runs what the admin has set up.
CRON_AND_AT = frozenset(("cron", "crond", "cronie", "anacron", "atd"))

_SCHEDULERS = "|".join(base.gathered(lambda each: each.service_words))
_HOLDS_JOBS_OR_LOGINS = rf"(sshd?|dropbear|.*getty)[.@]|{_SCHEDULERS}"


class Service(NamedTuple):
    name: str  # the unit's, or without systemd the daemon's
    is_users_own: bool  # her user manager, cron or atd started it


def by_pid(eldest_first: Sequence[Process], node: Node) -> dict[int, Service]:
    """For those of the processes that a service started, and for the service itself."""
    found: dict[int, Service] = {}
    under_sshd: set[int] = set()
    for process in eldest_first:
        is_daemon = process.name in DAEMONS and node.is_daemon(process)
        if process.ppid in under_sshd or (is_daemon and process.name in SSHD):
            under_sshd.add(process.pid)
        elif service := _of_cgroup(process.service or process.cgroup):
            found[process.pid] = service
        elif is_daemon and process.name in CRON_AND_AT:
            found[process.pid] = Service(process.name, is_users_own=True)
        elif is_daemon and node.accounts.is_persons(process.uid):
            found[process.pid] = Service(f"user@{process.uid}.service", is_users_own=True)
        elif process.ppid in found and not is_daemon:
            found[process.pid] = found[process.ppid]

    # cron, atd and a user manager each open an audit session, which their orphans keep.
    in_sessions = [each for each in eldest_first if each.login and sessions.is_session(each.login)]
    by_session = {
        each.login: found[each.pid]
        for each in reversed(in_sessions)
        if each.pid in found and found[each.pid].is_users_own
    }
    for process in in_sessions:
        if process.login in by_session and process.pid not in under_sshd:
            found.setdefault(process.pid, by_session[process.login])
    return found


@cache
def _of_cgroup(path: str) -> Service | None:
    """A scope is no service: its processes were started elsewhere, and then moved into it."""
    units = [name for name in path.split("/") if name.endswith((".service", ".scope"))]
    if not units or not units[-1].endswith(".service"):
        return None
    name = units[-1]
    if any(each.startswith("user@") for each in units) or name.partition(".")[0] in CRON_AND_AT:
        return Service(name, is_users_own=True)
    return None if re.match(_HOLDS_JOBS_OR_LOGINS, name) else Service(name, is_users_own=False)
