"""The claims that `sshrc` notes, one file for each session, and their release when a job ends.

A claim is its user's word. At worst it gives her own login to her own job.

`sshrc` is a shell script, so neither has a version. In format 1 a claim is named
BOOT_LOGIN_TICKS_PID and holds lines of VARIABLE=VALUE, and a release is an empty file. A claim
that cannot be understood is a session of no job, which keeps its login from being ended.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from contextlib import suppress

from jobreaper import files, state
from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple
from jobreaper.model import file_name
from jobreaper.schedulers import base, marks

FOLDER = f"{state.FOLDER}/claims"
MAX_CLAIMS = 20_000
_MAX_ENTRIES = 10 * MAX_CLAIMS  # with those of former boots, which sweep removes
_RELEASES = f"{state.RUN_FOLDER}/released"
_MAX_BYTES = 4096
_NAME = r"(?a)(?P<boot>[^_]+)_(?P<login>[\w.:%-]+)_(?P<ticks>\d{1,15})_\d+"
_YOUNG_TICKS = 60 * proc.TICKS_PER_SECOND


class Claim(NamedTuple):
    """One session of a login. With ControlMaster a login has many."""

    login: str
    ticks: int
    source: str = ""  # the client's address
    marks: tuple[str, ...] = ()  # none if no job started it
    job: base.Name | None = None


def read(uid: int, known: dict[str, Claim]) -> None:
    """Adds to `known`, by file name, her claims of this boot that it lacks.

    Past the limit it adds none, as one that was missed could matter.
    """
    if not os.path.lexists(f"{FOLDER}/{uid}"):
        return
    from jobreaper.state import user_folders  # most jobs' hooks do without

    boot_id = proc.boot_id()
    with suppress(OSError), user_folders.folder_of(FOLDER, uid) as folder:
        entries = user_folders.names_in(folder, _MAX_ENTRIES + 1)
        names = [n for n in map(re.compile(_NAME).fullmatch, entries) if n and n["boot"] == boot_id]
        if len(names) > MAX_CLAIMS or len(entries) > _MAX_ENTRIES:
            return
        for name in (each for each in names if each[0] not in known):
            environment = _environment(folder, name[0])
            source = environment.get("SSH_CONNECTION", "").partition(" ")[0]
            claimed = marks.strong(marks.of(environment)), marks.job_named(environment)
            known[name[0]] = Claim(name["login"], int(name["ticks"]), source, *claimed)


def claimants() -> list[int]:
    from jobreaper.state import user_folders

    return user_folders.users(FOLDER)


def reclaim_folders() -> None:
    from jobreaper.state import user_folders

    user_folders.reclaim(FOLDER)


def prune(uid: int, living: Collection[str]) -> None:
    """Forgets the claims on her logins of which nothing is left."""
    from jobreaper.state import user_folders

    boot_id, young = proc.boot_id(), proc.now_ticks() - _YOUNG_TICKS
    with suppress(OSError), user_folders.folder_of(FOLDER, uid) as folder:
        for entry in user_folders.names_in(folder, _MAX_ENTRIES + 1):
            name = re.fullmatch(_NAME, entry)
            if name and name["boot"] == boot_id:
                if name["login"] in living or int(name["ticks"]) > young:
                    continue
                _forget_releases(uid, name["login"])
            with suppress(OSError):
                os.unlink(entry, dir_fd=folder)


def release(uid: int, claim: Claim) -> None:
    """Notes that the job has ended, so that the last to share the login can end it."""
    if os.geteuid() == 0:
        with suppress(OSError):  # the login is then spared, but the job is still reaped
            files.make_folders(os.path.dirname(path := _release_path(uid, claim)))
            files.replace(path, b"")


def is_released(uid: int, claim: Claim) -> bool:
    return os.path.exists(_release_path(uid, claim))


def _release_path(uid: int, claim: Claim) -> str:
    return f"{_RELEASES}/{uid}_{file_name(claim.login)}/{claim.ticks}_{file_name(claim.marks[0])}"


def _forget_releases(uid: int, login: str) -> None:
    folder = f"{_RELEASES}/{uid}_{file_name(login)}"
    with suppress(OSError):
        for name in os.listdir(folder):
            files.remove(f"{folder}/{name}")
        os.rmdir(folder)


def _environment(folder: int, name: str) -> dict[str, str]:
    """A file that cannot be read, or that a full disk left empty, is a session of no job."""
    try:
        text = os.fsdecode(files.read_plain(name, _MAX_BYTES, folder=folder))
    except OSError:
        return {}
    return {key: value for key, _, value in (line.partition("=") for line in text.split("\n"))}
