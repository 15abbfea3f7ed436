"""SysV segments, semaphores and queues, and what lies in /dev/shm, /tmp and /var/tmp."""

from __future__ import annotations

import fcntl
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple

FILES = "/dev/shm"
TEMPORARY = ("/tmp", "/var/tmp")
# Of each kind, whoever owns them: any user can make far more than a hook has time for.
MOST_EXAMINED = 4096

# Such a /tmp may hang, and is not this node's alone.
_REMOTE = ("nfs", "fuse", "cifs", "lustre", "gpfs", "beegfs", "ceph")
_KINDS = {
    stat.S_IFDIR: "folder",
    stat.S_IFREG: "file",
    stat.S_IFSOCK: "socket",
    stat.S_IFLNK: "link",
}

_IPC_RMID = 0
_GETPID = 11
_GETNCNT = 14
_GETZCNT = 15


class Shared(NamedTuple):
    kind: str  # "shm", "sem", "msg", "fifo", or one of _KINDS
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


@cache
def common_folders() -> tuple[str, ...]:
    """/dev/shm, then /tmp and /var/tmp as the kernel names them."""
    remote = {each.path for each in proc.mounts("/tmp ") if each.type.startswith(_REMOTE)}
    local = (os.path.realpath(each) for each in TEMPORARY if each not in remote)
    return (FILES, *dict.fromkeys(local))


def entries_of(uid: int, folder: str, since: float, *, complete: bool = False) -> list[Shared]:
    """Hers, directly in a common folder, but for the files that `of_user` gives. Raises OSError."""
    if os.stat(folder).st_ctime < int(since):
        return []
    mount_points = {each.path for each in proc.mounts(f" {folder}/")}  # they may hang
    found = []
    with os.scandir(folder) as entries:
        for _, entry in zip(range(MOST_EXAMINED), entries):
            if entry.path in mount_points or (
                folder == FILES and entry.is_file(follow_symlinks=False)
            ):
                continue
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if status.st_uid == uid and status.st_ctime >= int(since):
                    found.append(described(entry.path, status))
        if complete and next(entries, None):
            raise OSError("too many to examine")
    return found


def described(path: str, status: os.stat_result) -> Shared:
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), "fifo")
    return Shared(kind, path, status.st_size, status.st_ctime, inode=status.st_ino)


def bound_sockets() -> dict[str, str]:
    """The path of each Unix socket that has a full one, by its name in `/proc/PID/fd`."""
    rows = (
        line.split(None, 7) for line in os.fsdecode(proc.read_table("/proc/net/unix")).split("\n")
    )
    return {f"socket:[{row[6]}]": row[7] for row in rows if row[7:] and row[7].startswith("/")}


def is_unopened(name: str, folder: int) -> bool:
    with suppress(OSError), _leased(name, folder):
        return True
    return False


def remove_if_unused(shared: Shared) -> bool:
    if shared.kind == "file":
        return _remove_file(shared)
    from jobreaper.kernel import libc  # ctypes is slow to import

    number = int(shared.name)
    with suppress(OSError):
        if shared.kind == "sem":
            counts = (_GETNCNT, _GETZCNT)
            if any(
                libc.call("semctl", number, n, what) for n in range(shared.size) for what in counts
            ):
                return False
            return libc.call("semctl", number, 0, _IPC_RMID) == 0
        return not shared.attached and libc.call(f"{shared.kind}ctl", number, _IPC_RMID, 0) == 0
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
        from jobreaper.kernel import libc

        examined += row["nsems"]
        with suppress(OSError):
            users = {libc.call("semctl", row["semid"], n, _GETPID) for n in range(row["nsems"])}
            yield Shared("sem", str(row["semid"]), row["nsems"], row["ctime"], 0, tuple(users))


def _table(kind: str, uid: int) -> Iterator[dict[str, int] | None]:
    with suppress(FileNotFoundError), open(f"/proc/sysvipc/{kind}", encoding="utf-8") as table:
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
                # The listing tells the type, so a hung mount on a folder is not touched.
                if entry.is_file(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    if status.st_uid == uid:
                        yield described(entry.path, status)
        if next(entries, None):
            yield None


def _remove_file(shared: Shared) -> bool:
    with suppress(OSError), _leased(shared.name) as inode:
        if inode == shared.inode:
            os.unlink(shared.name)
            return True
    return False


@contextmanager
def _leased(name: str, folder: int | None = None) -> Iterator[int]:
    """Gives its inode. The kernel grants the lease only if nobody else has it open or mapped."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])  # by which it would recall the lease
    file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield os.fstat(file).st_ino
    finally:
        os.close(file)
