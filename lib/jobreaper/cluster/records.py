"""A node's records, for a command that runs on another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from jobreaper import config
from jobreaper.cluster import Message
from jobreaper.config.policy import Policy
from jobreaper.light_typing import Any
from jobreaper.spool import observed, reading


def answer(request: Message, complete: reading.Complete = iter) -> Message:
    """The whole records of one job, or summaries if the request names no job."""
    complaints: list[str] = []
    records = reading.each(request, config.load(request.get("policy")), complaints.append, complete)
    whole = request.get("job") is not None
    summary = observed.summary if request.get("would_end") else reading.summary
    found = [record.to_json() if whole else summary(record) for record in records]
    return {"records": found, "complaints": complaints}


def ask(
    nodes: Sequence[str],
    request: Message,
    policy: Policy,
    complain: reading.Complain,
    complete: reading.Complete,
) -> tuple[list[Any], dict[str, str]]:
    """What `answer` gives on those nodes, and the reason for each that was not reached."""
    from jobreaper.cluster import calls  # a node that only answers needs no ClusterShell

    here = partial(answer, complete=complete)
    request = {"verb": "records", **request}
    replies, unreached = calls.ask_all(nodes, request, here, policy.ssh_timeout)
    found = {}
    for node in filter(replies.__contains__, nodes):
        for complaint in replies[node]["complaints"]:
            complain(f"{node}: {complaint}")
        # A shared home shows every node the same records.
        for record in replies[node]["records"]:
            home = record["job"]["node"] if "path" in record else record["node"]
            found[home, record.get("path") or record["record"]] = record
    return list(found.values()), unreached
