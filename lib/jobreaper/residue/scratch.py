"""A folder for each job. At its end it goes to a trash that only root can enter."""

from __future__ import annotations

import errno
import itertools
import os
import stat
import time
from collections.abc import Collection
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import accounts, children
from jobreaper.model import SCRATCH_VARIABLE, Job, file_name

VARIABLE = SCRATCH_VARIABLE

# A link for each folder that we have made and not yet removed, so that we remove no other.
_MADE = "/var/lib/jobreaper/scratch"
_TRASH = ".jobreaper-trash"
_PATIENCE = 2.0
_REMOVAL_LIFETIME = 6 * 3600
_YOUNG = 60.0  # a link is made a moment before its job's watch
_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def make(base: str, job: Job) -> str:
    """All parts of an attempt get the same one. Raises OSError."""
    group = accounts.group_of(job.uid)
    return children.within(_PATIENCE, lambda: _make(base, job, group))


def discard(job: Job) -> None:
    """Returns at once. What cannot be done now is left to `sweep`."""
    with suppress(OSError):
        children.detach(lambda: _dispose_of(_link(job)), _REMOVAL_LIFETIME)


def abandoned(live_jobs: Collection[Job]) -> list[str]:
    """The links of folders whose job is over."""
    kept = set(map(_link, live_jobs))
    links = (
        [entry for entry in os.scandir(_MADE) if entry.is_symlink()] if os.path.isdir(_MADE) else []
    )
    return [
        entry.path
        for entry in links
        if entry.path not in kept
        and abs(time.time() - entry.stat(follow_symlinks=False).st_mtime) > _YOUNG
    ]


def catch_up(links: Collection[str], seconds: float) -> list[str]:
    """Gives the folders that are not yet gone after so long; their removal goes on."""

    def dispose_of_all() -> None:
        for link in links:
            with suppress(OSError):
                _dispose_of(link)

    with suppress(OSError):
        children.within(seconds, dispose_of_all, finish=True)
    return [os.readlink(link) for link in links if os.path.lexists(link)]


def _link(job: Job) -> str:
    return f"{_MADE}/{job.uid}_{job._replace(part='').key}"


def _make(base: str, job: Job, group: int) -> str:
    files.make_folders(base)
    if weak := files.writable_by_others(base, may_be_sticky=True):
        raise OSError(f"refused, as others than root can write to {weak}")
    files.make_folders(_MADE)
    link = _link(job)
    # One name on every node, as launchers pass the variable on; unless a former attempt has it.
    name = "-".join(map(file_name, filter(None, (job.scheduler, job.id, job.task))))
    for path in (f"{base}/{name}", f"{base}/{name}-{os.urandom(6).hex()}"):
        if os.path.lexists(link):
            break
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
            os.chown(path, job.uid, group, follow_symlinks=False)
            try:
                os.symlink(path, link)
            except OSError:
                os.rmdir(path)
                raise
    return os.readlink(link)


def _dispose_of(link: str) -> None:
    path, name = os.readlink(link), os.path.basename(link)
    trash = f"{os.path.dirname(path)}/{_TRASH}"
    with suppress(FileExistsError):
        os.mkdir(trash, 0o700)
    status = os.lstat(trash)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != 0 or status.st_mode & 0o077:
        raise PermissionError(f"{trash} is not root's alone")
    heap = f"{trash}/{name}"
    # Once it has been moved, its name may be a later attempt's.
    if not os.path.isdir(heap) or not os.listdir(heap):
        os.makedirs(heap, exist_ok=True)
        if not _is_anothers(link, path):
            with suppress(FileNotFoundError):
                os.rename(path, f"{heap}/top")
    if _empty(heap, owner=int(name.partition("_")[0])):
        files.remove(link)
        os.rmdir(heap)


def _is_anothers(link: str, path: str) -> bool:
    made = os.lstat(link).st_mtime_ns
    later = (
        e
        for e in os.scandir(_MADE)
        if e.path != link and e.stat(follow_symlinks=False).st_mtime_ns >= made
    )
    return any(os.readlink(entry.path) == path for entry in later)


def _empty(heap_path: str, owner: int) -> bool:
    """Moves each folder up into the heap before entering it.

    So depth costs nothing, no path passes through a folder of hers, and a mount point, which cannot
    be moved, is never entered.
    """
    heap = os.open(heap_path, _FOLDER_FLAGS)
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
    folder = os.open(name, _FOLDER_FLAGS, dir_fd=heap)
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
