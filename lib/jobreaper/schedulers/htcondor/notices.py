"""What the wrapper leaves for `sweep` about each job that it tags.

A notice is its user's word. At worst it gives her own tagged processes to a job of her naming.

Format 1 is `_CONTENT`, with no version: one line, and then the job's JOBREAPER_GRACE if it has one.
Anything else is no notice, and is removed without a message, as any user can leave such files.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import proc, tag
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers.htcondor import NAME, ad
from jobreaper.state import FOLDER as STATE_FOLDER

FOLDER = f"{STATE_FOLDER}/htcondor-notices"

_MOST_OF_A_USER = 1000  # at a time; the next sweep takes the rest
_MAX_BYTES = 1024
_MOST_ASKED = 40  # characters
_CONTENT = re.compile(
    rf"([1-9]\d{{0,8}}) (\d{{1,15}}) ({ad.LABEL}) ({ad.GLOBAL_ID}) ({ad.SLOT})\n"
    rf"(.{{0,{_MOST_ASKED}}})",
    re.ASCII | re.DOTALL,
)


class Notice(NamedTuple):
    uid: int
    name: str  # the same for all that one starter runs, and for no other's
    starter: int  # its pid
    ticks: int  # when the job's top process started
    names: ad.Names
    asked_grace: str = ""

    @property
    def tag(self) -> int:
        return tag.for_key(f"{NAME}_{self.uid}_{self.name}")


def name_for(token: int) -> str:
    return f"{proc.boot_id()}_{token:016x}"


def leave(notice: Notice) -> None:
    """As the job's owner. The first stands: `condor_ssh_to_job` runs the wrapper too."""
    from jobreaper.state import user_folders

    with suppress(FileExistsError):
        os.mkdir(f"{FOLDER}/{notice.uid}", 0o700)
    with user_folders.folder_of(FOLDER, notice.uid) as folder:
        if not os.access(notice.name, os.F_OK, dir_fd=folder):
            line = " ".join(map(str, (notice.starter, notice.ticks, *notice.names)))
            content = os.fsencode(f"{line}\n{notice.asked_grace[:_MOST_ASKED]}")
            files.replace(f"{FOLDER}/{notice.uid}/{notice.name}", content, 0o600)


def read_all() -> Iterator[Notice]:
    """Those of this boot. Without root: the caller's own."""
    for uid, folder, name in _entries():
        if notice := _read(uid, folder, name):
            yield notice


def remove(notice: Notice) -> None:
    from jobreaper.state import user_folders

    with suppress(OSError), user_folders.folder_of(FOLDER, notice.uid) as folder:
        os.unlink(notice.name, dir_fd=folder)


def prune() -> None:
    """Removes those of former boots, and whatever else is no notice, nor a draft of one."""
    draft = f".{proc.boot_id()}_"
    for uid, folder, name in _entries():
        if not name.startswith(draft) and not _read(uid, folder, name):
            with suppress(OSError):
                os.unlink(name, dir_fd=folder)


def reclaim_folders() -> None:
    """As root. While another user holds the name of her folder, her jobs run untagged."""
    from jobreaper.state import install_notes, user_folders

    if install_notes.has(NAME):
        user_folders.restore(FOLDER)
    user_folders.reclaim(FOLDER)


def _entries() -> Iterator[tuple[int, int, str]]:
    from jobreaper.state import user_folders

    for uid in user_folders.users(FOLDER):
        with suppress(OSError), user_folders.folder_of(FOLDER, uid) as folder:
            for name in user_folders.names_in(folder, _MOST_OF_A_USER):
                yield uid, folder, name


def _read(uid: int, folder: int, name: str) -> Notice | None:
    if not re.fullmatch(f"{proc.boot_id()}_[0-9a-f]{{16}}", name):
        return None
    try:
        found = _CONTENT.fullmatch(os.fsdecode(files.read_plain(name, _MAX_BYTES, folder=folder)))
    except OSError:
        return None
    if not found or int(found[2]) > proc.now_ticks():
        return None
    return Notice(uid, name, int(found[1]), int(found[2]), ad.Names(*found.groups()[2:5]), found[6])
