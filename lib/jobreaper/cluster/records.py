"""A node's records, for a command that runs on another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from jobreaper import config
from jobreaper.cluster import Message
from jobreaper.config.policy import Policy
from jobreaper.light_typing import Any
from jobreaper.spool import observed, reading
from jobreaper.spool.record import RUNNING

_CLOCKS_DIFFER = 300.0  # seconds, between two nodes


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
    put = partial(_ask, policy=policy, complete=complete)
    if not request.get("leftovers") or request.get("would_end"):
        return put(nodes, request, complain)
    # A job may leak on any of its nodes, and only its first knows the cause of its end.
    causes = request.get("causes")
    count = None if causes else request.get("count")
    jobs, unreached = put(nodes, {**request, "causes": None, "count": count}, complain)
    if lacking := [job for job in jobs if not job["cause"] and job["state"] != RUNNING]:
        of_these = {
            "spool": request.get("spool"),
            "labels": sorted({job["job"] for job in lacking}),
            "since": min(job["started"] for job in lacking) - _CLOCKS_DIFFER,
        }
        reached = [node for node in nodes if node not in unreached]
        others, lost = put(reached, of_these, lambda complaint: None)
        _add_causes(lacking, others)
        unreached = {**unreached, **lost}
    return [job for job in jobs if not causes or job["cause"] in causes], unreached


def _add_causes(lacking: Sequence[Message], others: Sequence[Message]) -> None:
    """From the attempt that is nearest in time: a job may rerun, and ids come round again."""
    by_job = defaultdict(list)
    for each in (other for other in others if other["cause"]):
        by_job[each["scheduler"], each["job"], each["uid"]].append(each)
    for job in lacking:
        attempts = by_job[job["scheduler"], job["job"], job["uid"]]
        first = min(attempts, key=partial(_time_outside, job["started"]), default=None)
        if first and _time_outside(job["started"], first) <= _CLOCKS_DIFFER:
            job.update(cause=first["cause"], sender=first.get("sender"))


def _time_outside(moment: float, job: Message) -> float:
    return float(max(job["started"] - moment, moment - (job["ended"] or moment), 0))


def _ask(
    nodes: Sequence[str],
    request: Message,
    complain: reading.Complain,
    *,
    policy: Policy,
    complete: reading.Complete,
) -> tuple[list[Any], dict[str, str]]:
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
