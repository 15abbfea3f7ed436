"""Whether the scheduler gives each queue the time that the policy's stages ask for."""

from __future__ import annotations

from collections.abc import Iterator

from jobreaper.config import grace
from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, Policy, Wiring
from jobreaper.reaping import mode
from jobreaper.schedulers.base import Finding, Limits


def examine(limits: Limits, policy: Policy, wiring: Wiring) -> Iterator[Finding]:
    """In a queue that is only observed a finding is a note: it would hold once that is enforced."""
    found = list(_of_each_queue(limits, policy, wiring))
    for each in dict.fromkeys(found):
        if each.is_fault or each._replace(is_fault=True) not in found:
            yield each


def _of_each_queue(limits: Limits, policy: Policy, wiring: Wiring) -> Iterator[Finding]:
    for queue in sorted({EVERY_QUEUE, *wiring, *dict(policy.queues)}):
        own = policy.for_queue(queue)
        if not mode.is_wired(queue, wiring):
            continue
        is_fault = mode.of_job(queue, policy, wiring, ENFORCE) == ENFORCE
        usual = grace.possible_stages(policy)
        for how, stages in grace.possible_stages(own):
            whose = "the policy" if (how, stages) in usual else f"the policy for {queue}"
            seconds = grace.of(stages)
            # The default is no wish of the admin's, so the scheduler may keep its own.
            is_wish = seconds > grace.of(Policy().stages)
            if is_wish and (limit := limits.before_kill(queue, seconds)):
                problem = (
                    f"{whose} gives a grace of {seconds:g} s{how}, but a deleted job is killed"
                    f" after {limit.seconds:g} s, by {limit.name}"
                )
                yield Finding("grace", problem, limit.mend, is_fault)
