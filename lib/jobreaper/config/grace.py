"""Lengthen the stages for a job that asks, or shorten them for its scheduler. Pure."""

from __future__ import annotations

from collections.abc import Sequence

from jobreaper import units
from jobreaper.config.policy import Policy
from jobreaper.model import Stage, TrackedJob


def of(stages: Sequence[Stage]) -> float:
    """The seconds from the first warning to all of a job's processes until their KILL."""
    return sum(stage.wait for stage in stages[_warnings(stages)])


def _warnings(stages: Sequence[Stage]) -> slice:
    to_all = [place for place, stage in enumerate(stages) if stage.to == "all"]
    kill = next((place for place in to_all if stages[place].signal == "KILL"), len(stages))
    return slice(min(to_all, default=kill), kill)


def lengthened(stages: Sequence[Stage], seconds: float) -> tuple[Stage, ...]:
    """With at least this grace. The last wait before KILL grows, so that no warning comes later."""
    warnings, longer = _warnings(stages), list(stages)
    places = [place for place in range(len(stages))[warnings] if stages[place].to == "all"]
    if places and (more := seconds - of(stages)) > 0:
        longer[places[-1]] = stages[places[-1]]._replace(wait=stages[places[-1]].wait + more)
    return tuple(longer)


def within(stages: Sequence[Stage], seconds: float) -> tuple[Stage, ...]:
    """With their waits before KILL shortened alike to fit."""
    waits = sum(stage.wait for stage in stages if stage.signal != "KILL")
    share = seconds / waits if waits > seconds else 1.0
    return tuple(s if s.signal == "KILL" else s._replace(wait=s.wait * share) for s in stages)


def granted(tracked: TrackedJob, asked: str) -> tuple[TrackedJob, str]:
    """The job with the grace that its owner asks for, and why that is not what she gets."""
    try:
        seconds = units.seconds(asked.strip(), could_be_months=False)
    except ValueError:
        return tracked, "it is not a duration such as 90, 90s or 5m"
    longer = _with_at_least(tracked, min(seconds, tracked.max_grace))
    if seconds <= of(longer.stages) + 1e-6:
        return longer, ""
    if not tracked.max_grace:
        return longer, "the policy has no max_grace, so a job cannot ask"
    if seconds > tracked.max_grace:
        return longer, f"the policy's max_grace is {tracked.max_grace:g} s"
    return longer, "the policy's stages have no warning before KILL"


def _with_at_least(tracked: TrackedJob, seconds: float) -> TrackedJob:
    return tracked._replace(
        stages=lengthened(tracked.stages, seconds),
        program_stages=tuple(
            (name, lengthened(own, seconds)) for name, own in tracked.program_stages
        ),
    )


def possible_stages(policy: Policy) -> list[tuple[str, tuple[Stage, ...]]]:
    """Each set of stages that a job of this policy may get, after words that say whose it is."""
    sets = [("", policy.stages), *((f" to {name}", own) for name, own in policy.program_stages)]
    if policy.max_grace > of(policy.stages):
        sets.append((" by max_grace", lengthened(policy.stages, policy.max_grace)))
    return sets
