"""A sweep's work on jobs whose end hook cannot come, as their scheduler waits for a leftover."""

from __future__ import annotations

from jobreaper.lifecycle import job_end
from jobreaper.lifecycle.cleanup import Cleanup
from jobreaper.model import STUCK, TrackedJob
from jobreaper.reaping.search import own_callers
from jobreaper.reaping.server_search import holds_output
from jobreaper.report import job_report, log, text
from jobreaper.schedulers import base
from jobreaper.state import job_files
from jobreaper.sweep import Sweep


def reap(sweep: Sweep) -> None:
    """The record stays open: the end hook comes once the leftover is gone."""
    held_up = [t for t in sweep.table.tracked_jobs if t.job.key in sweep.table.known.held_up]
    for tracked in held_up:
        with job_files.claim([tracked.job.key]) as claimed:
            # The end hook may have come since the table was made.
            if claimed and job_files.load(tracked.job.key) == tracked:
                _reap(sweep, tracked)


def _reap(sweep: Sweep, tracked: TrackedJob) -> None:
    job, observes = tracked.job, job_end.observes(tracked, sweep.policy)
    callers = own_callers()._replace(names=base.REGISTERED[job.scheduler].task_clients)
    cleanup = Cleanup(
        [tracked], sweep.policy, callers, dry_run=sweep.dry_run or observes, is_doomed=holds_output
    )
    if not (count := sum(not verdict.objection for verdict in cleanup.verdicts)):
        return
    if sweep.dry_run or observes:
        processes = text.counted(count, "process", "processes")
        verb = "observing" if observes else "would reap"
        sweep.tell(job, f"its end is held up; {verb} {processes}", undone=True)
        return
    cleanup.signal()
    cleanup.flush()
    job_files.save(tracked._replace(left_behind=tracked.left_behind or cleanup.left_behind(job)))
    fates = cleanup.counts(job)
    log.write(sweep.policy.log, "info", "leftovers_found", job, **fates)
    sweep.tell(job, f"its end was held up; {job_report.outcome(fates)}", undone=bool(fates[STUCK]))
