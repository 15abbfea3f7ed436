"""SysV segments, semaphores and queues, and files in /dev/shm."""

from __future__ import annotations

import fcntl
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

FILES = "/dev/shm"

_IPC_RMID = 0
_GETPID = 11
_GETNCNT = 14
_GETZCNT = 15


class Shared(NamedTuple):
    kind: str  # "shm", "sem", "msg" or "file"
    name: str  # its id, or a file's path
    size: int  # bytes; for a set of semaphores, their number
    changed: float  # seconds since the epoch; as a rule when it was made
    creator: int = 0  # a pid; only a segment has one
    last_users: tuple[int, ...] = ()
    attached: int = 0
    inode: int = 0


def of_user(uid: int, since: float) -> list[Shared]:
    return [each for each in (*_sysv(uid), *_files(uid)) if each.changed >= int(since)]


def remove_if_unused(shared: Shared) -> bool:
    if shared.kind == "file":
        return _remove_file(shared)
    from jobreaper.kernel import control  # ctypes is slow to import

    number = int(shared.name)
    with suppress(OSError):
        if shared.kind == "sem":
            counts = (_GETNCNT, _GETZCNT)
            if any(
                control.call("semctl", number, n, what)
                for n in range(shared.size)
                for what in counts
            ):
                return False
            return control.call("semctl", number, 0, _IPC_RMID) == 0
        return not shared.attached and control.call(f"{shared.kind}ctl", number, _IPC_RMID, 0) == 0
    return False


def _sysv(uid: int) -> Iterator[Shared]:
    for row in _table("shm", uid):
        yield Shared(
            "shm",
            str(row["shmid"]),
            row["size"],
            row["ctime"],
            row["cpid"],
            (row["lpid"],),
            row["nattch"],
        )
    for row in _table("msg", uid):
        yield Shared(
            "msg", str(row["msqid"]), row["cbytes"], row["ctime"], 0, (row["lspid"], row["lrpid"])
        )
    for row in _table("sem", uid):
        from jobreaper.kernel import control

        with suppress(OSError):
            users = {control.call("semctl", row["semid"], n, _GETPID) for n in range(row["nsems"])}
            yield Shared("sem", str(row["semid"]), row["nsems"], row["ctime"], 0, tuple(users))


def _table(kind: str, uid: int) -> list[dict[str, int]]:
    with suppress(FileNotFoundError), open(f"/proc/sysvipc/{kind}", encoding="ascii") as table:
        columns = table.readline().split()
        rows = (dict(zip(columns, map(int, line.split()))) for line in table)
        return [row for row in rows if row["cuid"] == uid]
    return []


def _files(uid: int) -> Iterator[Shared]:
    for entry in os.scandir(FILES) if os.path.isdir(FILES) else ():
        with suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            if status.st_uid == uid and stat.S_ISREG(status.st_mode):
                yield Shared(
                    "file", entry.path, status.st_size, status.st_ctime, inode=status.st_ino
                )


def _remove_file(shared: Shared) -> bool:
    """The kernel grants a write lease only on a file that nobody else has open or mapped."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])  # by which it would recall the lease
    with (
        suppress(OSError),
        open(os.open(shared.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file,
    ):
        if os.fstat(file.fileno()).st_ino == shared.inode:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            os.unlink(shared.name)
            return True
    return False
