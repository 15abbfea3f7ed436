"""Questions to slurmctld, which no hook asks."""

from __future__ import annotations

from collections.abc import Sequence

from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.slurm import hostlist

# The controller remembers such a job for a while. In any other state, known or not, it is live.
ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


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
    """A row for each. Asked for some states only, squeue omits a job that is being signalled."""
    options = ("--all", "--local", "--states=all", f"--format={fields}")
    heading, *lines = ask("squeue", *options, *choice, patience=patience).splitlines() or [""]
    rows: list[Sequence[str]] = [line.split("|", fields.count("|")) for line in lines]
    # The heading tells an empty list from no answer. Only a job's name can break a line.
    are_whole = all(row[0].isdigit() and len(row) > fields.count("|") for row in rows)
    if not heading.startswith("JOBID") or not (choice or are_whole):
        raise Failure("squeue's answer is no list of jobs")
    return rows


def holds_nodes(state: str) -> bool:
    """Its Epilog runs while it is completing."""
    return state.partition(" ")[0] not in (*ENDED, "PENDING")


def on_nodes(patience: float = commands.PATIENCE) -> dict[str, list[str]]:
    """The jobs that may have processes, with their nodes."""
    rows = jobs("%A|%T|%N", patience=patience)
    return {job: hosts(nodes) for job, state, nodes in rows if holds_nodes(state)}


def hosts(nodes: str) -> list[str]:
    try:
        return hostlist.expand(nodes)
    except ValueError as error:
        raise Failure(f"Slurm's list of nodes cannot be read: {error}") from None
