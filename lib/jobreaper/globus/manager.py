"""What a job manager serves, and where it keeps its state, by its arguments and its lock file."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Sequence

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.light_typing import NamedTuple

PROGRAM = "globus-job-manager"

_DEFAULT_STATE_FOLDER = "/var/lib/globus/gram_job_state"
_MOST_CONF_BYTES = 65536
_LOCK = re.compile(r"(?P<home>/.*)/(?P<host>[^/]+)/(?P<lrm>[\w-]+)\.(?P<tag>[^/]+)\.lock")
_CONF_WORD = re.compile(r"""'([^'\n]*)'|"([^"\n]*)"|(\S+)""")


class Service(NamedTuple):
    lrm: str  # Globus's name for the batch system
    tag: str  # the service tag, if any, and a hash of the user's certificate name
    host: str  # the short name
    places: frozenset[tuple[str, str]]  # state folder, and the account's name within it


def is_manager(arguments: Sequence[str]) -> bool:
    """Its Perl helpers have the same first 15 letters. A script's name follows its interpreter."""
    return PROGRAM in map(os.path.basename, arguments[:3])


def service(arguments: Sequence[str], open_paths: Collection[str], account: str) -> Service:
    """May block. Raises Failure or OSError."""
    words = _with_conf(arguments)
    options = dict(zip(words, words[1:]))  # the last one wins
    locks = [
        lock
        for lock in filter(None, map(_LOCK.fullmatch, open_paths))
        if lock["lrm"] == options.get("-type", lock["lrm"])
    ]
    if len(locks) != 1:
        raise Failure(
            "it has several lock files"
            if locks
            else "it has no lock file: it may be passing on a job"
        )
    (lock,) = locks
    folder = options.get("-state-file-dir", _DEFAULT_STATE_FOLDER)
    if not os.path.isabs(folder):
        raise Failure("its -state-file-dir is not an absolute path")
    # The lock's folder bears the login name that the manager goes by. Unless `-globus-job-dir` has
    # moved it, it lies in the state folder, whatever the configuration has come to say since.
    above, login = os.path.split(lock["home"])
    places = {(os.path.normpath(folder), name) for name in (account, login)}
    if "-globus-job-dir" not in options and not lock["home"].endswith("/.globus/job"):
        places.add((above, login))
    return Service(lock["lrm"], lock["tag"], lock["host"], frozenset(places))


def _with_conf(arguments: Sequence[str]) -> list[str]:
    """`-conf FILE` counts only in first place, and stands for that file's words."""
    start = [os.path.basename(word) for word in arguments].index(PROGRAM) + 1
    words = list(arguments[start:])
    if len(words) < 2 or words[0] != "-conf":
        return words
    if not os.path.isabs(words[1]):
        raise Failure("its -conf is not an absolute path")
    status = os.stat(words[1])
    # The user chose the path, and a credential is never readable by all.
    is_public = stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IROTH
    if not is_public or status.st_size > _MOST_CONF_BYTES:
        raise Failure(f"{words[1]} is not a small file that everyone may read")
    text = os.fsdecode(files.read_plain(words[1], _MOST_CONF_BYTES, follow=True, checked=status))
    return [*map("".join, _CONF_WORD.findall(text)), *words[2:]]
