"""What the server and its accounting know of a job."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import accounts
from jobreaper.light_typing import Any
from jobreaper.model import Job, mark
from jobreaper.schedulers import commands
from jobreaper.schedulers.past import Past
from jobreaper.schedulers.torque import NAME, marks, mom

_ACCOUNTING_DAYS = 90


def look_up(label: str, job_id: str, task: str) -> Past | None:
    if label.partition(".")[0].endswith("[]"):
        raise UsageError(f"job {label} is an array: name one task")
    if not job_id[0].isdigit():
        return None
    name = f"{job_id}[{task}]" if task else job_id
    qstat = commands.beside("pbsnodes", "qstat")
    text = commands.run(qstat, "-f", "-x", name, empty_if=".*Unknown Job Id.*")
    fields = _from_status(text) if text else _from_accounting(name)
    if not fields or not fields["exec_host"]:
        return None
    nodes = mom.hosts(fields["exec_host"])
    job = Job(
        NAME,
        job_id,
        accounts.uid_of(fields["euser"]),
        "",
        0,
        task=task,
        label=fields["Job_Id"],
        owner=fields["euser"],
        name=fields["Job_Name"],
        queue=fields["queue"],
        nodes=nodes,
        marks=(marks.of_job(fields["Job_Id"]),),
        hints=(mark("PBS_JOBID", fields["Job_Id"]),),
    )
    started = float(fields["start_time"]) if fields["start_time"].isdecimal() else 0.0
    return Past(job, started, nodes, running=fields["job_state"] not in ("C", "Q", "H", "W"))


def reviser(job: Job, facts: Any) -> None:
    """Torque leaves no evidence that only the processes themselves could give."""


def _from_status(text: str) -> dict[str, str]:
    # Not by an XML parser: an account or a variable of hers may hold a control character.
    names = (
        "Job_Id",
        "Job_Name",
        "Job_Owner",
        "euser",
        "queue",
        "exec_host",
        "start_time",
        "job_state",
    )
    found = {name: re.search(f"<{name}>([^<]*)<", text) for name in names}
    fields = {name: match[1] if match else "" for name, match in found.items()}
    if not fields["job_state"]:
        raise Failure("qstat's answer holds no job")
    return {**fields, "euser": fields["euser"] or fields["Job_Owner"].partition("@")[0]}


def _from_accounting(name: str) -> dict[str, str] | None:
    """Only on the server's host, and as a rule only for root."""
    end_of_job = re.compile(rf"[^;]*;E;({re.escape(name)}\.[^;]*);(.*)")
    for home in mom.homes():
        folder = f"{home}/server_priv/accounting"
        with suppress(OSError):
            for day in sorted(filter(str.isdigit, os.listdir(folder)), reverse=True)[
                :_ACCOUNTING_DAYS
            ]:
                with open(f"{folder}/{day}", encoding="utf-8", errors="surrogateescape") as file:
                    ends = list(filter(None, map(end_of_job.match, file)))
                if ends:
                    pairs = dict(reversed(re.findall(r"(\S+?)=(\S*)", ends[-1][2])))
                    return {
                        "Job_Id": ends[-1][1],
                        "Job_Name": pairs.get("jobname", ""),
                        "euser": pairs.get("user", ""),
                        "queue": pairs.get("queue", ""),
                        "exec_host": pairs.get("exec_host", ""),
                        "start_time": pairs.get("start", ""),
                        "job_state": "C",
                    }
    return None
