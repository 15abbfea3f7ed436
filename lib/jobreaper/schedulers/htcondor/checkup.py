"""What can be wrong with an HTCondor node's wiring."""

from __future__ import annotations

from collections.abc import Iterator

from jobreaper.errors import Failure
from jobreaper.policy import Policy
from jobreaper.schedulers import findings, queue_modes
from jobreaper.schedulers.findings import Finding
from jobreaper.schedulers.htcondor import NAME, site, wiring


def modes() -> queue_modes.Modes:
    if not (notes := site.read()):
        raise Failure(f"{site.NOTES} is missing")
    return {queue_modes.EVERY_QUEUE: notes.mode}


def examine(policy: Policy) -> Iterator[Finding]:
    reinstall = findings.reinstall(NAME, modes())
    yield from findings.of_hook(wiring.WRAPPER, reinstall)
    if wiring.value(wiring.OUR_SETTING) != wiring.WRAPPER:
        yield Finding("setting", f"{wiring.OUR_SETTING} is not ours, so jobs get no tag", reinstall)


def hooks_in_force() -> Iterator[str]:
    return map(wiring.value, (wiring.OUR_SETTING, wiring.SETTING))
