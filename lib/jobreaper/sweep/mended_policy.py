"""A sweep's work on jobs that were observed only because the policy was broken."""

from __future__ import annotations

from jobreaper.config.policy import ENFORCE, Policy
from jobreaper.kernel import network
from jobreaper.model import TrackedJob
from jobreaper.reaping import current_mode
from jobreaper.state import job_files
from jobreaper.sweep import Sweep

REASON = "it was observed while the policy was broken"


def applied_to(tracked: TrackedJob, policy: Policy) -> TrackedJob:
    """For a job that is over: as it would have ended, had the policy been sound."""
    if not (tracked.awaits_policy and current_mode.is_enforced_once_mended(tracked, policy)):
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
    return tracked._replace(mode=ENFORCE, awaits_policy=False)


def settle_observed(sweep: Sweep) -> None:
    """What the mended policy observes stays observed, even if a later policy enforces there."""
    for tracked in () if sweep.dry_run else sweep.table.tracked_jobs:
        if tracked.awaits_policy and not current_mode.is_enforced_once_mended(
            tracked, sweep.policy
        ):
            with job_files.claim([tracked.job.key]) as claimed:
                if claimed and job_files.load(tracked.job.key) == tracked:
                    job_files.save(tracked._replace(awaits_policy=False))
