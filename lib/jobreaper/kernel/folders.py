"""What the kernel tells of files: when a folder changes or goes, and who holds a lock."""

from __future__ import annotations

import fcntl
import os
import signal
import struct

_FLOCK = "hhqqi"  # type, whence, start, length, pid
_LOOK_AGAIN = 60.0  # the kernel hears nothing of what another NFS client does


def await_removal(path: str, handle: int) -> None:
    """`handle` is open on the folder, so that a new one of its name cannot pass for it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
    parent = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        fcntl.fcntl(parent, fcntl.F_NOTIFY, fcntl.DN_DELETE | fcntl.DN_RENAME | fcntl.DN_MULTISHOT)
        while os.path.samestat(os.stat(path), os.fstat(handle)):
            signal.sigtimedwait([signal.SIGIO], _LOOK_AGAIN)
    except FileNotFoundError:
        pass
    finally:
        os.close(parent)


def signal_on_change(path: str) -> int:
    """IO is raised whenever a file in the folder is written, until the descriptor is closed."""
    folder = os.open(path, os.O_RDONLY)
    fcntl.fcntl(folder, fcntl.F_NOTIFY, fcntl.DN_MODIFY | fcntl.DN_MULTISHOT)
    return folder


def lock_holder(path: str) -> int:
    """The pid that holds a POSIX lock on the file, or 0."""
    try:
        with open(path, "rb") as file:
            question = _write_lock(0, 0)
            kind, *_, pid = struct.unpack_from(_FLOCK, fcntl.fcntl(file, fcntl.F_GETLK, question))
    except OSError:
        return 0
    return 0 if kind == fcntl.F_UNLCK else int(pid)


def lock_byte(descriptor: int, offset: int) -> bool:
    """Until that descriptor is closed: unlike a POSIX lock, it outlasts the closing of another."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _write_lock(offset, 1))
    except (BlockingIOError, PermissionError):
        return False
    return True


def _write_lock(start: int, length: int) -> bytes:
    return struct.pack(_FLOCK, fcntl.F_WRLCK, os.SEEK_SET, start, length, 0).ljust(32, b"\0")
