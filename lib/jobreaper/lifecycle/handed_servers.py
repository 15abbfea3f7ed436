"""End a server that was handed on, once the last job that may use it has ended."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress

from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.lifecycle import job_start
from jobreaper.lifecycle.cleanup import Cleanup
from jobreaper.model import TrackedJob
from jobreaper.reaping import containers
from jobreaper.state import handovers, job_files

_CLAIM_PATIENCE = 2.0  # for a job that has just ended, and whose hook is about to exit


def end_unused(
    ended: Sequence[TrackedJob], policy: Policy, finish: Callable[[Cleanup], None]
) -> None:
    """Looks again at all that the jobs of these jobs' owners have handed on.

    The caller has saved the end of these jobs. So of two that end at once, the later one to come
    here sees that both have ended.
    """
    if os.geteuid() != 0:
        return
    keys = [key for uid in {each.job.uid for each in ended} for key in _with_servers(uid)]
    own = {each.job.key for each in ended}
    with job_files.claim(set(keys) - own, _CLAIM_PATIENCE) as claimed:
        # Read anew, as another hook may have come before we had the claim.
        for tracked in filter(None, (job_files.load(key) for key in keys if key in own | claimed)):
            _look_again(tracked, policy, finish)


def _with_servers(uid: int) -> list[str]:
    """The keys of her ended jobs that have handed one on."""
    keys = []
    for key in handovers.job_keys(uid):
        with suppress(Failure):  # `sweep` tells of a job's file that cannot be read
            if not (tracked := job_files.load(key)):
                handovers.remove(uid, key)
            elif tracked.state == job_files.ENDED:
                keys.append(key)
    return keys


def _look_again(tracked: TrackedJob, policy: Policy, finish: Callable[[Cleanup], None]) -> None:
    job = tracked.job
    handover = handovers.load(job)
    members = {each for server in handover.servers for each in server.members}
    cleanup = Cleanup([tracked], policy)
    kept = {each.process.id for each in cleanup.verdicts if each.exemption}
    # The record must also learn that no job keeps a server any more, but a container does.
    has_changed = any(
        not each.objection or each.exemption == containers.NEEDED_OUTSIDE
        for each in cleanup.verdicts
        if each.process.id in members
    )
    if has_changed or members.isdisjoint(kept):
        seconds = int(job_start.deadline(tracked))
        if remaining := signal.alarm(0):  # a hook's deadline allows for one run of the stages
            signal.alarm(max(remaining, seconds))
        until = proc.now_ticks() + seconds * proc.TICKS_PER_SECOND
        with suppress(OSError):  # so that `ps` counts no rogue during the grace
            handovers.save(job, handover._replace(ending_until=until))
        finish(cleanup)
    else:
        cleanup.record_servers()
        cleanup.flush()
    if not cleanup.servers:
        handovers.remove(job.uid, job.key)
