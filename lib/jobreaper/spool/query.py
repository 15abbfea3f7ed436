"""What `show` and `list` ask of a node's spools, in a form that can be sent to another node."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from itertools import islice

from jobreaper.causes import diagnosis
from jobreaper.errors import UsageError
from jobreaper.kernel import network
from jobreaper.light_typing import Any
from jobreaper.policy import Policy
from jobreaper.spool import find, layout
from jobreaper.spool.record import RUNNING, Record


def run(request: Mapping[str, Any], policy: Policy, complain: find.Complain) -> list[Record]:
    return list(each(request, policy, complain))


def each(request: Mapping[str, Any], policy: Policy, complain: find.Complain) -> Iterable[Record]:
    """The records of `job`, oldest first; with no job, the newest `count` that pass the filters."""
    places = spools(request.get("spool"), policy)
    if request.get("job") is not None:
        return find.of_job(places, request["job"], complain)
    newest = find.newest(places, complain, request.get("since") or 0.0)
    wanted = (record for record in newest if _passes(record, request))
    return islice(wanted, request.get("count"))


def spools(chosen: str | None, policy: Policy) -> list[str]:
    """The node's spool, and for a user the one in her home too."""
    if chosen is None:
        return [policy.spool] if os.geteuid() == 0 else [policy.spool, layout.home_spool()]
    if not os.path.isdir(chosen):
        raise UsageError(f"{chosen}: no such folder")
    return [chosen]


def summary(record: Record) -> dict[str, Any]:
    """The fields of `list --json`. Only a job's first node knows the cause of its end."""
    is_known = record.is_of_first_node and record.state() != RUNNING
    found = diagnosis.diagnose(record) if is_known else None
    sender = found and found.sender and diagnosis.name_sender(found.sender).rpartition(" (")[0]
    return {**record.summary(), "cause": found and found.cause, "sender": sender or None}


def _passes(record: Record, request: Mapping[str, Any]) -> bool:
    if request.get("user") not in (None, record.job["owner"], str(record.job["uid"])):
        return False
    if request.get("on") and not network.is_among(record.job["node"], request["on"]):
        return False
    if request.get("causes") and summary(record)["cause"] not in request["causes"]:
        return False
    return not request.get("leftovers") or any(record.summary()["fates"].values())
