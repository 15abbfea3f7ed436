"""A small messy job, run beside an innocent process of the same user."""

from __future__ import annotations

import os
import subprocess
import tempfile

from jobreaper.config.policy import Policy
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Stage
from jobreaper.run import supervisor

_STAGES = (Stage("TERM", "all", 2.0), Stage("KILL", "all", 10.0))
_SCRIPTS = {
    "job": """
        cd "${0%/*}" && mkfifo started idle
        setsid sh saving-worker 3>started &
        setsid sh deaf-worker 3>started &
        head -n 2 <>started >/dev/null
    """,
    "saving-worker": """
        trap 'sleep 0.5; echo "step 1200" >checkpoint; exit' TERM
        echo >&3
        read -r never <>idle
    """,
    "deaf-worker": """
        trap '' TERM
        echo >&3
        read -r never <>idle
    """,
}


class Result(NamedTuple):
    outcome: supervisor.Outcome
    checkpoint: str
    bystander: int
    bystander_lived: bool


def run(policy: Policy) -> Result:
    """Uses the policy's spool and log, but stages of its own, so that it always shows the same."""
    policy = Policy(stages=_STAGES, owner_report=False, spool=policy.spool, log=policy.log)
    with (
        tempfile.TemporaryDirectory(prefix="jobreaper-demo-") as folder,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        for name, script in _SCRIPTS.items():
            with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
                file.write(script)
        outcome = supervisor.run(["sh", os.path.join(folder, "job")], policy, name="demo")
        lived = bystander.poll() is None
        with open(os.path.join(folder, "checkpoint"), "a+", encoding="utf-8") as file:
            file.seek(0)
            return Result(outcome, file.read().strip(), bystander.pid, lived)
