"""Files as root must handle them: whole or not at all, whatever the umask, trusting no path."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader

MAX_SITE_FILE_MIB = 16
_MOST_INCLUDES = 10_000
_MOST_LINKS = 40  # as the kernel has it
_BLOCK_BYTES = 16 << 10


class Refused(OSError):
    """A file is not of the kind, or not of a size, that is read."""


class Includes:
    """Counts a file each time that it is included: a few short ones can hold billions of lines."""

    DEEPEST = 16  # as in OpenSSH and PAM

    def __init__(self) -> None:
        self._count = self._size = 0

    def counted(self, path: str, text: str, depth: int) -> str:
        """Gives the text back, or raises Refused. The main file's depth is 0."""
        self._count += 1
        self._size += len(text)
        if depth > self.DEEPEST:
            raise Refused(f"{path}: its includes go past the limit of {self.DEEPEST} levels")
        if self._count > _MOST_INCLUDES or self._size > MAX_SITE_FILE_MIB << 20:
            raise Refused(
                f"{path}: with it the includes pass the limit of {_MOST_INCLUDES} files"
                f" and {MAX_SITE_FILE_MIB} MiB in all"
            )
        return text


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


def names_in(folder: str) -> list[str]:
    """Sorted, and without the drafts of `replace`. A missing folder has none."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name for name in names if not name.startswith("."))


def open_plain(
    path: str,
    *,
    follow: bool = False,
    folder: int | None = None,
    checked: os.stat_result | None = None,
) -> tuple[int, int]:
    """The descriptor and size of a file that a user may have swapped for a link or a FIFO.

    With `checked`, only if it still has the owner and mode that the caller has approved.
    """
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow else os.O_NOFOLLOW)
    descriptor = os.open(path, flags, dir_fd=folder)
    status = os.fstat(descriptor)
    is_swapped = checked and (checked.st_uid, checked.st_mode) != (status.st_uid, status.st_mode)
    if is_swapped or not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise Refused(f"{path}: {'replaced meanwhile' if is_swapped else 'not a regular file'}")
    return descriptor, status.st_size


def read_plain(
    path: str,
    limit: int,
    *,
    tail: bool = False,
    follow: bool = False,
    folder: int | None = None,
    checked: os.stat_result | None = None,
) -> bytes:
    """Up to `limit` bytes, as `open_plain` allows."""
    descriptor, size = open_plain(path, follow=follow, folder=folder, checked=checked)
    with open(descriptor, "rb") as file:
        if tail:
            file.seek(max(0, size - limit))
        return file.read(min(limit, size))


def read_whole(path: str, mebibytes: int, *, follow: bool = True) -> bytes:
    """A larger file is refused unread."""
    descriptor, size = open_plain(path, follow=follow)
    try:
        if size > mebibytes << 20:
            raise Refused(f"{path}: larger than the limit of {mebibytes} MiB")
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def lines_of(file: BufferedReader) -> Iterator[bytes]:
    """With their ends. What is longer than a block is no line, and comes in pieces."""
    while line := file.readline(_BLOCK_BYTES):
        yield line


def lines_backwards(path: str) -> Iterator[bytes]:
    """Of a file of any size. What is longer than a block is no line, and comes in pieces."""
    descriptor, end = open_plain(path)
    try:
        rest = b""
        while end:
            start = max(0, end - _BLOCK_BYTES)
            block = os.pread(descriptor, end - start, start) + rest[:_BLOCK_BYTES]
            rest, *lines = block.split(b"\n")
            yield from reversed(lines)
            end = start
        yield rest
    finally:
        os.close(descriptor)


def writable_by_others(path: str, *, may_be_sticky: bool = False) -> str | None:
    """The file, or a folder or link on the way, through which others than root can change it."""
    way = _way_to(path)
    for place, status in reversed(way):
        if stat.S_ISLNK(status.st_mode):
            # The owner of a link can replace it only where she can write.
            is_weak = status.st_uid != 0 and os.stat(os.path.dirname(place)).st_mode & 0o022
        else:
            # In a sticky folder such as /tmp others can add files, but not replace root's.
            is_sticky = (may_be_sticky or place != way[-1][0]) and status.st_mode & stat.S_ISVTX
            is_weak = status.st_uid != 0 or (status.st_mode & 0o022 and not is_sticky)
        if is_weak:
            return place
    return None


def _way_to(path: str) -> list[tuple[str, os.stat_result]]:
    """Every folder and link that the kernel passes to open the path, and last the file itself."""
    way: list[tuple[str, os.stat_result]] = []
    here, links = "/", 0
    names = os.path.join("/" if os.path.isabs(path) else os.getcwd(), path).split("/")
    while names:
        if (name := names.pop(0)) in ("", "."):
            continue
        place = os.path.normpath(os.path.join(here, name))
        way.append((place, os.lstat(place)))
        if not stat.S_ISLNK(way[-1][1].st_mode):
            here = place
            continue
        if (links := links + 1) > _MOST_LINKS:
            raise OSError(f"{path}: too many levels of symbolic links")
        target = os.readlink(place)
        here = "/" if os.path.isabs(target) else here
        names[:0] = target.split("/")
    return way


def read_log(path: str, start: int = 0, *, follow: bool = False) -> str:
    """The last MiB, at most, of what a log has gained since it was `start` bytes long."""
    limit, size = 1 << 20, os.path.getsize(path)
    if 0 < start <= size:  # a shorter one has been rotated
        limit = min(limit, size - start)
    return os.fsdecode(read_plain(path, limit, tail=True, follow=follow))
