"""The changes to files that an `install` plans, and its check of the interpreter."""

from __future__ import annotations

import os
import stat
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial

import jobreaper
from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.kernel.accounts import NOBODY
from jobreaper.light_typing import Any
from jobreaper.schedulers.base import Change
from jobreaper.state import install_notes, two_copies, user_folders
from jobreaper.wiring import hook_files

_PATIENCE = 30
_IMPORTS = "import jobreaper.lifecycle.job_end, ClusterShell, structlog, yaml"
_LONGEST_FIRST_LINE = 127  # kernels before 5.1 cut a script's `#!` line here


def rewrite_file(path: str, content: bytes) -> list[Change]:
    """A site's own file, which keeps its mode and owner and stays behind any link to it."""
    if not os.path.exists(path := os.path.realpath(path)):
        return write_file(path, content)
    status = os.stat(path)
    return write_file(path, content, status.st_mode & 0o777, (status.st_uid, status.st_gid))


def write_file(
    path: str, content: bytes, mode: int = 0o644, owner: tuple[int, int] = (-1, -1)
) -> list[Change]:
    """No change if the file is so already."""
    if read_file(path) == content and os.lstat(path).st_mode == stat.S_IFREG | mode:
        return []

    def write() -> None:
        files.make_folders(os.path.dirname(path))
        files.replace(path, content, mode, owner=owner)
        if mode & 0o100 and not os.access(path, os.X_OK):
            raise Failure(f"{path} cannot be run: is its file system mounted noexec?")

    return [Change(f"write {path}", write)]


def write_hook(name: str, script: bytes) -> list[Change]:
    """With a link at its earlier path. One that was lost with /var is not worth a change."""
    path, earlier = hook_files.path(name), f"{hook_files.EARLIER_FOLDER}/{name}"
    changes = write_file(path, script, 0o755)
    is_linked = os.path.realpath(earlier) == os.path.realpath(path)
    if is_linked or not (changes or os.path.lexists(earlier)):
        return changes

    def link() -> None:
        draft = f"{hook_files.EARLIER_FOLDER}/.{name}.{os.getpid()}"
        files.make_folders(hook_files.EARLIER_FOLDER)
        os.symlink(path, draft)
        os.replace(draft, earlier)  # so that a job never finds it missing

    return [*changes, Change(f"link {earlier} to {path}", link)]


def remove_hook(name: str) -> list[Change]:
    return _remove_ours(*reversed(hook_files.paths(name)))


def write_notes(scheduler: str, fields: Mapping[str, Any]) -> list[Change]:
    return write_twice(install_notes.name(scheduler), install_notes.as_text(fields).encode())


def remove_notes(scheduler: str) -> list[Change]:
    return remove_twice(install_notes.name(scheduler))


def write_twice(name: str, content: bytes) -> list[Change]:
    """See state/two_copies.py. A copy that was lost with /var is not worth a change."""
    lasting, under_var = two_copies.paths(name)
    changes = write_file(lasting, content)
    if changes or os.path.lexists(under_var):
        changes += write_file(under_var, content)
    return changes


def remove_twice(name: str) -> list[Change]:
    return _remove_ours(*two_copies.paths(name))


def _remove_ours(*paths: str) -> list[Change]:
    """Each file, and those of our folders above it that it leaves empty."""

    def remove(path: str) -> None:
        files.remove(path)
        with suppress(OSError):
            while "jobreaper" in (path := os.path.dirname(path)):
                os.rmdir(path)

    return [
        Change(f"remove {path}", partial(remove, path)) for path in paths if os.path.lexists(path)
    ]


def make_user_folders(path: str) -> list[Change]:
    """A folder in which each user may keep one of her own. systemd makes it again at each boot."""
    changes = write_file(_boot_rule(path), f"d {path} {user_folders.MODE:o} root root -\n".encode())
    if user_folders.is_made(path):
        return changes
    return [*changes, Change(f"make {path}", lambda: user_folders.make(path))]


def stop_making_at_boot(path: str) -> list[Change]:
    return remove_file(_boot_rule(path))


def _boot_rule(path: str) -> str:
    return f"/etc/tmpfiles.d/jobreaper-{os.path.basename(path)}.conf"


def remove_file(path: str) -> list[Change]:
    return [Change(f"remove {path}", lambda: files.remove(path))] if os.path.lexists(path) else []


def read_file(path: str) -> bytes | None:
    try:
        return files.read_whole(path, files.MAX_SITE_FILE_MIB)
    except FileNotFoundError:
        return None


def check_interpreter() -> list[str]:
    """Hooks run under this interpreter, as root and as job owners. Returns warnings."""
    python = sys.executable
    if len(python.split()) > 1 or len(f"#!{python} -I") > _LONGEST_FIRST_LINE:
        raise Failure(f"a hook's first line cannot name {python!r}: install under a plainer path")
    if problem := fault_of_interpreter(python):
        raise Failure(
            f"job owners cannot run jobreaper under {python} ({problem}): install it where all"
            " can read it, such as a venv of /usr/bin/python3 in /opt/jobreaper"
        )
    weak = filter(None, map(files.writable_by_others, (python, jobreaper.__file__)))
    return [f"Warning: whoever can write to {path} can act as root." for path in sorted(set(weak))]


@cache
def fault_of_interpreter(python: str) -> str:
    """Why a job's owner could not load the library under it; empty if she could."""
    as_nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    try:
        trial = subprocess.run(  # type: ignore[call-overload]
            [python, "-I", "-c", _IMPORTS],
            env={"HOME": "/"},  # or Python asks the name service for it
            cwd="/",
            capture_output=True,
            text=True,
            timeout=_PATIENCE,
            **as_nobody,
        )
        return str(trial.stderr.strip().rpartition("\n")[2] if trial.returncode else "")
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
