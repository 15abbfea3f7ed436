"""The socket over which `terminate_method`, as the owner, hands her job to the wrapper.

Jobs outlast upgrades, so the path and the answers must stay as they are. They are format 1.
"""

from __future__ import annotations

import _socket  # `socket` is slow to load, and the wrapper of every job would keep it
import os
import struct
from contextlib import closing

from jobreaper import files, state

TAKEN = b"t"
OBSERVING = b"o"  # end the job as the site did before
DONE = b"x"  # the stages have run, or broken down: let the `|| kill` act

# The helper's exit status when it has answered OBSERVING.
DECLINED = 3

_FOLDER = f"{state.RUN_FOLDER}/sge"
_PATIENCE = 10.0


def path(job_folder: str) -> str:
    status = os.stat(job_folder)
    return f"{_FOLDER}/{status.st_dev}-{status.st_ino}"


def listen(address: str, uid: int) -> _socket.socket:
    files.make_folders(_FOLDER)
    files.remove(address)
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(address)
    os.chmod(address, 0o600)
    os.chown(address, uid, -1)
    listener.listen()
    listener.setblocking(False)
    return listener


def accept(listener: _socket.socket) -> _socket.socket | None:
    """None if nobody is calling."""
    try:
        descriptor, _ = listener._accept()  # type: ignore[attr-defined]
    except BlockingIOError:
        return None
    return _socket.socket(fileno=descriptor)


def caller(connection: _socket.socket) -> int:
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int(struct.unpack("3i", credentials)[0])


def ask(job_folder: str) -> bytes:
    """The wrapper's answer; empty if there is no wrapper, or it gives none."""
    try:
        with closing(_socket.socket(_socket.AF_UNIX)) as connection:
            connection.settimeout(_PATIENCE)
            connection.connect(path(job_folder))
            return connection.recv(1)
    except OSError:
        return b""
