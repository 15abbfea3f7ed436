"""What a job's owner gets in her home: a copy of its record, and a report on its leftovers.

Another process writes them, with her rights and no others, so a full or hung home delays nothing.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from jobreaper import files
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import accounts, children, clock
from jobreaper.model import Event, Job, file_name
from jobreaper.spool import append, entries

KEPT_REPORTS = 100
_PATIENCE = 0.5
_SLOW_SPOOL_PATIENCE = 30.0
_BETWEEN_LOOKS = 0.2
_PREFIX = "job-"
_ADVICE = """\
This job left processes behind; they are listed below. A process that must finish
should be waited for (`wait` in a shell) before the job's script ends.
"""


def leave_report(
    spool: str, job: Job, *, wait: bool, copy_only: bool = False, awaited: Event | None = None
) -> None:
    """A hook that is itself a part of the job must `wait` a moment: its children die with the job.

    `awaited` is an event that a slow spool has yet to take.
    """
    if copy_only and not _gets_copy(job.uid):
        return
    write = partial(_write, f"{spool}/{append.record_name(job)}", job, copy_only, awaited)
    with suppress(OSError):
        if wait:
            children.within(_PATIENCE, write)
        else:
            children.detach(write)


def refresh_copies(paths: Iterable[str], policy: Policy) -> None:
    """For records of this node's spool to which something was added after their jobs' ends."""
    from jobreaper.spool import reading

    by_owner = defaultdict(list)
    for record in reading.read_all(paths, lambda complaint: None):
        is_wanted = policy.for_queue(record.job["queue"]).owner_report
        if is_wanted and _gets_copy(record.job["uid"]) and entries.concern_owner(record.events):
            by_owner[record.job["uid"]].append(record.path)
    for uid, hers in by_owner.items():
        with suppress(OSError):
            children.detach(partial(_become_and_copy, uid, hers))


def _gets_copy(uid: int) -> bool:
    """Root reads no copy, and without root the record itself is in the home."""
    return uid != 0 and os.geteuid() == 0


def _write(path: str, job: Job, copy_only: bool, awaited: Event | None) -> None:
    from jobreaper.report import job_report  # here, where no hook waits for them
    from jobreaper.spool import home_copies, reading

    if awaited:
        _await(path, awaited)
    record = reading.read(path)
    if _gets_copy(job.uid):
        folder = _become_and_copy(job.uid, [path])
    else:
        folder = _become(job.uid) if os.geteuid() == 0 else append.home_spool()
    if copy_only:
        return
    report = "\n".join([_ADVICE, *job_report.tell(record, everything=True), ""])
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    parts = (file_name(part) for part in (job.id, job.task, job.node) if part)
    files.replace(f"{folder}/{_PREFIX}{'.'.join(parts)}.txt", report.encode(), 0o600)
    reports = home_copies.newest_first(folder, lambda n: n.startswith(_PREFIX) and n[-4:] == ".txt")
    for old, _ in reports[KEPT_REPORTS:]:
        with suppress(OSError):
            if files.read_plain(old, len(_ADVICE)) == _ADVICE.encode():  # or it is a file of hers
                os.unlink(old)


def _await(path: str, event: Event) -> None:
    from jobreaper.spool import reading

    deadline = clock.now() + _SLOW_SPOOL_PATIENCE
    while clock.now() < deadline:
        with suppress(OSError, Failure):
            if reading.read(path).events[-1]["uptime"] >= event["uptime"]:
                return
        clock.sleep(_BETWEEN_LOOKS)


def _become(uid: int) -> str:
    return f"{accounts.become(uid)}/.jobreaper"


def _become_and_copy(uid: int, paths: list[str]) -> str:
    """Gives up root for good. Returns her folder."""
    from jobreaper.spool import home_copies, reading
    from jobreaper.state import copies_due

    # The end of a job that runs on may be clean, and would then never reach its copy.
    found = reading.read_all(paths, lambda complaint: None)
    records = [each for each in found if each.is_over() or not each.is_of_first_node]
    notes = {}
    with suppress(OSError):  # with a full /run the copies get one try
        for record in records[: home_copies.MAX_COPIES]:
            notes[record.path] = copies_due.note_try(record.path)
    folder = _become(uid)
    for record in records:
        with suppress(OSError, Failure):
            home_copies.write(folder, copied := record)
            # A slow home may have let us overwrite what a later writer copied.
            while (latest := reading.read(record.path)) != copied:
                home_copies.write(folder, copied := latest)
            if record.path in notes:
                copies_due.settle(notes[record.path])
    with suppress(OSError):
        home_copies.remove_oldest(folder)
    return folder
