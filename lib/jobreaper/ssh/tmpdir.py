"""Lines for the shells' start-up files, which set TMPDIR in a job's ssh logins.

ssh cannot just forward TMPDIR: the folder may be missing on the login's node, where `mktemp` would
then fail. And no hook of sshd's both sees the forwarded variables and can set one.
"""

from __future__ import annotations

import os

from jobreaper.config.policy import Policy
from jobreaper.model import SCRATCH_VARIABLE, TMPDIR_VARIABLE

_PROFILE = "/etc/profile.d/jobreaper.sh"
_BASHRC = "/etc/bash.bashrc"  # Debian's bash reads only this for a command that ssh runs
FILES = (_PROFILE, _BASHRC)

# The two variables differ where one came from the job that submitted this one.
# In a sticky base, another user may have taken the folder's name.
LINES = f"""\
if [ -z "${{TMPDIR-}}" ] && [ "${{{TMPDIR_VARIABLE}-}}" = "${{{SCRATCH_VARIABLE}:-none}}" ] &&
    [ -d "${SCRATCH_VARIABLE}" ] && [ -O "${SCRATCH_VARIABLE}" ] && [ ! -L "${SCRATCH_VARIABLE}" ]
then
    export TMPDIR="${SCRATCH_VARIABLE}"
fi
"""


def files_for(policy: Policy) -> list[str]:
    """Those that need the lines. A site that does not ask keeps its shells' files as they are."""
    policies = [policy, *(policy.for_queue(name) for name, _ in policy.queues)]
    if not any(each.scratch and each.scratch_tmpdir for each in policies):
        return []
    return [_PROFILE, _BASHRC] if os.path.exists(_BASHRC) else [_PROFILE]
