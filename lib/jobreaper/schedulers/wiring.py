"""What wiring any scheduler takes: a list of changes, shown or made, and checks before them."""

from __future__ import annotations

import os
import stat
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache

import jobreaper
from jobreaper import dropbox, files
from jobreaper.errors import Failure
from jobreaper.kernel.accounts import NOBODY
from jobreaper.light_typing import Any, NamedTuple

_PATIENCE = 30
_LONGEST_FIRST_LINE = 127  # kernels before 5.1 cut a script's `#!` line here


class Change(NamedTuple):
    description: str
    make: Callable[[], object]


class Plan(NamedTuple):
    changes: list[Change]
    advice: Sequence[str] = ()
    stays_wired: bool = False  # after an uninstall of some queues only


class Wish(NamedTuple):
    target: str
    queues: Sequence[str]
    dry_run: bool
    observe: bool = False
    remove: bool = False
    environment: Any = None  # what finds the scheduler's commands where the wish was made


class Central(NamedTuple):
    """Changes to the scheduler's own configuration, around those that the node makes."""

    before: Sequence[Change] = ()
    order: Any = None  # what the node is told, as JSON can hold it
    after: Sequence[Change] = ()
    advice: Sequence[str] = ()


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


def make_dropbox(path: str) -> list[Change]:
    return [] if dropbox.is_made(path) else [Change(f"make {path}", lambda: dropbox.make(path))]


def remove_file(path: str) -> list[Change]:
    return [Change(f"remove {path}", lambda: files.remove(path))] if os.path.lexists(path) else []


def read_file(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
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
            [python, "-I", "-c", "import jobreaper.lifecycle, ClusterShell, structlog, yaml"],
            env={},
            cwd="/",
            capture_output=True,
            text=True,
            timeout=_PATIENCE,
            **as_nobody,
        )
        return str(trial.stderr.strip().rpartition("\n")[2] if trial.returncode else "")
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
