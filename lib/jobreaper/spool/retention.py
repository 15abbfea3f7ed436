"""Expire a spool's records, and keep its index in step with them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from jobreaper import files
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import children, proc
from jobreaper.light_typing import NamedTuple
from jobreaper.spool import append, reading, record

_BLOCK_BYTES = 512
_HOME_PATIENCE = 0.2


class File(NamedTuple):
    written: float
    size: int
    name: str


def files_in(spool: str) -> Iterator[File]:
    if not os.path.isdir(f"{spool}/jobs"):
        return
    if os.geteuid() == 0 and (weak := files.writable_by_others(spool)):
        raise Failure(f"spool refused, as others than root can write to {weak}")
    for folder in os.scandir(f"{spool}/jobs"):
        with suppress(OSError):
            entries = list(os.scandir(folder)) if folder.is_dir(follow_symlinks=False) else []
            share = folder.stat().st_blocks * _BLOCK_BYTES // max(1, len(entries))
            for entry in entries:
                if entry.name.endswith(append.SUFFIX):
                    status = entry.stat(follow_symlinks=False)
                    size = status.st_blocks * _BLOCK_BYTES + share
                    yield File(status.st_mtime, size, f"jobs/{folder.name}/{entry.name}")


def due(spool: str, found: list[File], policy: Policy, stays: Callable[[str], bool]) -> set[str]:
    """The names of those past the policy's limits, oldest first. A running job's stays."""
    excess = sum(file.size for file in found) - policy.spool_limit
    expired = set()
    for file in sorted(found):
        if excess <= 0 and file.written >= time.time() - policy.expire_after:
            break
        if may_expire(spool, file.name, stays):
            expired.add(file.name)
            excess -= file.size
    return expired


def may_expire(spool: str, name: str, stays: Callable[[str], bool]) -> bool:
    return not stays(name) and not _runs(f"{spool}/{name}")


def remove(spool: str, names: set[str]) -> None:
    for name in names:
        files.remove(f"{spool}/{name}")
        with suppress(OSError):  # until its last record has gone
            os.rmdir(os.path.dirname(f"{spool}/{name}"))
    if names:
        _drop_from_index(append.index_path(spool), names)


def expire_in_home(policy: Policy) -> None:
    """For a caller whose records are in her home, which no `sweep` looks at."""
    if os.geteuid() != 0:
        with suppress(OSError):
            children.within(_HOME_PATIENCE, lambda: _expire_in_home(policy), finish=True)


def _expire_in_home(policy: Policy) -> None:
    """Another host's record may seem to run for ever, so age decides."""
    spool = append.home_spool()
    old = (
        each.name for each in files_in(spool) if time.time() - each.written > policy.expire_after
    )
    remove(spool, {name for name in old if not _runs(f"{spool}/{name}", only_here=True)})


def missing_from_index(spool: str, found: Iterable[File]) -> list[str]:
    """The lines that it lacks, as a hook died or the disk was full. `list` goes by the index."""
    indexed: set[str] = set()
    with suppress(FileNotFoundError), open(append.index_path(spool), "rb") as index:
        indexed.update(map(_name_in, files.lines_of(index)))
    lines = []
    for file in sorted(each for each in found if each.name not in indexed):
        with suppress(OSError, Failure):
            lines.append(f"{reading.read(f'{spool}/{file.name}').job['uid']} {file.name}")
    return lines


def _runs(path: str, *, only_here: bool = False) -> bool:
    try:
        found = reading.read(path)
    except (OSError, Failure):
        return False
    is_elsewhere = found.job["node"] != proc.node_name()
    return found.state() == record.RUNNING and not (only_here and is_elsewhere)


def _name_in(line: bytes) -> str:
    return os.fsdecode(line).strip().partition(" ")[2]


def _drop_from_index(path: str, names: set[str]) -> None:
    with suppress(FileNotFoundError), open(path, "rb") as old:
        entries = (line for line in files.lines_of(old) if b" jobs/" in line)
        files.replace(path, b"".join(line for line in entries if _name_in(line) not in names))
        if late := old.read():  # a job that started meanwhile
            with open(path, "ab") as new:
                new.write(late)
