"""Removing a user's folder as root. It is first moved into a heap, which only root can enter."""

from __future__ import annotations

import errno
import itertools
import os
import stat
from contextlib import suppress

NAME = ".jobreaper-trash"
REMOVAL_LIFETIME = 6 * 3600
FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def folder_in(base: str) -> str:
    """Finds or makes the folder for heaps. In a sticky base a user may have taken any name."""
    usual = f"{base}/{NAME}"
    # Ours may have another name, and the user's have gone since.
    others = sorted(f"{base}/{name}" for name in os.listdir(base) if name.startswith(f"{NAME}-"))
    for path in (*others, usual, f"{usual}-{os.urandom(6).hex()}"):
        with suppress(FileExistsError):
            if path not in others:
                os.mkdir(path, 0o700)
        with suppress(FileNotFoundError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode) and status.st_uid == 0 and not status.st_mode & 0o077:
                return path
    raise PermissionError(f"no folder in {base} is root's alone")


def empty(heap_path: str, owner: int) -> bool:
    """Moves each folder up into the heap before entering it.

    So depth costs nothing, no path passes through a folder of hers, and a mount point, which cannot
    be moved, is never entered.
    """
    heap = os.open(heap_path, FOLDER_FLAGS)
    names = (f"{os.getpid()}-{number}" for number in itertools.count())
    try:
        waiting = os.listdir(heap)
        while waiting:
            name = waiting.pop()
            with suppress(OSError):
                if not stat.S_ISDIR(os.lstat(name, dir_fd=heap).st_mode):
                    os.unlink(name, dir_fd=heap)
                    continue
                for folder_name, moved in zip(_unlink_files(heap, name, owner), names):
                    with suppress(OSError):
                        os.rename(f"{name}/{folder_name}", moved, src_dir_fd=heap, dst_dir_fd=heap)
                        waiting.append(moved)
                os.rmdir(name, dir_fd=heap)
        return not os.listdir(heap)
    finally:
        os.close(heap)


def _unlink_files(heap: int, name: str, owner: int) -> list[str]:
    """Gives the folders in it. One that is not hers, which she may have moved in, is left full."""
    folder = os.open(name, FOLDER_FLAGS, dir_fd=heap)
    try:
        folders = []
        for entry in os.listdir(folder) if os.fstat(folder).st_uid == owner else ():
            try:
                os.unlink(entry, dir_fd=folder)
            except OSError as error:
                if error.errno == errno.EISDIR:
                    folders.append(entry)
        return folders
    finally:
        os.close(folder)
