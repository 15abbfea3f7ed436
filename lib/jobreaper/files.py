"""Files as root must handle them: whole or not at all, whatever the umask, trusting no path."""

from __future__ import annotations

import os
import stat
from contextlib import suppress


def make_folders(path: str, mode: int = 0o755) -> None:
    if not os.path.isdir(path):
        make_folders(os.path.dirname(path), mode)
        with suppress(FileExistsError):
            os.mkdir(path, mode)
            os.chmod(path, mode)


def replace(
    path: str,
    content: bytes,
    mode: int = 0o644,
    *,
    durable: bool = False,
    owner: tuple[int, int] = (-1, -1),
) -> None:
    """A reader sees the old content or the new; a full disk leaves the old."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.getpid()}")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        with open(os.open(draft, flags, 0o600), "wb") as file:
            file.write(content)
            os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), mode)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        remove(draft)
        raise


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def read_plain(
    path: str,
    limit: int,
    *,
    tail: bool = False,
    follow: bool = False,
    folder: int | None = None,
    checked: os.stat_result | None = None,
) -> bytes:
    """Up to `limit` bytes of a file that a user may have swapped for a link or a FIFO.

    With `checked`, only if it still has the owner and mode that the caller has approved.
    """
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow else os.O_NOFOLLOW)
    descriptor = os.open(path, flags, dir_fd=folder)
    status = os.fstat(descriptor)
    is_swapped = checked and (checked.st_uid, checked.st_mode) != (status.st_uid, status.st_mode)
    if is_swapped or not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise OSError(f"{path}: {'replaced meanwhile' if is_swapped else 'not a regular file'}")
    with open(descriptor, "rb") as file:
        if tail:
            file.seek(max(0, status.st_size - limit))
        return file.read(min(limit, status.st_size))


def writable_by_others(path: str, *, may_be_sticky: bool = False) -> str | None:
    """The file, or a folder above it, through which someone but root could change it."""
    for place in (os.path.abspath(path), os.path.realpath(path)):
        distance = 0
        while place != "/":
            status = os.stat(place)
            # In a sticky folder such as /tmp others can add files, but not replace root's.
            sticky = (distance > 0 or may_be_sticky) and status.st_mode & stat.S_ISVTX
            if status.st_uid != 0 or (status.st_mode & 0o022 and not sticky):
                return place
            place = os.path.dirname(place)
            distance += 1
    return None
