"""Which container a process is in. This is for display: a user can make up any of it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache

from jobreaper.kernel import memory
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Process, ProcessId, eldest_first
from jobreaper.reaping.containers import MONITORS

_ID = "[0-9a-f]{64}"
# The systemd driver makes `docker-ID.scope` and `libpod-ID.scope`.
# The cgroupfs driver makes `docker/ID` and `libpod-ID`.
_CGROUP = re.compile(rf"/(docker[-/]|libpod-(?:conmon-)?)({_ID})(?=\.scope|/|$)")
_APPTAINER = re.compile(r"Apptainer (?:instance: \S+ \[(.*)\]|runtime parent: (.*))")


class Container(NamedTuple):
    engine: str
    id: str | None = None
    name: str | None = None


def of(processes: Sequence[Process], commands: Mapping[ProcessId, str]) -> dict[int, Container]:
    """By pid. A monitor counts as part of its container. The innermost container wins."""
    by_cgroup = cache(_by_cgroup)
    found = {
        each.pid: container
        for each in processes
        if (container := by_cgroup(each.cgroup) or by_cgroup(each.freezer))
    }
    if not (monitors := [each for each in processes if each.name in MONITORS]):
        return found
    # With no user manager, a rootless container has no cgroup of its own.
    arguments = memory.all_arguments([each for each in monitors if each.name == "conmon"])
    told = {
        each.pid: _by_conmon(arguments.get(each.id, ())) or _by_title(commands.get(each.id, ""))
        for each in monitors
    }
    named = {each.id: each for each in told.values() if each and each.id}
    cgroups = {each.pid: (each.cgroup, each.freezer) for each in processes}
    for process in sorted(processes, key=eldest_first):
        own = found.get(process.pid)
        inherited = found.get(process.ppid)
        if own and cgroups[process.pid] != cgroups.get(process.ppid):
            inherited = named.get(own.id or "", own)
        if container := told.get(process.pid) or inherited or own:
            found[process.pid] = container
    return found


def _by_cgroup(path: str) -> Container | None:
    if not (matches := _CGROUP.findall(path)):
        return None
    prefix, identity = matches[-1]
    return Container("docker" if prefix.startswith("docker") else "podman", identity)


def _by_conmon(arguments: Sequence[str]) -> Container | None:
    options = dict(reversed(list(zip(arguments, arguments[1:]))))  # the first of each counts
    identity, name = options.get("-c", ""), options.get("-n", "")[: memory.MAX_COMMAND_BYTES]
    return Container("podman", identity, name or None) if re.fullmatch(_ID, identity) else None


def _by_title(command: str) -> Container | None:
    title = _APPTAINER.fullmatch(command)
    return Container("apptainer", name=title[1] or title[2]) if title else None
