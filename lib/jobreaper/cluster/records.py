"""A node's records, for a command that runs on another."""

from __future__ import annotations

import gc
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from jobreaper import config
from jobreaper.cluster import Message
from jobreaper.config.policy import Policy
from jobreaper.light_typing import Any
from jobreaper.spool import observed, reading
from jobreaper.spool.record import RUNNING, Record

_CLOCKS_DIFFER = 300.0  # seconds, between two nodes
# Summaries come a page at a time. The nodes of one turn share this room.
_ROOM_IN_ALL = 4 << 20
_LEAST_ROOM = 16 << 10
_IN_ONE_TURN = 1024
_MOST_LABELS = 1000  # for more jobs than these, all of that time are asked for


def answer(request: Message, complete: reading.Complete = iter) -> Message:
    """The whole records of one job, or summaries if the request names no job.

    With `room`, summaries end after so many bytes. `more` is then the next request's `after`.
    """
    complaints: list[str] = []
    records = reading.each(request, config.load(request.get("policy")), complaints.append, complete)
    if request.get("job") is not None:
        return {"records": [each.to_json() for each in records], "complaints": complaints}
    summary = observed.summary if request.get("would_end") else reading.summary
    found: list[Message] = []
    used, after = 0, dict(request.get("after") or {})
    for record in records:
        if used >= request.get("room", float("inf")):
            return {"records": found, "complaints": complaints, "more": after}
        found.append(summary(record))
        used += len(json.dumps(found[-1]))
        after[record.path.rsplit("/", 3)[0]] = record.path
    return {"records": found, "complaints": complaints}


class Asker:
    """Asks nodes for records. `unreached` has the reason for each that did not give them all."""

    def __init__(
        self, policy: Policy, complain: reading.Complain, complete: reading.Complete
    ) -> None:
        self.unreached: dict[str, str] = {}
        self._policy = policy
        self._complain = complain
        self._here = partial(answer, complete=complete)

    def of_job(self, nodes: Sequence[str], request: Message) -> list[Record]:
        replies = self._ask(dict.fromkeys(nodes, request), self._complain)
        found = (Record.from_json(each) for _, reply in replies for each in reply["records"])
        # A shared home shows every node the same records.
        return list({(each.job["node"], each.path): each for each in found}.values())

    def summaries(self, nodes: Sequence[str], request: Message) -> Iterator[Message]:
        """Newest first. The nodes have all been asked when this returns."""
        from jobreaper.spool.summaries import Summaries  # a node that only answers needs no SQLite

        found = Summaries()
        if not request.get("leftovers") or request.get("would_end"):
            found.add(self._pages(nodes, request, self._complain))
            return found.newest_first()
        # A job may leak on any of its nodes, and only its first knows the cause of its end.
        causes = request.get("causes")
        request = {**request, "causes": None, "count": None if causes else request.get("count")}
        found.add(self._pages(nodes, request, self._complain))
        others = Summaries()
        if of_these := _request_for_causes(found.newest_first(), request):
            reached = [node for node in nodes if node not in self.unreached]
            told = self._pages(reached, of_these, lambda complaint: None)
            others.add(each for each in told if each["cause"])
        jobs = (
            _with_cause(job, others.of_same_job(job)) if _lacks_cause(job) else job
            for job in found.newest_first()
        )
        return (job for job in jobs if not causes or job["cause"] in causes)

    def _pages(
        self, nodes: Sequence[str], request: Message, complain: reading.Complain
    ) -> Iterator[Message]:
        """A node of an earlier release sends all at once."""
        due = dict.fromkeys(nodes, request)
        while turn := list(due)[:_IN_ONE_TURN]:
            room = max(_LEAST_ROOM, _ROOM_IN_ALL // len(turn))
            requests = {node: {**due.pop(node), "room": room} for node in turn}
            for node, reply in self._ask(requests, complain):
                yield from reply["records"]
                asked = requests[node]
                if reply["records"] and reply.get("more") not in (None, asked.get("after")):
                    count = asked.get("count") and max(0, asked["count"] - len(reply["records"]))
                    due[node] = {**asked, "after": reply["more"], "count": count}
            if due:
                gc.collect()  # ClusterShell leaves its buffers in cycles, which we seldom look for

    def _ask(
        self, requests: Mapping[str, Message], complain: reading.Complain
    ) -> Iterator[tuple[str, Any]]:
        from jobreaper.cluster import calls  # a node that only answers needs no ClusterShell

        requests = {node: {"verb": "records", **each} for node, each in requests.items()}
        replies, unreached = calls.ask(requests, self._here, self._policy.ssh_timeout)
        self.unreached.update(unreached)
        for node in filter(replies.__contains__, requests):
            for complaint in replies[node]["complaints"]:
                complain(f"{node}: {complaint}")
            yield node, replies[node]


def _lacks_cause(job: Message) -> bool:
    return not job["cause"] and job["state"] != RUNNING


def _request_for_causes(newest_first: Iterable[Message], request: Message) -> Message | None:
    labels: set[str] = set()
    for job in filter(_lacks_cause, newest_first):
        earliest = job["started"]
        if len(labels) <= _MOST_LABELS:
            labels.add(job["job"])
    if not labels:
        return None
    narrower = {"labels": sorted(labels)} if len(labels) <= _MOST_LABELS else {}
    return {"spool": request.get("spool"), "since": earliest - _CLOCKS_DIFFER, **narrower}


def _with_cause(job: Message, attempts: Iterable[Message]) -> Message:
    """From the attempt that is nearest in time: a job may rerun, and ids come round again."""
    first = min(attempts, key=partial(_time_outside, job["started"]), default=None)
    if first and _time_outside(job["started"], first) <= _CLOCKS_DIFFER:
        return {**job, "cause": first["cause"], "sender": first.get("sender")}
    return job


def _time_outside(moment: float, job: Message) -> float:
    return float(max(job["started"] - moment, moment - (job["ended"] or moment), 0))
