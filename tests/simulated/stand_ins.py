"""All that the simulated node replaces. The rest of the library runs as it is."""

import functools
import importlib
import inspect
import os
import pkgutil
import signal
import sys
import time
from types import SimpleNamespace

import jobreaper
from jobreaper.cluster import calls
from jobreaper.kernel import (
    accounts,
    cgroup,
    children,
    clock,
    ipc,
    libc,
    memory,
    network,
    parallel,
    proc,
    resources,
    scan,
    sessions,
    signals,
    sockets,
    tag,
    witness,
)
from jobreaper.reaping import patterns
from jobreaper.report import log
from jobreaper.schedulers import commands
from jobreaper.spool import append
from tests.simulated import kernel
from tests.simulated.children import Background, Children

_STATE_FOLDERS = ("/run/jobreaper", "/var/lib/jobreaper", "/etc/jobreaper", "/etc/pbs.conf")
_checked = set()


def _of_library(node):
    """Each real function, with its stand-in."""
    files, memories, sender = kernel.Proc(node), kernel.Memory(node), kernel.Signals(node)
    cgroups, users, addresses = kernel.Cgroups(node), kernel.Users(node), kernel.Network(node)
    tracing, shared, forks = kernel.Witness(node), kernel.SharedMemory(node), Children(node)
    return {
        clock.now: lambda: node.clock.uptime,
        clock.sleep: node.clock.advance,
        proc.uptime: lambda: node.clock.uptime,
        scan.boot_time: lambda: node.clock.booted,
        signals.send: sender.send,
        signals.let_go: sender.let_go,
        signals.may_signal: sender.may_signal,
        libc.held: sender.held,
        proc.read_file: files.read_file,
        proc.read_table: files.read_file,
        proc.folder_status: files.folder_status,
        proc.stat_and_file: files.stat_and_file,
        proc.is_in_use: lambda pid: pid in node.processes.living,
        proc.program: files.program,
        proc.working_folder: files.working_folder,
        proc.node_name: lambda: node.name,
        scan.all_pids: files.all_pids,
        tag.apply: files.apply_tag,
        sessions.sshd_pid: lambda: node.daemon("sshd").pid,
        memory.commands: memories.commands,
        memory.CommandsAhead: lambda pids: SimpleNamespace(of=memories.commands),
        memory.environments: memories.environments,
        memory.shared: lambda processes: {},
        memory.arguments: memories.arguments,
        memory.descriptors: lambda pid: dict(enumerate(node.visible(pid).open_files)),
        sockets.table: lambda: node.sockets,
        sockets.streams: lambda pid: _streams(node.processes.living.get(pid)),
        memory.group: lambda pid: node.visible(pid).uid,
        resources.stuck: lambda processes: {each.id for each in processes if each.state == "D"},
        resources.has_devices: files.has_devices,
        resources.devices: files.devices,
        resources.listening_ports: files.listening_ports,
        # These two are private, so that the real `kill` checks the permits.
        cgroup._mount: cgroups.mount,
        cgroup._write: cgroups.write,
        cgroup.remove: cgroups.remove,
        children.Background: forks.errand,
        children.detach: forks.detach,
        parallel.each: lambda items, work, *, quiet, in_all, progress=None: {
            item: work(item) for item in items
        },
        parallel.read_as: lambda uid, gid: None,
        accounts.read: users.read,
        accounts.names_of: users.names_of,
        accounts.uids_of: users.uids_of,
        accounts.among: users.among,
        accounts.become: users.become,
        accounts.group_of: lambda uid: uid,
        accounts.group_names_of: users.group_names_of,
        accounts.nameless_groups: lambda gids: list(gids),
        network.own_addresses: addresses.own_addresses,
        network.addresses_of: addresses.addresses_of,
        network.is_served: lambda path: os.path.exists(path),
        proc.mounts: lambda containing: [],
        ipc.entries_of: lambda uid, folder, since, *, complete=False: [],
        ipc.of_user: shared.of_user,
        ipc.remove_if_unused: shared.remove_if_unused,
        witness.turn_on: tracing.turn_on,
        witness.turn_off: tracing.turn_off,
        witness.is_on: lambda: node.witness_is_on,
        witness.read: lambda: node.sightings,
        witness.pids_are_ours: lambda: True,
        witness.lost_since: lambda uptime: False,
        # Outside `kernel`: the schedulers' commands, ssh, and the log's head start in a child.
        commands.run: node.servers.run,
        commands.beside: node.servers.beside,
        calls.ask_over_ssh: node.other_nodes.ask,
        log.get_ready: lambda: None,
        append.write_lines: _dated(append.write_lines, node),
    }


def _dated(write_lines, node):
    """Records expire by their date, which must be the node's."""

    def write_and_date(descriptor, lines):
        write_lines(descriptor, lines)
        os.utime(descriptor, (node.clock.wall,) * 2)

    return write_and_date


def _of_python(node):
    """Who the caller is, the date, and who owns a file."""
    return {
        (os, "geteuid"): lambda: node.caller.uid,
        (os, "getpid"): lambda: node.caller.pid,
        (os, "getppid"): lambda: node.caller.ppid,
        (os, "getpgrp"): lambda: node.caller.pgid,
        (signal, "alarm"): functools.partial(setattr, node, "alarm"),
        (time, "time"): lambda: node.clock.wall,
        (time, "time_ns"): lambda: int(node.clock.wall * 1e9),
        (os, "chown"): node.disk.chown,
        (os, "stat"): node.disk.stat,
        (os, "lstat"): node.disk.lstat,
        (os, "fstat"): node.disk.fstat,
        (os, "scandir"): node.disk.scandir,
    }


def install(node, patch):
    for module, name, path in state_paths():
        patch.setattr(module, name, f"{node.disk.top}{path}")
    check_signature(children.Background.results, Background.results)
    for real, stand_in in _of_library(node).items():
        check_signature(real, stand_in)
        patch.setattr(sys.modules[real.__module__], real.__name__, stand_in)
    for (module, name), stand_in in _of_python(node).items():
        patch.setattr(module, name, stand_in)
    patch.setattr(scan, "_last_pass", [])
    patch.setattr(patterns, "matcher", patterns.Matcher())


def forget_last_command():
    """Each real command is a new process, which has made no pass over /proc, and no search."""
    scan._last_pass.clear()
    patterns.matcher = patterns.Matcher()


def check_signature(real, stand_in):
    if real not in _checked:
        wanted, offered = _parameters(real), _parameters(stand_in)
        assert offered == wanted, f"{real.__qualname__} takes {wanted}, its stand-in {offered}"
        _checked.add(real)


def _parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(each.name, each.kind.name, each.default is each.empty) for each in parameters]


@functools.cache
def state_paths():
    """Every constant that names a state folder, whichever module has it.

    This loads the whole library first, so that no module can take a stand-in for good.
    """
    names = (each.name for each in pkgutil.walk_packages(jobreaper.__path__, "jobreaper."))
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    return [
        (module, name, value)
        for module in modules
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, str) and value.startswith(_STATE_FOLDERS)
    ]


def _streams(process):
    return (*(process.open_files if process else ()), "", "", "")[:3]
