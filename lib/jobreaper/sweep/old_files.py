"""A sweep's work on files: the spool, logins' claims, and scratch folders."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from jobreaper import files
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.lifecycle import owner_report
from jobreaper.light_typing import NamedTuple
from jobreaper.report import text
from jobreaper.residue import scratch_folders
from jobreaper.spool import append, reading, record
from jobreaper.state import install_notes, job_files, login_claims, refused_ends, user_folders
from jobreaper.state.formats import Unreadable
from jobreaper.sweep import Sweep

_PATIENCE = 60.0
_BLOCK_BYTES = 512


class _File(NamedTuple):
    written: float
    size: int
    name: str


def tidy_spool(sweep: Sweep) -> None:
    policy, dry_run = sweep.policy, sweep.dry_run
    found = job_files.find()
    would = "would have " if dry_run else ""
    if sweep.last.boot_id != proc.boot_id():
        if count := _close_from_before_boot(policy, dry_run=dry_run):
            closed = text.counted(count, "record")
            sweep.tell(None, f"{would}closed {closed} from before the last boot")
        sweep.last.boot_id = proc.boot_id()
    count, unreadable = _write_refused_ends(policy, dry_run=dry_run)
    for error in unreadable:
        sweep.tell(None, str(error), undone=True)
    if count:
        closed = f"{would}closed {text.counted(count, 'record')}"
        sweep.tell(None, f"{closed} whose end the spool had refused")
    if count := _expire(policy, found, dry_run=dry_run):
        sweep.tell(None, f"{would}expired {text.counted(count, 'record')}")


def tidy_login_claims(sweep: Sweep) -> None:
    if sweep.dry_run:
        return
    if install_notes.has("ssh"):
        user_folders.restore(login_claims.FOLDER)
    login_claims.reclaim_folders()
    for uid in login_claims.claimants():
        login_claims.prune(uid, sweep.table.logins_of(uid))


def tidy_scratch_folders(sweep: Sweep) -> None:
    for error in scratch_folders.unreadable():
        sweep.tell(None, str(error), undone=True)
    links = scratch_folders.abandoned()
    if links and sweep.dry_run:
        sweep.tell(None, f"would remove {text.counted(len(links), 'scratch folder')}")
    elif links:
        left = scratch_folders.catch_up(links, _PATIENCE)
        if removed := len(links) - len(left):
            sweep.tell(None, f"removed {text.counted(removed, 'scratch folder')}")
        for path in left:
            why = "a mount or another's folder in it, or just its size"
            sweep.tell(None, f"{path} is still in the trash beside it, for {why}", undone=True)


def _close_from_before_boot(policy: Policy, *, dry_run: bool) -> int:
    closed, spool, boot_id = [], policy.spool, proc.boot_id()
    for file in _files(spool):
        with suppress(OSError, Failure):
            found = reading.read(path := f"{spool}/{file.name}")
            is_older = found.job["boot_id"] != boot_id and found.job["node"] == proc.node_name()
            if is_older and (parts := found.open_parts()):
                end = append.stamped("end", how=record.STALE, exit_status=None, rebooted=True)
                if not dry_run:
                    with open(os.open(path, append.APPEND_FLAGS), "rb") as opened:
                        append.write_events(
                            opened.fileno(), [append.of_part(end, p) for p in parts]
                        )
                closed.append(path)
    if not dry_run:
        owner_report.refresh_copies(closed, policy)
    return len(closed)


def _write_refused_ends(policy: Policy, *, dry_run: bool) -> tuple[int, list[Unreadable]]:
    """Gives the number of records closed, and the notes that could not be read."""
    count, unreadable = 0, []
    for key in refused_ends.job_keys():
        try:
            with suppress(OSError):  # the spool may refuse again
                count += _write_refused_end(key, policy, dry_run)
        except Unreadable as error:
            unreadable.append(error)
    return count, unreadable


def _write_refused_end(key: str, policy: Policy, dry_run: bool) -> bool:
    if not (noted := refused_ends.read(key)):
        return False
    path, end = noted
    if files.writable_by_others(os.path.dirname(path)):
        return False
    is_open = _is_open(path, end.get("part", ""))
    if not dry_run:
        if is_open:
            with open(os.open(path, append.APPEND_FLAGS), "rb") as opened:
                append.write_events(opened.fileno(), [end])
            owner_report.refresh_copies([path], policy)
        refused_ends.remove(key)
    return is_open


def _is_open(path: str, part: str) -> bool:
    try:
        return part in reading.read(path).open_parts()
    except (FileNotFoundError, Failure):
        return False


def _expire(policy: Policy, jobs: job_files.Found, *, dry_run: bool) -> int:
    """Oldest first. The record of a job that runs, or is still tracked, stays however old."""
    spool = policy.spool
    known = {append.record_name(tracked.job) for tracked in jobs.tracked_jobs}
    in_doubt = jobs.ids_in_doubt()
    found = sorted(_files(spool))
    excess = sum(file.size for file in found) - policy.spool_limit
    expired = set()
    for file in found:
        if excess <= 0 and file.written >= time.time() - policy.expire_after:
            break
        is_known = file.name in known or file.name.split("/")[1] in in_doubt
        if not is_known and not _runs(f"{spool}/{file.name}"):
            expired.add(file.name)
            excess -= file.size
    if expired and not dry_run:
        for name in expired:
            files.remove(f"{spool}/{name}")
            with suppress(OSError):  # until its last record has gone
                os.rmdir(os.path.dirname(f"{spool}/{name}"))
        _drop_from_index(append.index_path(spool), expired)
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
                if entry.name.endswith(append.SUFFIX):
                    status = entry.stat(follow_symlinks=False)
                    size = status.st_blocks * _BLOCK_BYTES + share
                    yield _File(status.st_mtime, size, f"jobs/{folder.name}/{entry.name}")


def _runs(path: str) -> bool:
    try:
        return reading.read(path).state() == record.RUNNING
    except (OSError, Failure):
        return False


def _drop_from_index(path: str, names: set[str]) -> None:
    with suppress(FileNotFoundError), open(path, "rb") as old:
        kept = [line for line in old if os.fsdecode(line).strip().partition(" ")[2] not in names]
        files.replace(path, b"".join(kept))
        if late := old.read():  # a job that started meanwhile
            with open(path, "ab") as new:
                new.write(late)
