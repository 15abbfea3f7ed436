"""`reap`: find out whose a job was and where it ran, and have those nodes clean up after it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from jobreaper import schedulers
from jobreaper.cluster import nodes, spread
from jobreaper.cluster.fanout import Answers
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import network
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Job
from jobreaper.policy import Policy
from jobreaper.schedulers.commands import NotInstalled
from jobreaper.schedulers.past import Past
from jobreaper.spool import find, query
from jobreaper.spool.record import RUNNING, Record


class Order(NamedTuple):
    label: str
    nodes: Sequence[str] = ()  # in place of the job's own
    pids: Sequence[tuple[str, int]] = ()  # with the node, or ""
    dry_run: bool = False
    force: bool = False
    policy_file: str | None = None


def reap(order: Order, policy: Policy) -> tuple[Job, Answers]:
    past = _look_up(order, policy)
    job = past.job
    if os.geteuid() not in (0, job.uid):
        raise Failure(f"job {job.label} is {job.owner}'s: only she and root may reap it")
    if past.running is not False and not order.force:
        doubt = "still runs" if past.running else f"may still run ({past.doubt})"
        raise Failure(f"job {job.label} {doubt}; --force reaps it all the same")
    request = {
        "verb": "reap",
        "job": spread.portable(job),
        "started": past.started,
        "ended": None if order.force else past.ended,
        "facts": past.facts,
        "force": order.force,
        "dry_run": order.dry_run,
        "pids": [],
        "policy": order.policy_file,
    }
    where = list(order.nodes or past.places)
    work = 2 * sum(stage.wait for stage in policy.stages) + nodes.WORK
    pids = _by_node(order.pids, where, request, policy)
    requests = {node: {**request, "pids": pids.get(node, [])} for node in where}
    return job, nodes.ask(requests, policy.ssh_timeout, work)


def _look_up(order: Order, policy: Policy) -> Past:
    """The record knows the job's marks best; only the scheduler knows that it is over."""
    job_id, task = find.split_label(order.label)
    records = _records(order, policy)
    recorded = _from_record(records[-1]) if records else None
    doubts: list[str] = []
    absent: list[str] = []
    known = schedulers.offering("history")
    for name in known if not recorded else {recorded.job.scheduler} & {*known}:
        history = schedulers.module(name, "history")
        try:
            task_of = recorded.job.task if recorded else task or ""
            told: Past | None = history.look_up(
                recorded.job.label if recorded else order.label, job_id, task_of
            )
        except UsageError:
            raise
        except NotInstalled as error:
            absent.append(str(error))
            continue
        except (Failure, OSError) as error:
            doubts.append(str(error))
            continue
        if told and recorded and told.job.uid == recorded.job.uid:
            hosts = tuple(dict.fromkeys((*recorded.places, *told.job.nodes)))
            job = recorded.job._replace(nodes=hosts, marks=recorded.job.marks or told.job.marks)
            places = hosts if records[-1].is_of_first_node else tuple({*hosts, *told.places})
            return told._replace(
                job=job, places=places, started=min(told.started, recorded.started)
            )
        if told:
            return told
    if recorded or len(absent) == len(known):
        doubts += absent
    if recorded:
        return recorded._replace(doubt="; ".join(doubts) or recorded.doubt)
    raise Failure(
        f"no record here and no scheduler knows job {order.label}"
        + (f" ({'; '.join(doubts)})" if doubts else "")
        + "; name a node that has its record with -w"
    )


def _records(order: Order, policy: Policy) -> list[Record]:
    request = {"verb": "records", "job": order.label, "policy": order.policy_file}
    records = query.run(request, policy, lambda complaint: None)
    if order.nodes and not any(record.is_of_first_node for record in records):
        for reply in nodes.ask_all(order.nodes, request, policy.ssh_timeout).replies.values():
            records += map(Record.from_json, reply["records"])
    records = [record for record in records if record.is_of_hooks]
    if len({record.job["task"] for record in records}) > 1:
        raise UsageError(f"job {order.label} is an array: name one task")
    # Only the first node's record tells that the job is over.
    return sorted(records, key=lambda record: (record.is_of_first_node, record.events[0]["time"]))


def _from_record(record: Record) -> Past:
    summary = record.summary()
    marks = [
        mark for start in record.of_kind("start") for mark in start["tracking"].get("marks", ())
    ]
    places = tuple(summary["nodes"] or [summary["node"]])
    job = Job.from_json(
        {**record.job, "start": 0, "nodes": places, "marks": list(dict.fromkeys(marks))}
    )
    if summary["ended"] and record.is_of_first_node:
        return Past(job, summary["started"], places, running=False, ended=summary["ended"])
    is_supervised = summary["state"] == RUNNING or job.scheduler in schedulers.NAMES
    doubt = "its record has no end, and its scheduler does not know it"
    return Past(
        job, summary["started"], places, running=None if is_supervised else False, doubt=doubt
    )


def _by_node(
    pids: Sequence[tuple[str, int]], where: list[str], request: dict[str, Any], policy: Policy
) -> dict[str, list[int]]:
    """A pid with no node is taken to be on the one node that lists it."""
    listed: dict[str, set[int]] = {}
    if pids:
        survey = nodes.ask_all(where, {**request, "dry_run": True}, policy.ssh_timeout)
        for node, reply in survey.replies.items():
            listed[node] = {each["pid"] for each in (*reply["untied"], *reply["leftovers"])}
    by_node: dict[str, list[int]] = {}
    for named, pid in pids:
        found = [
            n for n in listed if pid in listed[n] and (not named or network.is_among(named, [n]))
        ]
        if len(found) > 1:
            raise UsageError(f"pid {pid} is on several nodes: say --pid {found[0]}:{pid}")
        if not found:
            raise Failure(f"pid {pid} is not one that --dry-run lists; nothing was done")
        by_node.setdefault(found[0], []).append(pid)
    return by_node
