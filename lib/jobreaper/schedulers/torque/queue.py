"""Every job in Torque's queue, waiting and held ones too."""

from __future__ import annotations

import os
import pwd
import re

from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.queues import Queue


def read(patience: float) -> Queue:
    """Less the completed ones that the server keeps. Raises Failure on any doubt."""
    if "PBS_QSTAT_EXECONLY" in commands.environment():
        raise Failure("PBS_QSTAT_EXECONLY hides jobs from qstat; unset it")
    qstat = commands.beside("pbsnodes", "qstat")
    text = commands.run(qstat, "-t", "-x", patience=patience).strip()
    # Not by an XML parser, which one job's odd variable would stop.
    entries = text.split("<Job>")[1:]
    if entries and not text.endswith("</Data>"):
        raise Failure("qstat's answer is cut short")
    ids = [_field(entry, "Job_Id", "[0-9][^<]*") for entry in entries]
    servers = {each.split(".")[1] for each in ids if "." in each}
    if {_field(entry, "Job_Owner", "[^@<]+") for entry in entries} <= {_own_name()}:
        servers.add(_server_that_hides_nothing(qstat, len(entries), patience))
    numbers = {
        re.split("[^0-9]", each)[0]
        for each, entry in zip(ids, entries)
        if _field(entry, "job_state", "[A-Z]") != "C"
    }
    return Queue(numbers, frozenset(servers))


def _field(entry: str, name: str, form: str) -> str:
    if not (match := re.search(f"<{name}>({form})", entry)):
        raise Failure(f"qstat gave a job with no {name}")
    return match[1]


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        raise Failure("this account has no name") from None


def _server_that_hides_nothing(qstat: str, shown: int, patience: float) -> str:
    """Without `query_other_jobs`, even root on a submit host is silently shown only its own."""
    text = commands.run(qstat, "-B", "-f", patience=patience)
    name = re.search(r"(?m)^Server: ([^.\s]+)", text)
    total = re.search(r"(?m)^\s*total_jobs = ([0-9]+)$", text)
    if not (name and total):
        raise Failure("qstat -B gave no count of jobs")
    if int(total[1]) > shown:
        raise Failure(
            f"qstat shows {shown} of {total[1]} jobs; set the server's query_other_jobs, or make "
            "this account one of its operators"
        )
    return name[1]
