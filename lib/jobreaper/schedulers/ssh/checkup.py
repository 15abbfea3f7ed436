"""What can keep a job's mark from reaching its ssh logins."""

from __future__ import annotations

import fnmatch
import shutil
from collections.abc import Iterator

from jobreaper import marks
from jobreaper.logins import claims
from jobreaper.policy import Policy
from jobreaper.schedulers import commands, findings, queue_modes
from jobreaper.schedulers.findings import Finding
from jobreaper.schedulers.ssh import wiring

_REINSTALL = "jobreaper install ssh"


def modes() -> queue_modes.Modes:
    return {}


def examine(policy: Policy) -> Iterator[Finding]:
    sshd = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/sbin") or "sshd"
    # As a user's login to another node would find them: a `Match` block may undo ours.
    settings = {
        "SendEnv": commands.run("ssh", "-F", wiring.CLIENT, "-G", "node"),
        "AcceptEnv": commands.run(sshd, "-T", "-C", "user=nobody,host=node,addr=10.0.0.1"),
    }
    for key, text in settings.items():
        lines = (line.split() for line in text.splitlines())
        patterns = [word for words in lines if words[:1] == [key.lower()] for word in words[1:]]
        lost = [
            name
            for name in marks.FORWARDED
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
        ]
        if lost:
            mend = f"{_REINSTALL}  # and add them to any Match block with its own {key}"
            yield Finding("ssh-mark", f"ssh's {key} lacks {' '.join(lost)}", mend)
    for path in (wiring.SSHRC_HOOK, wiring.PAM_HOOK):
        yield from findings.of_hook(path, _REINSTALL, only_root=path == wiring.PAM_HOOK)
    for change in wiring.plan_install().changes:
        if change.description.endswith((wiring.SSHRC, wiring.PAM, claims.FOLDER)):
            problem = f"{change.description.split()[-1]} is not as `install` would leave it"
            yield Finding("ssh-mark", problem, _REINSTALL)


def hooks_in_force() -> Iterator[str]:
    """A login goes on as before when these are gone."""
    return iter(())
