"""Fails a test that would reach this machine's own processes or folders, before it does."""

import functools
import os
import signal
import sys
import time
from contextlib import contextmanager

import pytest

from jobreaper.kernel import libc

# Python's audit events.
_FORBIDDEN = {
    *("os.kill", "os.killpg", "signal.pthread_kill"),
    *("os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.system", "subprocess.Popen"),
    *("resource.prlimit", "resource.setrlimit", "syslog.syslog"),
    *("socket.connect", "socket.bind", "socket.getaddrinfo"),
}
# By event: the positions of the paths that it changes.
_CHANGES = {
    **dict.fromkeys(("os.mkdir", "os.rmdir", "os.remove", "os.truncate", "os.utime"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.setxattr"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
_READS = ("open", "os.listdir", "os.scandir")
# These raise no audit event.
_UNAUDITED = (
    (os, "pidfd_open"),
    (os, "seteuid"),
    (os, "setresuid"),
    (signal, "pidfd_send_signal"),
    (signal, "raise_signal"),
    (time, "sleep"),
    (libc, "call"),
)
_MACHINES_OWN = ("/proc/", "/sys/", "/dev/", "/run/", "/etc/", "/var/lib/", "/var/spool/")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_active = []


class Guard:
    def __init__(self, folder):
        self._folder = f"{folder}/"
        self.refused = []

    def refuse(self, what, *arguments, **options):
        """What this raises is no `Exception`, so that the library cannot swallow it."""
        self.refused.append(what)
        pytest.fail(f"the simulated node has no stand-in for {what}{arguments}")

    def examine(self, event, arguments):
        if event in _FORBIDDEN:
            self.refuse(event, *arguments)
        elif event in _CHANGES or (event == "open" and arguments[2] & _WRITING):
            if any(self._outside(arguments[each]) for each in _CHANGES.get(event, (0,))):
                self.refuse(event, *arguments)
        elif event in _READS and self._outside(arguments[0]).startswith(_MACHINES_OWN):
            self.refuse(event, *arguments)

    def _outside(self, path):
        """A descriptor was examined when it was opened. Relative paths start in the folder."""
        if path is None or isinstance(path, int):
            return ""
        whole = os.path.normpath(os.path.join(self._folder, os.fsdecode(path))) + "/"
        return "" if whole.startswith(self._folder) else whole


@contextmanager
def guarding(folder, patch):
    _listen()
    guard = Guard(folder)
    patch.chdir(folder)
    patch.setattr(sys, "dont_write_bytecode", True)
    for module, name in _UNAUDITED:
        if hasattr(module, name) or module is libc:  # not every Python has pidfd
            patch.setattr(module, name, functools.partial(guard.refuse, name))
    _active.append(guard)
    try:
        yield guard
    finally:
        _active.clear()


@functools.cache
def _listen():
    """Once, as an audit hook cannot be removed."""
    sys.addaudithook(lambda event, arguments: _active and _active[0].examine(event, arguments))
