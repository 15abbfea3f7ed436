"""Questions to slurmctld, which no hook asks."""

from __future__ import annotations

from collections.abc import Sequence

from jobreaper.errors import Failure
from jobreaper.schedulers import commands

# Every state in which a job may still have processes. Its Epilog runs while it is completing.
ON_NODES = "RUNNING,SUSPENDED,COMPLETING,CONFIGURING,STOPPED,RESIZING"


def ask(program: str, *arguments: str, patience: float = commands.PATIENCE) -> str:
    """Without the variables by which an admin's own defaults would hide jobs or nodes."""
    prefixes = (f"{program.upper()}_", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT")
    hidden = [f"--unset={name}" for name in commands.environment() if name.startswith(prefixes)]
    command = (commands.beside("scontrol", program), *arguments)
    try:
        return commands.run(*(("env", *hidden) if hidden else ()), *command, patience=patience)
    except Failure as failure:
        raise Failure(
            str(failure) if program in str(failure) else f"{program}: {failure}"
        ) from None


def jobs(fields: str, *choice: str, patience: float = commands.PATIENCE) -> list[Sequence[str]]:
    """A row for each job. The heading tells an empty list from no answer."""
    text = ask("squeue", "--all", "--local", "--array", "-o", fields, *choice, patience=patience)
    heading, *rows = text.splitlines() or [""]
    if not heading.startswith("JOBID"):
        raise Failure("squeue's answer holds no list")
    return [row.split("|", fields.count("|")) for row in rows]
