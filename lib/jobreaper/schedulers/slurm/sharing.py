"""Files that nodes may share: who uses them, and changing them one node at a time.

Each node that uses them keeps an empty file with its name in a folder.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import proc
from jobreaper.model import file_name
from jobreaper.schedulers.base import Change
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.schedulers.slurm.conf_source import Source
from jobreaper.wiring import plans


def under_lock(source: Source, plan: Callable[[Source], list[Change]]) -> list[Change]:
    """Other nodes may be changing the same files, so each step is planned again under a lock."""

    def make() -> None:
        folder = os.open(os.path.dirname(os.path.realpath(source.conf.path)), os.O_RDONLY)
        try:
            with suppress(OSError):  # some network file systems lock no folder
                fcntl.flock(folder, fcntl.LOCK_EX)
            for _ in range(2):  # the scripts hold a site's hook until a comment has been written
                for change in plan(source._replace(conf=Conf(source.conf.path))):
                    change.make()
        finally:
            os.close(folder)

    return [Change(each.description, make) for each in plan(source)]


def join(folder: str, *, image: bool) -> list[Change]:
    """An image has the name of the host that builds it."""
    return [] if image else plans.write_file(f"{folder}/{_own_name()}", b"")


def leave(folder: str) -> list[Change]:
    return plans.remove_file(f"{folder}/{_own_name()}")


def has_others(folder: str) -> bool:
    return bool(set(files.names_in(folder)) - {_own_name()})


def _own_name() -> str:
    return file_name(proc.node_name())
