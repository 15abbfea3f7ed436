"""For `reap`: whose a job was and where it ran, from the server or else from its accounting."""

from __future__ import annotations

import time
from collections.abc import Callable

from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import accounts
from jobreaper.schedulers import commands, pbs
from jobreaper.schedulers.base import PastJob
from jobreaper.schedulers.pbs import accounting, moms


def look_up(
    scheduler: pbs.Pbs,
    status: Callable[[str], dict[str, str] | None],
    label: str,
    job_id: str,
    task: str,
) -> PastJob | None:
    """`status` asks the server. It names a job's fields as `accounting.Entry.fields` does."""
    if label.partition(".")[0].endswith("[]"):
        raise UsageError(f"job {label} is an array: name one task")
    if not job_id[0].isdigit():
        return None
    name = f"{job_id}[{task}]" if task else job_id
    fields = status(name) or _from_accounting(scheduler, name)
    if not fields or not fields["exec_host"] or _are_of_two_servers(label, fields["Job_Id"]):
        return None
    nodes = moms.hosts(fields["exec_host"])
    job = scheduler.past_job(
        job_id,
        task,
        fields["Job_Id"],
        uid=accounts.uid_of(fields["euser"]),
        owner=fields["euser"],
        nodes=nodes,
        name=fields["Job_Name"],
        queue=fields["queue"],
    )
    started = float(fields["start_time"]) if fields["start_time"].isdecimal() else 0.0
    running = fields["job_state"] not in ("C", "Q", "H", "W")
    return PastJob(scheduler.with_marks(job), started, nodes, running)


def _are_of_two_servers(asked: str, found: str) -> bool:
    """Each server counts its jobs for itself. An id may leave its server out, or its domain."""
    servers = {name for label in (asked, found) for name in label.split(".")[1:2]}
    return len({name for name in servers if not name.isdecimal()}) > 1


def _from_accounting(scheduler: pbs.Pbs, name: str) -> dict[str, str] | None:
    try:
        end = accounting.undisputed_end(scheduler, name, time.monotonic() + commands.PATIENCE)
    except (accounting.Conflict, commands.NoAnswer):
        raise
    except (Failure, OSError):
        return None  # as on any host but the server's
    return end.fields() if end else None
