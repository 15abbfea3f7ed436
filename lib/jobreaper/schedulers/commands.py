"""Run a scheduler's own commands, each under a deadline."""

from __future__ import annotations

import os
import re
import shutil
import subprocess

from jobreaper.errors import Failure

PATIENCE = 30


def beside(own_program: str, program: str) -> str:
    """Grid Engine and Torque both have a `qstat`, so find it by a program that only one has."""
    if not (found := shutil.which(own_program)):
        raise Failure(f"{own_program} is not on PATH")
    return os.path.join(os.path.dirname(found), program)


def run(*command: str, empty_if: str | None = None, patience: float = PATIENCE) -> str:
    """The output. A failure whose whole message matches `empty_if` only means "none"."""
    name = os.path.basename(command[0])
    try:
        done = subprocess.run(
            command,
            env={**os.environ, "SGE_SINGLE_LINE": "1", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=patience,
        )
    except FileNotFoundError:
        raise Failure(f"{name} is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise Failure(f"{name} got no answer in {patience:g} s: is the scheduler up?") from None
    if done.returncode == 0:
        return done.stdout
    message = " ".join((done.stderr + done.stdout).split())
    if empty_if is not None and re.fullmatch(empty_if, message):
        return ""
    raise Failure(f"{' '.join((name, *command[1:3]))}: {message}")
