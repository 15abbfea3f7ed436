"""A sweep's work on files: the spool, logins' claims, and scratch folders."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from jobreaper import files
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.lifecycle import owner_report
from jobreaper.report import text
from jobreaper.residue import scratch_folders
from jobreaper.spool import append, reading, record, retention
from jobreaper.state import (
    install_notes,
    job_files,
    login_claims,
    moved_run,
    overflow,
    refused_ends,
    user_folders,
)
from jobreaper.state.formats import Unreadable
from jobreaper.sweep import Sweep

_PATIENCE = 60.0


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
    _expire(sweep, found)


def tidy_overflow(sweep: Sweep) -> None:
    if not sweep.dry_run:
        overflow.remove_unused()
        moved_run.remove_earlier()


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
    for file in retention.files_in(spool):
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


def records_of(jobs: job_files.Found) -> Callable[[str], bool]:
    """Tells by a record's name whether it may be of one of these jobs."""
    known = {append.record_name(tracked.job) for tracked in jobs.tracked_jobs}
    in_doubt = jobs.ids_in_doubt()
    return lambda name: name in known or name.split("/")[1] in in_doubt


def _expire(sweep: Sweep, jobs: job_files.Found) -> None:
    """The record of a job that is still tracked stays however old."""
    spool, would = sweep.policy.spool, "would have " if sweep.dry_run else ""
    found = list(retention.files_in(spool))
    expired = retention.due(spool, found, sweep.policy, records_of(jobs))
    if expired:
        if not sweep.dry_run:
            retention.remove(spool, expired)
        sweep.tell(None, f"{would}expired {text.counted(len(expired), 'record')}")
    if lines := retention.missing_from_index(spool, (f for f in found if f.name not in expired)):
        if not sweep.dry_run:
            append.add_to_index(spool, lines)
        sweep.tell(None, f"{would}added {text.counted(len(lines), 'record')} to the index")
