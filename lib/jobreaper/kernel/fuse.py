"""Which processes serve a FUSE mount, and which they talk to. No mount is touched."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from jobreaper.kernel import clock, memory, proc, sockets
from jobreaper.model import Process

_DEVICE = "/dev/fuse"
_PATIENCE = 1.0


def servers_and_helpers(processes: Iterable[Process]) -> dict[int, int]:
    """For the pid of each, that of its server.

    A helper is a process that a server has connected to. sshfs's ssh is known only so, as it
    is no child of sshfs.
    """
    processes = list(processes)
    if not _may_have_mounts(processes):
        return {}
    deadline = clock.now() + _PATIENCE
    held: dict[int, set[str]] = {}
    for process in processes:
        if clock.now() < deadline:
            with suppress(OSError):
                held[process.pid] = memory.open_paths(process.pid)
    servers = [pid for pid, paths in held.items() if _DEVICE in paths]
    table: dict[str, sockets.Socket] = {}
    with suppress(OSError):
        table = sockets.table() if servers else {}
    found = {}
    for server in servers:
        # A socket that it has accepted, from a client, has an address.
        own = (table[each] for each in held[server] if each in table)
        ends = {each.peer for each in own if each.peer and not each.address}
        found.update({pid: server for pid, paths in held.items() if not ends.isdisjoint(paths)})
    return {**found, **{server: server for server in servers}}


def _may_have_mounts(processes: Sequence[Process]) -> bool:
    """Far cheaper to ask than their open files. We see no mount of another namespace."""
    if any(map(proc.fuse_mounts, {each.uid for each in processes})):
        return True
    try:
        ours = os.readlink("/proc/self/ns/mnt")
        return any(os.readlink(f"/proc/{each.pid}/ns/mnt") != ours for each in processes)
    except OSError:
        return True
