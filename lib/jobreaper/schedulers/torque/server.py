"""What the server and its accounting know of jobs and nodes, and how a node is drained."""

from __future__ import annotations

import html
import re
from collections import Counter
from collections.abc import Collection

from jobreaper.errors import Failure
from jobreaper.kernel import accounts
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import DRAIN_NOTE, WHOLE_NODE, NodeState, PastJob, Queue
from jobreaper.schedulers.pbs import history, moms
from jobreaper.schedulers.torque.adapter import TORQUE

NOTE = DRAIN_NOTE


def look_up(label: str, job_id: str, task: str) -> PastJob | None:
    return history.look_up(TORQUE, _status, label, job_id, task)


def _status(name: str) -> dict[str, str] | None:
    qstat = commands.beside("pbsnodes", "qstat")
    text = commands.run(qstat, "-f", "-x", name, empty_if=".*Unknown Job Id.*")
    return from_status(text) if text else None


def from_status(text: str) -> dict[str, str]:
    # Not by an XML parser: an account or a job's variable may hold a control character.
    names = "Job_Id Job_Name Job_Owner euser queue exec_host job_state"
    names += " start_time comp_time exit_status"
    found = {name: re.search(f"<{name}>([^<]*)<", text) for name in names.split()}
    fields = {name: html.unescape(match[1]) if match else "" for name, match in found.items()}
    if not fields["job_state"]:
        raise Failure("qstat's answer holds no job")
    return {**fields, "euser": fields["euser"] or fields["Job_Owner"].partition("@")[0]}


def queued_jobs(patience: float) -> Queue:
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
    if {_field(entry, "Job_Owner", "[^@<]+") for entry in entries} <= {accounts.own()[0]}:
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


def node_states() -> dict[str, NodeState]:
    root = commands.xml(_pbsnodes(), "-x", root="Data")
    suspended = _suspended()
    by_node = {}
    for node in root.iter("Node"):
        name = node.findtext("name", "")
        jobs = set(re.findall(r"/([^,\s]+)", node.findtext("jobs", "")))
        closed = WHOLE_NODE if "offline" in node.findtext("state", "").split(",") else frozenset()
        by_node[name] = NodeState(
            WHOLE_NODE, closed, len(jobs) + suspended[name], node.findtext("note", "")
        )
    if not by_node:
        raise Failure("pbsnodes lists no node")
    return by_node


def drain(node: str, parts: Collection[str], node_state: NodeState) -> None:
    """An admin's note stays, and then only our own state marks the drain as ours."""
    commands.run(_pbsnodes(), "-o", *(() if node_state.note else ("-N", NOTE)), node)


def resume(node: str, parts: Collection[str], node_state: NodeState) -> None:
    commands.run(_pbsnodes(), "-c", *(("-N", "") if node_state.note == NOTE else ()), node)


def set_note(node: str, note: str) -> None:
    commands.run(_pbsnodes(), "-N", note, node)


def _pbsnodes() -> str:
    return commands.beside("pbsnodes", "pbsnodes")


def _suspended() -> Counter[str]:
    """A suspended job has given up its slots, but its processes are still there."""
    text = commands.run(commands.beside("pbsnodes", "qstat"), "-t", "-x")
    jobs = (job for job in text.split("<Job>") if "<job_state>S<" in job)
    places = (re.search("<exec_host>([^<]*)<", job) for job in jobs)
    return Counter(host for place in filter(None, places) for host in moms.hosts(place[1]))
