"""The report for a job's owner, in her home."""

from __future__ import annotations

import os
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import accounts, children
from jobreaper.model import Job, file_name
from jobreaper.spool import append

KEPT_REPORTS = 100
_PATIENCE = 0.5
_PREFIX = "job-"
_ADVICE = """\
This job left processes behind; they are listed below. A process that must finish
should be waited for (`wait` in a shell) before the job's script ends.
"""


def leave_report(spool: str, job: Job, *, wait: bool) -> None:
    """Another process writes it, with her rights and no others.

    A hook that is itself a part of the job must `wait` a moment, as its children die with the job.
    """
    with suppress(OSError):
        if wait:
            children.within(_PATIENCE, lambda: _write(spool, job))
        else:
            children.detach(lambda: _write(spool, job))


def _write(spool: str, job: Job) -> None:
    from jobreaper.report import job_report  # here, where no hook waits for them
    from jobreaper.spool import reading

    record = reading.read(f"{spool}/{append.record_name(job)}")
    report = "\n".join([_ADVICE, *job_report.tell(record, everything=True), ""])
    folder = f"{accounts.become(job.uid)}/.jobreaper" if os.geteuid() == 0 else append.home_spool()
    if not os.path.isdir(folder):
        os.mkdir(folder, 0o700)
    parts = (file_name(part) for part in (job.id, job.task, job.node) if part)
    files.replace(f"{folder}/{_PREFIX}{'.'.join(parts)}.txt", report.encode(), 0o600)
    reports = [
        entry
        for entry in os.scandir(folder)
        if entry.name.startswith(_PREFIX) and entry.name.endswith(".txt")
    ]
    for old in sorted(reports, key=lambda entry: entry.stat().st_mtime)[:-KEPT_REPORTS]:
        files.remove(old.path)
