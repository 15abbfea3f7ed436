"""The leftovers of `qrsh -inherit` tasks, which are their job's for as long as that runs."""

from __future__ import annotations

import os

from jobreaper import config, lifecycle
from jobreaper.kernel import children, folders
from jobreaper.schedulers.sge import site
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.spool import live
from jobreaper.spool.live import Watch

_PATIENCE = 5  # for the helper that started us to let go of its claim


def reap_when_job_ends(watch: Watch, folder: JobFolder) -> None:
    """Returns at once. One process waits for all of a job's tasks on this node."""
    # Opened now: a rescheduled job may soon have a new folder under the same name.
    try:
        handle = os.open(folder.whole_job, os.O_PATH)
    except FileNotFoundError:
        children.detach(lambda: _reap(watch), lifetime=int(lifecycle.deadline(watch)) + _PATIENCE)
        return
    children.detach(lambda: _await_end(watch, folder.whole_job, handle), lifetime=0, keep=[handle])


def _await_end(watch: Watch, path: str, handle: int) -> None:
    with live.claim([f"end of {watch.job._replace(part='').key}"]) as claimed:
        if not claimed:
            return
        folders.await_removal(path, handle)
    _reap(watch)


def _reap(watch: Watch) -> None:
    def waiting() -> list[Watch]:
        return [part for part in live.parts_of(watch.job) if part.state == live.WAITING]

    policy, fault = config.load_for_hook()
    with live.claim((part.job.key for part in waiting()), _PATIENCE) as claimed:
        if parts := [site.as_now(part) for part in waiting() if part.job.key in claimed]:
            if fault:
                lifecycle.note_fault(parts[0], policy, "policy_broken", fault)
            lifecycle.end(parts, policy)
