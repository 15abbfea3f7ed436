"""Where all of /run/jobreaper lies from the moment that /run is found read-only.

The folder is named by the boot id. It stays in use until the next boot even if /run is mended, as
it has the files of the jobs that started meanwhile. Slurm's shell hooks look for it too.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from jobreaper import files, state
from jobreaper.kernel import proc


def in_force(*, is_needed: bool) -> str | None:
    """Root makes it if it `is_needed`."""
    with suppress(OSError):
        folder = f"{state.MOVED_RUN_FOLDERS}/{proc.boot_id()}"
        if is_needed and os.geteuid() == 0 and not os.path.isdir(folder):
            _make(folder)
        if not files.writable_by_others(folder):  # a job's file says which processes get a signal
            return folder
    return None


def remove_earlier() -> None:
    """Those of earlier boots."""
    import shutil  # slow to load, and no hook has a use for it as a rule

    above = state.MOVED_RUN_FOLDERS
    if os.path.isdir(above) and not files.writable_by_others(above):
        for name in set(files.names_in(above)) - {proc.boot_id()}:
            shutil.rmtree(f"{above}/{name}")
        with suppress(OSError):  # hooks look no further if it is gone
            os.rmdir(above)


def _make(folder: str) -> None:
    """With the files of the jobs that already run. It appears whole, or not at all."""
    import shutil

    files.make_folders(state.MOVED_RUN_FOLDERS)
    if files.writable_by_others(state.MOVED_RUN_FOLDERS):
        return
    draft = f"{state.MOVED_RUN_FOLDERS}/.{os.getpid()}"
    try:
        files.make_folders(draft)
        if os.path.isdir(usual := state.USUAL_RUN_FOLDER):
            shutil.copytree(usual, draft, symlinks=True, copy_function=_copy, dirs_exist_ok=True)
        os.rename(draft, folder)
    except OSError:  # as when another hook was first
        shutil.rmtree(draft, ignore_errors=True)


def _copy(source: str, target: str) -> None:
    status = os.stat(source)
    if stat.S_ISSOCK(status.st_mode):  # it can still be called where it is
        os.symlink(source, target)
        return
    if stat.S_ISFIFO(status.st_mode):
        os.mkfifo(target, 0)
    else:
        files.replace(target, files.read_plain(source, status.st_size), 0o600)
    os.chown(target, status.st_uid, status.st_gid)
    os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
