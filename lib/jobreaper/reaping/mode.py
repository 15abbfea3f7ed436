"""Whether a job is enforced or only observed. Pure."""

from __future__ import annotations

from collections.abc import Collection

from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, OBSERVE, UNWIRED, Policy, Wiring


def of_job(queue: str | None, policy: Policy, wiring: Wiring, at_start: str) -> str:
    """A job is enforced only if the policy, the wiring and the mode at its start all say so.

    So a switch to observe holds at once, and a switch to enforce only for jobs that start later.
    A job whose `queue` is not known may be in any queue, so all of them must be enforced.
    """
    queues = _every_queue(policy, wiring) if queue is None else [queue]
    is_enforced = at_start == ENFORCE and all(_enforces(each, policy, wiring) for each in queues)
    return ENFORCE if is_enforced else OBSERVE


def enforces_any_queue(policy: Policy, wiring: Wiring) -> bool:
    return any(_enforces(queue, policy, wiring) for queue in _every_queue(policy, wiring))


def is_wired(queue: str | None, wiring: Wiring) -> bool:
    """Whether a start hook tracks the job. It does so if the queue is not known and may be ours."""
    modes = wiring.values() if queue is None else [_wired_mode(queue, wiring)]
    return any(mode != UNWIRED for mode in modes)


def only_observes(wirings: Collection[Wiring]) -> bool:
    """Whether every wired queue is observed. Such a node signals nothing, in a job or outside."""
    modes = {mode for wiring in wirings for mode in wiring.values()}
    return OBSERVE in modes and ENFORCE not in modes


def _enforces(queue: str, policy: Policy, wiring: Wiring) -> bool:
    return policy.for_queue(queue).mode == ENFORCE and _wired_mode(queue, wiring) == ENFORCE


def _wired_mode(queue: str, wiring: Wiring) -> str:
    return wiring.get(queue, wiring.get(EVERY_QUEUE, UNWIRED))


def _every_queue(policy: Policy, wiring: Wiring) -> set[str]:
    return {EVERY_QUEUE, *wiring, *dict(policy.queues)}
