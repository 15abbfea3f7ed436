"""What runs `collect` on an admin host. It has nothing to do with that host's wiring."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from jobreaper.errors import UsageError
from jobreaper.install.periodic import Periodic
from jobreaper.kernel import chroot
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Plan

COLLECT = Periodic(
    "collect",
    minutes=5,
    purpose="Pull the nodes' new job records into the archive",
    cron_file="/etc/cron.d/jobreaper-collect",
    cron_comment="Written by `jobreaper collect --install-timer`. Faults go to jobreaper's log.",
)

# Within single quotes these mean the same to cron, to its shell and to systemd.
_PLAIN = re.compile(r"[\w .,:@/=+!&^*?\[\]-]*", re.ASCII)
_LONGEST_ARGUMENTS = 800  # cron drops a command of over 1,000 characters
_CLUSTERSHELL = "CLUSTERSHELL_CFGDIR"


def install(node_sets: Sequence[str], policy_file: str | None) -> Plan:
    """Groups, and with no node set the scheduler's nodes, are looked up anew at each run."""
    words = [word for each in node_sets for word in ("-w", " ".join(each.split()))]
    if policy_file:
        words += ["--policy", os.path.abspath(policy_file)]
    # A timer has none of the caller's variables.
    variables = commands.own_environment()
    variables["PATH"] = os.pathsep.join(filter(None, (variables.get("PATH"), "/usr/bin:/bin")))
    if _CLUSTERSHELL in os.environ:
        variables[_CLUSTERSHELL] = os.environ[_CLUSTERSHELL]
    settings = [f"{name}={value}" for name, value in sorted(variables.items())]
    if odd := [word for word in (*words, *settings) if not _PLAIN.fullmatch(word)]:
        raise UsageError(f"a timer's command cannot hold {odd[0]!r}")
    timer = COLLECT._replace(
        prefix=f"{shlex.join(['/usr/bin/env', *settings])} ",
        arguments="".join(f" {shlex.quote(word)}" for word in words),
    )
    if len(timer.prefix + timer.arguments) > _LONGEST_ARGUMENTS:
        raise UsageError("too long for a timer's command: name the nodes by a range or a group")
    return Plan(timer.switch_on(image=chroot.is_inside()))


def remove() -> Plan:
    return Plan(COLLECT.switch_off(image=chroot.is_inside()))
