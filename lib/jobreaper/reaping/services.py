"""Which service started a process: a systemd unit, cron or `at`. Pure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from jobreaper.kernel import sessions
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Process
from jobreaper.reaping.node import DAEMONS, SCHEDULER_DAEMONS, SSHD, SUPERVISORS, Node
from jobreaper.schedulers import base

# These run what users hand to them. Any other daemon of the system runs what the admin has set up.
CRON_AND_AT = frozenset(("cron", "crond", "cronie", "anacron", "atd"))

_SCHEDULERS = base.gathered(lambda each: each.service_words)
_HOLDS_LOGINS = r"(sshd?|dropbear|.*getty)[.@]"


class Service(NamedTuple):
    name: str  # the unit's, or without systemd the daemon's
    is_users_own: bool  # her user manager, cron or atd started it


def by_pid(eldest_first: Sequence[Process], node: Node) -> dict[int, Service]:
    """For those of the processes that a service started, and for the service itself."""
    found: dict[int, Service] = {}
    under_sshd: set[int] = set()
    hold_jobs = _units_of_schedulers(eldest_first, node)
    for process in eldest_first:
        is_daemon = process.name in DAEMONS and node.is_daemon(process)
        if process.ppid in under_sshd or (is_daemon and process.name in SSHD):
            under_sshd.add(process.pid)
        elif (
            service := _of_cgroup(process.service or process.cgroup)
        ) and service not in hold_jobs:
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


def _units_of_schedulers(processes: Sequence[Process], node: Node) -> set[Service]:
    """Its name is not enough: `slurm-exporter.service` starts no job."""
    names = SCHEDULER_DAEMONS | SUPERVISORS
    daemons = (each for each in processes if each.name in names and node.is_daemon(each))
    units = (_of_cgroup(each.service or each.cgroup) for each in daemons)
    return {unit for unit in units if unit and unit.name.startswith(_SCHEDULERS)}


@cache
def _of_cgroup(path: str) -> Service | None:
    """A scope is no service: its processes were started elsewhere, and then moved into it."""
    units = [name for name in path.split("/") if name.endswith((".service", ".scope"))]
    if not units or not units[-1].endswith(".service"):
        return None
    name = units[-1]
    if any(each.startswith("user@") for each in units) or name.partition(".")[0] in CRON_AND_AT:
        return Service(name, is_users_own=True)
    return None if re.match(_HOLDS_LOGINS, name) else Service(name, is_users_own=False)
