"""Whether the places that the policy names can be used, and jobreaper's own folder in /run."""

from __future__ import annotations

import os
import shlex
import stat
from collections.abc import Callable, Iterator

from jobreaper import config, files, state
from jobreaper.config.policy import Policy
from jobreaper.kernel import children
from jobreaper.report import log, text
from jobreaper.schedulers.base import Finding

_PATIENCE = 3.0
_LEAST_FREE_BYTES = 16 << 20
_LEAST_FREE_FILES = 1000
_LEAST_FREE_FOR_SMALL_FILES = 256 << 10

_Fault = tuple[str, str]  # the cause, and the command that mends it
_Look = Callable[[str], Iterator[_Fault]]


def examine(policy: Policy) -> Iterator[Finding]:
    yield from _examine("spool", "records are not written", _of_spool, policy.spool)
    yield from _examine("run-folder", "jobs may go untracked", _of_run_folder, state.RUN_FOLDER)
    policies = [policy, *(policy.for_queue(name) for name, _ in policy.queues)]
    for folder in sorted({each.scratch for each in policies} - {""}):
        yield from _examine("scratch", "jobs lack their scratch space", _of_scratch, folder)
    if policy.metrics_file:
        yield from _examine("metrics", "no metrics are written", _of_file, policy.metrics_file)
    if policy.log != log.SYSLOG:
        yield from _examine("log", "the log goes to syslog", _of_log, policy.log)


def of_archive(path: str) -> Iterator[Finding]:
    yield from _examine("archive", "nothing is collected", _of_archive, path)


def _examine(check: str, effect: str, look: _Look, path: str) -> Iterator[Finding]:
    """In a child, as the path may be on a file system that hangs."""
    try:
        faults = children.within(_PATIENCE, lambda: list(look(path)))
    except TimeoutError:
        faults = [(f"{path} does not answer", "findmnt  # and mend the mount that holds it")]
    except OSError as error:
        faults = [(f"{path} cannot be examined ({error})", f"namei -l {shlex.quote(path)}")]
    for cause, mend in faults:
        yield Finding(check, f"{effect}, as {cause}", mend)


def _of_spool(spool: str) -> Iterator[_Fault]:
    place = _nearest_existing(spool)  # the first record makes the rest
    yield from _of_owner(place, may_be_sticky=False)
    remark = "free some room; or lower spool_limit, and run jobreaper sweep"
    yield from _of_room(place, _LEAST_FREE_BYTES, remark)


def _of_archive(path: str) -> Iterator[_Fault]:
    yield from _of_room(_nearest_existing(os.path.dirname(path)), _LEAST_FREE_BYTES)


def _of_run_folder(folder: str) -> Iterator[_Fault]:
    yield from _of_room(_nearest_existing(folder), _LEAST_FREE_FOR_SMALL_FILES)


def _of_scratch(folder: str) -> Iterator[_Fault]:
    if not os.path.exists(folder):
        # The first job would make it, but then not on the disk that was meant.
        yield _missing(folder)
        return
    yield from _of_owner(folder, may_be_sticky=True)
    yield from _of_room(folder, _LEAST_FREE_BYTES)
    place = os.path.realpath(folder)
    while place != "/":
        if os.path.isdir(place) and not os.stat(place).st_mode & stat.S_IXOTH:
            yield f"their owners cannot enter {place}", f"chmod o+x {shlex.quote(place)}"
        place = os.path.dirname(place)


def _of_log(path: str) -> Iterator[_Fault]:
    if os.path.islink(path):
        yield f"{path} is a link, which hooks do not follow", f"rm {shlex.quote(path)}"
    yield from _of_file(path)


def _of_file(path: str) -> Iterator[_Fault]:
    if os.path.isdir(path):
        yield f"{path} is a folder", f"$EDITOR {config.MAIN_FILE}  # name a file in it"
    elif not os.path.exists(folder := os.path.dirname(path)):
        yield _missing(folder)
    else:
        yield from _of_room(folder, _LEAST_FREE_FOR_SMALL_FILES)


def _missing(folder: str) -> _Fault:
    mend = f"install -d -m 755 {shlex.quote(folder)}  # or mount it, or correct the policy"
    return f"{folder} is missing", mend


def _of_owner(folder: str, *, may_be_sticky: bool) -> Iterator[_Fault]:
    if weak := files.writable_by_others(folder, may_be_sticky=may_be_sticky):
        quoted = shlex.quote(weak)
        # Users may need to write to a scratch disk.
        mode = "+t" if may_be_sticky and os.path.isdir(weak) else "go-w"
        yield f"others than root can write to {weak}", f"chown root {quoted}; chmod {mode} {quoted}"


def _of_room(folder: str, least_bytes: int, remark: str = "free some room") -> Iterator[_Fault]:
    quoted = shlex.quote(folder)
    if not os.path.isdir(folder):
        yield f"{folder} is no folder", f"ls -ld {quoted}  # move it away, or correct the policy"
        return
    space = os.statvfs(folder)
    free_bytes = space.f_bfree * space.f_frsize
    if space.f_flag & os.ST_RDONLY:
        yield f"{folder} is read-only", f"mount -o remount,rw $(findmnt -no TARGET -T {quoted})"
    elif free_bytes < least_bytes or space.f_ffree < min(_LEAST_FREE_FILES, space.f_files):
        free = f"{text.size(free_bytes)} and {space.f_ffree} files"
        yield f"{folder} is full: it has room for {free}", f"du -xs {quoted}/*  # {remark}"


def _nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
