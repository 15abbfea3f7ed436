"""A sticky folder in which each user leaves files for root, in a folder named by her uid."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobreaper import files

MODE = 0o1733
_NO_UID = (1 << 32) - 1
_MOST_RECLAIMED = 1000  # at a time; the next sweep takes the rest


def is_made(box: str) -> bool:
    return os.path.isdir(box) and stat.S_IMODE(os.stat(box).st_mode) == MODE


def make(box: str) -> None:
    files.make_folders(box)
    os.chmod(box, MODE)


def restore(box: str) -> None:
    """As root, where /var was lost and no systemd has made it again."""
    if not os.path.lexists(box):
        make(box)


def remove(box: str) -> None:
    """What users have made too deep to remove, or still add to, stays under another name."""
    import shutil

    aside = _set_aside(box)
    os.chmod(aside, 0o700)
    with suppress(RecursionError):
        shutil.rmtree(aside, ignore_errors=True)


@contextmanager
def folder_of(box: str, uid: int) -> Iterator[int]:
    """A descriptor. Raises OSError unless the folder is hers alone."""
    folder = os.open(f"{box}/{uid}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not _is_hers_alone(os.fstat(folder), uid):
            raise PermissionError("another user could leave files in her name")
        yield folder
    finally:
        os.close(folder)


def names_in(folder: int, most: int) -> list[str]:
    with os.scandir(folder) as entries:
        return [entry.name for _, entry in zip(range(most), entries)]


def users(box: str) -> list[int]:
    """Those who have a folder. Without root: the caller."""
    if not os.access(box, os.R_OK):
        return [os.geteuid()] if os.geteuid() else []
    return [uid for uid, is_hers in _places(box) if is_hers]


def reclaim(box: str) -> None:
    """As root. While another user holds the name of her folder, she can leave nothing."""
    from jobreaper.kernel import accounts

    taken = (uid for uid, is_hers in _places(box) if not is_hers)
    uids = [uid for _, uid in zip(range(_MOST_RECLAIMED), taken)]
    for uid, name in accounts.names_of(uids).items():
        path = f"{box}/{uid}"
        with suppress(OSError):
            aside = _set_aside(path)
            if name != str(uid):  # or anyone could have root make folders without end
                os.mkdir(path, 0o700)
                os.chown(path, uid, -1, follow_symlinks=False)
            (os.rmdir if stat.S_ISDIR(os.lstat(aside).st_mode) else os.unlink)(aside)


def _places(box: str) -> Iterator[tuple[int, bool]]:
    """Each uid whose name is in use, and whether that is by her own folder."""
    with suppress(OSError), os.scandir(box) as entries:
        for entry in entries:
            uid = int(entry.name) if entry.name.isdecimal() else 0
            if 0 < uid < _NO_UID and entry.name == str(uid):
                with suppress(OSError):
                    yield uid, _is_hers_alone(entry.stat(follow_symlinks=False), uid)


def _is_hers_alone(status: os.stat_result, uid: int) -> bool:
    return stat.S_ISDIR(status.st_mode) and status.st_uid == uid and not status.st_mode & 0o022


def _set_aside(path: str) -> str:
    aside = f"{path}.aside-{os.urandom(8).hex()}"
    os.rename(path, aside)
    return aside
