"""Whose a login is, by the claims of its sessions. Pure."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jobreaper.model import Job
from jobreaper.schedulers import marks
from jobreaper.state.login_claims import Claim

UNCLAIMED = "an ssh login that no job claims"
PARTLY_UNCLAIMED = "an ssh login with a session of no job"
SHARED = "an ssh login that another job still uses"
FROM_ELSEWHERE = "an ssh login from outside the job's nodes"
IMPURE = "its audit session is not one login's alone"


def is_for(claim: Claim, job: Job) -> bool:
    return (
        marks.name_job(claim.marks, job.tracking.marks) and not 0 < job.tracking.until < claim.ticks
    )


def objection(
    job: Job,
    claims: Sequence[Claim],
    is_jobs_host: Callable[[str], bool],
    is_released: Callable[[Claim], bool],
) -> str | None:
    """Empty if the login ends with this job; None if it has nothing to do with it.

    `is_released` tells whether the job that made a claim has ended.
    """
    own = [claim for claim in claims if is_for(claim, job)]
    others = [claim for claim in claims if not is_for(claim, job)]
    if not own:
        # The address alone proves nothing, but an admin should hear of such a login.
        in_time = claims[0].ticks >= job.start and not 0 < job.tracking.until < claims[0].ticks
        unmarked = not any(claim.marks for claim in claims)
        return UNCLAIMED if in_time and unmarked and is_jobs_host(claims[0].source) else None
    if not all(is_jobs_host(claim.source) for claim in own):
        return FROM_ELSEWHERE
    if not all(claim.marks for claim in others):
        return PARTLY_UNCLAIMED
    return "" if all(map(is_released, others)) else SHARED
