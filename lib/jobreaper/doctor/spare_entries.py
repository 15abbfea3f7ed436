"""Whether the policy's `spare` entries can hold on this node."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from jobreaper import config
from jobreaper.config.policy import Policy
from jobreaper.kernel import accounts
from jobreaper.schedulers.base import Finding, Limits


def of_names(policy: Policy) -> Iterator[Finding]:
    """A misspelt name matches nobody, so what was meant to be spared is reaped."""
    users = {name for entry in policy.spare for name in entry.user if not name.isdecimal()}
    groups = {name for entry in policy.spare for name in entry.group if not name.isdecimal()}
    if not (users or groups):
        return
    unknown_users, unknown_groups = accounts.unknown(users, groups)
    for entry in policy.spare:
        unknown = [("user", name) for name in entry.user if name in unknown_users]
        unknown += [("group", name) for name in entry.group if name in unknown_groups]
        for kind, name in unknown:
            problem = f"the spare entry {entry.name} names an unknown {kind}, {name}"
            yield Finding("spare-name", problem, _search_for(name))


def of_scheduler(limits: Limits, policy: Policy) -> Iterator[Finding]:
    """These are notes: the scheduler does the same without jobreaper."""
    if policy.spare and (kill := limits.own_kill()):
        names = ", ".join(entry.name for entry in policy.spare)
        problem = f"whatever the policy spares ({names}), {kill.what}"
        yield Finding("spare-killed", problem, kill.mend, is_fault=False)


def _search_for(name: str) -> str:
    return f"grep -rnF -e {shlex.quote(name)} {config.FOLDER}"
