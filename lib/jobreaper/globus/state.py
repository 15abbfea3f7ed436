"""A job manager's state files, one for each request. The user can forge them. Reads may block."""

from __future__ import annotations

import os
import re
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.globus.manager import Service
from jobreaper.light_typing import Any, NamedTuple, TypeVar
from jobreaper.schedulers import base

Value = TypeVar("Value")

# By Globus's name for each, its "LRM". With FORK a job runs as a plain process, in no queue.
SCHEDULERS = {each.globus_name: each for each in base.every() if each.globus_name}
FORK = "fork"

SUBMITTING = "submitting"
STAGING_OUT = "staging-out"

MOST_BYTES = 1 << 20
MOST_JOBS = 20_000

_STATUS_LINE, _ID_LINE, _LRM_LINE = 2, 4, 7
_FAILED, _STAGE_OUT = 4, 128  # of the GRAM protocol's job states
_OWN_NAME = re.compile(r"job\.[0-9.]+")
_FLAT_NAME = re.compile(r"job\.([^.]+)\..*[0-9](\.tmp)?")
# Group 1 is the whole job's number: an array or a cluster is in the queue while any part of it is.
_ID_FORMS = {
    FORK: r"(?:[0-9a-f-]+:)?([0-9]{1,9})",  # a pid, after a UUID if globus-fork-starter ran it
    **{lrm: scheduler.globus_id for lrm, scheduler in SCHEDULERS.items()},
}
_ANY_ID = r"([0-9]{1,18})\S*"


class Request(NamedTuple):
    path: str
    jobs: tuple[str, ...]  # the batch system's numbers
    busy: str = ""  # what the manager is doing for it, whatever the queue says
    server: str = ""  # its short name, where ids have one


class Reader:
    """Threads share one, so that the flat folder of all users is gone through once."""

    def __init__(self) -> None:
        self._locks: dict[object, threading.Lock] = {}
        self._known: dict[object, Any] = {}
        self.files_read = 0

    def requests(self, service: Service, uid: int) -> list[Request]:
        """Raises Failure or OSError unless every file could be understood."""
        found, count = [], 0
        for path, lines in self._files(service, uid):
            found.append(_request(path, lines, service.lrm))
            if (count := count + max(1, len(found[-1].jobs))) > MOST_JOBS:
                raise Failure(f"it has more than {MOST_JOBS} jobs")
        return found

    def _files(self, service: Service, uid: int) -> Iterator[tuple[str, list[str] | None]]:
        for folder, account in sorted(service.places):
            own = f"{folder}/{account}/{service.tag}/{service.lrm}"
            for name in _names(own):
                if not _OWN_NAME.fullmatch(name.removesuffix(".tmp")):
                    raise Failure(f"{own}/{name} is not named as a state file is")
                with suppress(FileNotFoundError):  # its job has just been cleared away
                    yield f"{own}/{name}", self._read(f"{own}/{name}", uid)
        for folder in sorted({folder for folder, _ in service.places}):
            for path, lines in self._flat(folder, uid, service.host):
                if lines is None or not _is_anothers(lines, service):
                    yield path, lines

    def _flat(self, folder: str, uid: int, host: str) -> list[tuple[str, list[str] | None]]:
        def read() -> Iterator[tuple[str, list[str] | None]]:
            for path in self._once(folder, lambda: _flat_paths(folder)).get((uid, host), ()):
                with suppress(FileNotFoundError):
                    lines = self._read(path, uid)
                    yield path, lines and [*lines[: _LRM_LINE + 1], *lines[_LRM_LINE + 1 :][-4:]]

        return self._once((folder, uid, host), lambda: list(read()))

    def _read(self, path: str, uid: int) -> list[str] | None:
        self.files_read += 1
        return _lines(path, uid)

    def _once(self, key: object, work: Callable[[], Value]) -> Value:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._known:
                self._known[key] = work()
            value: Value = self._known[key]
            return value


def _names(folder: str) -> list[str]:
    """A draft counts only while it is a new request's first."""
    try:
        names = {name for name in os.listdir(folder) if name.startswith("job.")}
    except FileNotFoundError:
        return []
    drafts = {f"{name}.tmp" for name in names}
    return sorted(name for name in names - drafts if not name.endswith(".lock"))


def _flat_paths(folder: str) -> dict[tuple[int, str], list[str]]:
    """By owner and host. Anyone may write here, and a manager takes only its own user's."""
    paths: dict[tuple[int, str], list[str]] = {}
    for name in filter(None, map(_FLAT_NAME.fullmatch, _names(folder))):
        with suppress(FileNotFoundError):
            path = f"{folder}/{name[0]}"
            paths.setdefault((os.lstat(path).st_uid, name[1]), []).append(path)
    return paths


def _lines(path: str, uid: int) -> list[str] | None:
    """None for a draft. A link of either kind might lead to a credential, so none is opened."""
    if path.endswith(".tmp"):
        return None
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        raise Failure(f"{path} is not a plain file")
    if status.st_uid != uid:
        raise Failure(f"{path} is another account's")
    if status.st_size > MOST_BYTES:
        raise Failure(f"{path} is too large for a state file")
    lines = os.fsdecode(files.read_plain(path, MOST_BYTES, checked=status)).split("\n")[:-1]
    if len(lines) <= _LRM_LINE or not re.fullmatch(r" *[0-9]{1,7}", lines[_STATUS_LINE]):
        raise Failure(f"{path} is not a whole state file")
    return lines


def _is_anothers(lines: list[str], service: Service) -> bool:
    """Only where it plainly says so. The tag is third from the end, in releases that write one."""
    if lines[_LRM_LINE] != service.lrm:
        return lines[_LRM_LINE] in (*_ID_FORMS, "lsf")
    tail = re.fullmatch(r" +[0-9]+\n(\S+)\n.*\n-?[0-9]+", "\n".join(lines[_LRM_LINE + 1 :]))
    return tail is not None and tail[1] != service.tag


def _request(path: str, lines: list[str] | None, lrm: str) -> Request:
    if lines is None:
        return Request(path, (), SUBMITTING)
    status, listed = int(lines[_STATUS_LINE]), lines[_ID_LINE]
    # One space is no id yet. An empty line is a list from which each ended job has been struck.
    if listed == " ":
        return Request(path, (), "" if status == _FAILED else SUBMITTING)
    numbers: dict[str, None] = {}
    for word in listed.split(",") if listed else ():
        if not (match := re.fullmatch(_ID_FORMS.get(lrm, _ANY_ID), word, re.ASCII)):
            raise Failure(f"line 5 of {path} is not a list of {lrm} job ids")
        numbers[str(int(match[1]))] = None
    names_server = lrm in SCHEDULERS and SCHEDULERS[lrm].ids_name_server
    server = listed.split(".")[1] if names_server and "." in listed else ""
    return Request(path, tuple(numbers), STAGING_OUT if status == _STAGE_OUT else "", server)
