"""`reap`: find out whose a job was and where it ran, and have those nodes clean up after it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from jobreaper import model
from jobreaper.cluster import calls, listed_nodes, other_nodes
from jobreaper.cluster.calls import Answers
from jobreaper.cluster.records import answer
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import network
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Job
from jobreaper.reap import on_node
from jobreaper.schedulers import base
from jobreaper.schedulers.base import PastJob
from jobreaper.schedulers.commands import NotInstalled
from jobreaper.spool import reading
from jobreaper.spool.record import RUNNING, Record


class Order(NamedTuple):
    label: str
    nodes: Sequence[str] = ()  # in place of the job's own
    pids: Sequence[tuple[str, int]] = ()  # with the node, or ""
    dry_run: bool = False
    force: bool = False
    policy_file: str | None = None


def reap(order: Order, policy: Policy) -> tuple[Job, Answers]:
    records = _records(order, policy)
    past = _look_up(order, records)
    job = past.job
    on_node.check_caller(job)
    if past.running is not False and not order.force:
        doubt = "still runs" if past.running else f"may still run ({past.doubt})"
        raise Failure(f"job {job.label} {doubt}; --force reaps it all the same")
    request = {
        "verb": "reap",
        "job": other_nodes.portable(job),
        "started": past.started,
        "ended": None if order.force else past.ended,
        "facts": past.facts,
        "force": order.force,
        "dry_run": order.dry_run,
        "pids": [],
        "policy": order.policy_file,
    }
    where, refused = (list(order.nodes), {}) if order.nodes else _nodes_to_call(past, records)
    # What goes last has its stages after the rest's, and a hook may be at work there first.
    work = 4 * model.longest_run(policy.stages, policy.program_stages) + calls.WORK
    pids = _by_node(order.pids, where, request, policy)
    requests = {node: {**request, "pids": pids.get(node, [])} for node in where}
    answers = calls.ask(requests, on_node.answer, policy.ssh_timeout, work)
    answers.unreached.update(refused)
    return job, answers


def _nodes_to_call(past: PastJob, records: list[Record]) -> tuple[list[str], dict[str, str]]:
    """Also the reason for each that is not called. A user calls with her own rights."""
    if os.geteuid() != 0:
        return list(past.places), {}
    recorded = _from_record(records[-1]).places if records else ()
    accounted = [host for host in past.places if host not in recorded]
    listed, refused = listed_nodes.among(accounted, past.job.scheduler)
    known = [host for host in past.places if host in recorded]
    return list(dict.fromkeys((*known, *listed))), refused


def _look_up(order: Order, records: list[Record]) -> PastJob:
    """The record knows the job's marks best; only the scheduler knows that it is over."""
    job_id, task = reading.split_label(order.label)
    recorded = _from_record(records[-1]) if records else None
    doubts: list[str] = []
    absent: list[str] = []
    known = {each.name: history for each in base.every() if (history := each.history())}
    label, task = (recorded.job.label, recorded.job.task) if recorded else (order.label, task or "")
    for name in {recorded.job.scheduler} & {*known} if recorded else known:
        try:
            told = known[name].look_up(label, job_id, task)
        except UsageError:
            raise
        except NotInstalled as error:
            absent.append(str(error))
            continue
        except (Failure, OSError) as error:
            doubts.append(str(error))
            continue
        if told and recorded and told.job.uid == recorded.job.uid:
            return _merged(told, recorded, is_of_first_node=records[-1].is_of_first_node)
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


def _merged(told: PastJob, recorded: PastJob, *, is_of_first_node: bool) -> PastJob:
    hosts = tuple(dict.fromkeys((*recorded.places, *told.job.nodes)))
    marks = recorded.job.tracking.marks or told.job.tracking.marks
    return told._replace(
        job=recorded.job._replace(nodes=hosts).tracked_by(marks=marks),
        places=hosts if is_of_first_node else tuple({*hosts, *told.places}),
        started=min(told.started, recorded.started),
    )


def _records(order: Order, policy: Policy) -> list[Record]:
    request = {"verb": "records", "job": order.label, "policy": order.policy_file}
    records = reading.query(request, policy, lambda complaint: None)
    if order.nodes and not any(record.is_of_first_node for record in records):
        for reply in calls.ask_all(
            order.nodes, request, answer, policy.ssh_timeout
        ).replies.values():
            records += map(Record.from_json, reply["records"])
    records = [record for record in records if record.is_of_hooks]
    if len({record.job["task"] for record in records}) > 1:
        raise UsageError(f"job {order.label} is an array: name one task")
    # Only the first node's record tells that the job is over.
    return sorted(records, key=lambda record: (record.is_of_first_node, record.events[0]["time"]))


def _from_record(record: Record) -> PastJob:
    summary = record.summary()
    marks = [
        mark for start in record.of_kind("start") for mark in start["tracking"].get("marks", ())
    ]
    places = tuple(summary["nodes"] or [summary["node"]])
    job = Job.from_json(
        {**record.job, "start": 0, "nodes": places, "marks": list(dict.fromkeys(marks))}
    )
    if summary["ended"] and record.is_of_first_node:
        return PastJob(job, summary["started"], places, running=False, ended=summary["ended"])
    is_supervised = summary["state"] == RUNNING or job.scheduler in base.REGISTERED
    doubt = "its record has no end, and its scheduler does not know it"
    return PastJob(
        job, summary["started"], places, running=None if is_supervised else False, doubt=doubt
    )


def _by_node(
    pids: Sequence[tuple[str, int]], where: list[str], request: dict[str, Any], policy: Policy
) -> dict[str, list[int]]:
    """A pid with no node is taken to be on the one node that lists it."""
    listed: dict[str, set[int]] = {}
    if pids:
        dry_run = calls.ask_all(
            where, {**request, "dry_run": True}, on_node.answer, policy.ssh_timeout
        )
        for node, reply in dry_run.replies.items():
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
