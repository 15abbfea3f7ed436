"""A sweep's work on jobs that were observed only because the policy was broken."""

from __future__ import annotations

from jobreaper.config.policy import ENFORCE, Policy
from jobreaper.kernel import network, proc
from jobreaper.model import TrackedJob
from jobreaper.reaping import current_mode
from jobreaper.state import job_files
from jobreaper.sweep import Sweep

REASON = "it was observed while the policy was broken"
# With no sweep since, the policy may have been mended to observe, and enforced only much later.
_LONGEST_WAIT = 7 * 86400 * proc.TICKS_PER_SECOND


def applied_to(tracked: TrackedJob, policy: Policy) -> TrackedJob:
    """For a job that is over: as it would have ended, had the policy been sound."""
    if not (tracked.awaits_policy and _is_to_be_enforced(tracked, policy)):
        return tracked
    job, own, defaults = tracked.job, policy.for_queue(tracked.job.queue), Policy()
    if (tracked.stages, tracked.program_stages) == (defaults.stages, defaults.program_stages):
        # The defaults stood in for the policy.
        tracked = tracked._replace(
            stages=own.stages, program_stages=own.program_stages, launchers=own.launchers
        )
    if not own.other_nodes:
        tracked = tracked._replace(ssh_timeout=0.0, unreached=())
    elif tracked.state == job_files.ENDED and job.first_node and tracked.ssh_timeout:
        others = (node for node in job.nodes if not network.is_among(job.node, [node]))
        tracked = tracked._replace(unreached=tuple(others))  # they were told to observe
    return tracked._replace(mode=ENFORCE)  # `awaits_policy` stays, to have its files judged again


def _is_to_be_enforced(tracked: TrackedJob, policy: Policy) -> bool:
    ended_long_ago = 0 < tracked.job.tracking.until < proc.now_ticks() - _LONGEST_WAIT
    return not ended_long_ago and current_mode.is_enforced_once_mended(tracked, policy)


def settle_observed(sweep: Sweep) -> None:
    """What the mended policy observes stays observed, even if a later policy enforces there."""
    for tracked in () if sweep.dry_run else sweep.table.tracked_jobs:
        if tracked.awaits_policy and not _is_to_be_enforced(tracked, sweep.policy):
            with job_files.claim([tracked.job.key]) as claimed:
                if claimed and job_files.load(tracked.job.key) == tracked:
                    job_files.save(tracked._replace(awaits_policy=False))
