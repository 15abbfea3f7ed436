"""SysV segments, semaphores and queues, and files in /dev/shm."""

from __future__ import annotations

import fcntl
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress

from jobreaper.light_typing import NamedTuple

FILES = "/dev/shm"
# Of each kind, whoever owns them: any user can make far more than a hook has time for.
MOST_EXAMINED = 4096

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


def of_user(uid: int, since: float, *, complete: bool = False) -> list[Shared]:
    """Where there are too many it gives some, or raises OSError if they must be `complete`."""
    found = [*_sysv(uid), *_files(uid)]
    if complete and None in found:
        raise OSError("too many to examine")
    return [each for each in found if each and each.changed >= int(since)]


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


def _sysv(uid: int) -> Iterator[Shared | None]:
    """None stands for what was left out."""
    for row in _table("shm", uid):
        yield (
            None
            if row is None
            else Shared(
                "shm",
                str(row["shmid"]),
                row["size"],
                row["ctime"],
                row["cpid"],
                (row["lpid"],),
                row["nattch"],
            )
        )
    for row in _table("msg", uid):
        yield (
            None
            if row is None
            else Shared(
                "msg",
                str(row["msqid"]),
                row["cbytes"],
                row["ctime"],
                0,
                (row["lspid"], row["lrpid"]),
            )
        )
    examined = 0
    for row in _table("sem", uid):
        if not row or examined + row["nsems"] > MOST_EXAMINED:
            yield None
            continue
        from jobreaper.kernel import control

        examined += row["nsems"]
        with suppress(OSError):
            users = {control.call("semctl", row["semid"], n, _GETPID) for n in range(row["nsems"])}
            yield Shared("sem", str(row["semid"]), row["nsems"], row["ctime"], 0, tuple(users))


def _table(kind: str, uid: int) -> Iterator[dict[str, int] | None]:
    with suppress(FileNotFoundError), open(f"/proc/sysvipc/{kind}", encoding="ascii") as table:
        columns = table.readline().split()
        for _, line in zip(range(MOST_EXAMINED), table):
            if (row := dict(zip(columns, map(int, line.split()))))["cuid"] == uid:
                yield row
        if table.readline():
            yield None


def _files(uid: int) -> Iterator[Shared | None]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(FILES) as entries:
        for _, entry in zip(range(MOST_EXAMINED), entries):
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if status.st_uid == uid and stat.S_ISREG(status.st_mode):
                    yield Shared(
                        "file", entry.path, status.st_size, status.st_ctime, inode=status.st_ino
                    )
        if next(entries, None):
            yield None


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
