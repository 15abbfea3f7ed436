"""Whether the queues that a node's policy and wiring name exist."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Collection, Iterable, Iterator

from jobreaper import config
from jobreaper.config.policy import EVERY_QUEUE, UNWIRED, Wiring
from jobreaper.schedulers.base import Finding


def in_wiring(wiring: Wiring) -> list[str]:
    """An exception to nothing, which `uninstall --queue` leaves, does not count."""
    has_default = EVERY_QUEUE in wiring
    return sorted(q for q in wiring if q != EVERY_QUEUE and (has_default or wiring[q] != UNWIRED))


def of_policy(names: Iterable[str], known: Collection[str]) -> Iterator[Finding]:
    for name in sorted(set(names) - set(known)):
        problem = f"the policy names the queue {name}, {_not_among(name, known)}"
        yield Finding("queue-name", problem, f"grep -rnF -e {shlex.quote(name)} {config.FOLDER}")


def of_wiring(target: str, wiring: Wiring, known: Collection[str]) -> Iterator[Finding]:
    for name in sorted(set(in_wiring(wiring)) - set(known)):
        problem = f"the wiring names the queue {name}, {_not_among(name, known)}"
        if EVERY_QUEUE in wiring:
            # Only a new wiring drops an exception, and the queue that was meant must get no signal.
            mend = f"jobreaper install {target} --observe  # then wire each queue as you meant to"
        else:
            mend = f"jobreaper uninstall {target} --queue {shlex.quote(name)}"
            if meant := _nearest(name, [each for each in known if each not in wiring]):
                mend = f"jobreaper install {target} --queue {shlex.quote(meant)} --observe; {mend}"
        yield Finding("queue-name", problem, mend)


def _not_among(name: str, known: Collection[str]) -> str:
    meant = _nearest(name, known)
    return "which does not exist" + f" (is it {meant}?)" * bool(meant)


def _nearest(name: str, known: Collection[str]) -> str:
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[close[0]] if close else ""
