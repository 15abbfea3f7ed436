"""Keep the spool true and small: close what was left open, and remove old records."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Event
from jobreaper.policy import Policy
from jobreaper.spool import append, find, layout, live, record
from jobreaper.spool.live import Watch

_BLOCK_BYTES = 512
_REFUSED_ENDS = f"{live.FOLDER}/refused-ends"


class _File(NamedTuple):
    written: float
    size: int
    name: str


def close_from_before_boot(spool: str, *, dry_run: bool) -> int:
    count, boot_id = 0, proc.boot_id()
    for file in _files(spool):
        with suppress(OSError, Failure):
            found = find.read(path := f"{spool}/{file.name}")
            is_older = found.job["boot_id"] != boot_id and found.job["node"] == proc.node_name()
            if is_older and (parts := found.open_parts()):
                end = append.stamped("end", how=record.STALE, exit_status=None, rebooted=True)
                if not dry_run:
                    with open(os.open(path, append.APPEND_FLAGS), "rb") as opened:
                        append.write_events(
                            opened.fileno(), [append.of_part(end, p) for p in parts]
                        )
                count += 1
    return count


def keep_refused_end(watch: Watch, end: Event) -> None:
    """For `sweep` to write. Without it, a record that has begun would seem to run for ever."""
    path = f"{watch.spool}/{layout.record_name(watch.job)}"
    with suppress(OSError):
        if os.geteuid() == 0:
            files.make_folders(_REFUSED_ENDS)
            note = json.dumps([path, end]).encode()
            files.replace(f"{_REFUSED_ENDS}/{watch.job.key}", note, 0o600)


def write_refused_ends(*, dry_run: bool) -> int:
    count = 0
    for key in os.listdir(_REFUSED_ENDS) if os.path.isdir(_REFUSED_ENDS) else ():
        if key.startswith("."):
            continue
        with suppress(OSError), open(f"{_REFUSED_ENDS}/{key}", "rb") as note:  # it may refuse again
            path, end = json.load(note)
            if files.writable_by_others(os.path.dirname(path)):
                continue
            is_open = _is_open(path, end.get("part", ""))
            if not dry_run:
                if is_open:
                    with open(os.open(path, append.APPEND_FLAGS), "rb") as opened:
                        append.write_events(opened.fileno(), [end])
                files.remove(note.name)
            count += is_open
    return count


def _is_open(path: str, part: str) -> bool:
    try:
        return part in find.read(path).open_parts()
    except (FileNotFoundError, Failure):
        return False


def expire(policy: Policy, watches: Iterable[Watch], *, dry_run: bool) -> int:
    """Oldest first. The record of a job that runs, or is still watched, stays however old."""
    spool = policy.spool
    watched = {layout.record_name(watch.job) for watch in watches}
    found = sorted(_files(spool))
    excess = sum(file.size for file in found) - policy.spool_limit
    expired = set()
    for file in found:
        if excess <= 0 and file.written >= time.time() - policy.expire_after:
            break
        if file.name not in watched and not _runs(f"{spool}/{file.name}"):
            expired.add(file.name)
            excess -= file.size
    if expired and not dry_run:
        for name in expired:
            files.remove(f"{spool}/{name}")
            with suppress(OSError):  # until its last record has gone
                os.rmdir(os.path.dirname(f"{spool}/{name}"))
        _drop_from_index(layout.index_path(spool), expired)
    return len(expired)


def _files(spool: str) -> Iterator[_File]:
    if not os.path.isdir(f"{spool}/jobs"):
        return
    if weak := files.writable_by_others(spool):
        raise Failure(f"spool refused, as others than root can write to {weak}")
    for folder in os.scandir(f"{spool}/jobs"):
        with suppress(OSError):
            entries = list(os.scandir(folder)) if folder.is_dir(follow_symlinks=False) else []
            share = folder.stat().st_blocks * _BLOCK_BYTES // max(1, len(entries))
            for entry in entries:
                if entry.name.endswith(layout.SUFFIX):
                    status = entry.stat(follow_symlinks=False)
                    size = status.st_blocks * _BLOCK_BYTES + share
                    yield _File(status.st_mtime, size, f"jobs/{folder.name}/{entry.name}")


def _runs(path: str) -> bool:
    try:
        return find.read(path).state() == record.RUNNING
    except (OSError, Failure):
        return False


def _drop_from_index(path: str, names: set[str]) -> None:
    with suppress(FileNotFoundError), open(path, "rb") as old:
        kept = [line for line in old if os.fsdecode(line).strip().partition(" ")[2] not in names]
        files.replace(path, b"".join(kept))
        if late := old.read():  # a job that started meanwhile
            with open(path, "ab") as new:
                new.write(late)
