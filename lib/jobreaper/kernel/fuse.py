"""Which processes serve a FUSE mount, and which they talk to. No mount is touched."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from jobreaper.kernel import clock, memory, proc, sockets
from jobreaper.model import Process, sample_of

_DEVICE = "/dev/fuse"
_PATIENCE = 2.0


def servers(processes: Iterable[Process]) -> dict[int, set[str]]:
    """By pid, the devices that it serves, as `0:52`. Older kernels do not tell which."""
    held = _descriptors(processes)
    return {pid: _devices(pid, numbers) for pid, numbers in _on_device(held).items()}


def servers_and_helpers(processes: Iterable[Process]) -> dict[int, int]:
    """For the pid of each, that of its server.

    A helper is a process that a server has connected to. sshfs's ssh is known only so, as it
    is no child of sshfs.
    """
    processes = list(processes)
    if not _may_have_mounts(processes):
        return {}
    held = _descriptors(processes)
    serving = _on_device(held)
    table: dict[str, sockets.Socket] = {}
    with suppress(OSError):
        table = sockets.table() if serving else {}
    found = {}
    for server in serving:
        # A socket that it has accepted, from a client, has an address.
        own = (table[each] for each in held[server].values() if each in table)
        ends = {each.peer for each in own if each.peer and not each.address}
        found.update({pid: server for pid in held if not ends.isdisjoint(held[pid].values())})
    return {**found, **{server: server for server in serving}}


def _descriptors(processes: Iterable[Process]) -> dict[int, dict[int, str]]:
    """By pid. A user may hold millions, so it gives those that it has read in time."""
    deadline = clock.now() + _PATIENCE
    held = {}
    for process in processes:
        if clock.now() < deadline:
            with suppress(OSError):
                held[process.pid] = memory.descriptors(process.pid)
    return held


def _on_device(held: Mapping[int, Mapping[int, str]]) -> dict[int, list[int]]:
    """By the pid of each server, its descriptors of /dev/fuse."""
    return {
        pid: [number for number, path in paths.items() if path == _DEVICE]
        for pid, paths in held.items()
        if _DEVICE in paths.values()
    }


def _devices(pid: int, numbers: Iterable[int]) -> set[str]:
    found: set[str] = set()
    for number in numbers:
        with suppress(OSError):
            info = proc.read_file(f"/proc/{pid}/fdinfo/{number}").decode()
            found.update(f"0:{n}" for n in re.findall(r"(?m)^fuse_connection:\s*(\d+)", info))
    return found


def _may_have_mounts(processes: Sequence[Process]) -> bool:
    """Far cheaper to ask than their open files. We see no mount of another namespace."""
    if any(map(proc.fuse_mounts, {each.uid for each in processes})):
        return True
    try:
        ours = os.readlink("/proc/self/ns/mnt")
        return any(os.readlink(f"/proc/{each.pid}/ns/mnt") != ours for each in sample_of(processes))
    except OSError:
        return True
