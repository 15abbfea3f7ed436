"""What the server knows of jobs and nodes, and how a node is drained."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection

from jobreaper.errors import Failure
from jobreaper.light_typing import Any
from jobreaper.schedulers import commands, pbs
from jobreaper.schedulers.base import DRAIN_NOTE, NodeState, Queue
from jobreaper.schedulers.pbs import moms
from jobreaper.state import formats

NOTE = DRAIN_NOTE
_LONGEST_NOTE = 80
_SERVERS_NOTE = "node down"  # it sets and clears those by itself

_ATTRIBUTES = {
    **dict.fromkeys(("state?", "comment?", "exec_host?", "kill_delay?"), str),
    "jobs?": [str],
    "resources_available?": {"host?": str},
}

Objects = dict[str, dict[str, Any]]  # the attributes of jobs, queues or vnodes, by name


def run(program: str, *options: str, **how: Any) -> str:
    return commands.run(commands.beside(pbs.OPENPBS_PROGRAM, program), *options, **how)


def ask(kind: str, program: str, *options: str, patience: float = commands.PATIENCE) -> Objects:
    """`kind` is the key under which the answer lists them. It is missing if there are none."""
    try:
        text = run(program, "-F", "json", *options, patience=patience)
        # It writes a name such as 007 as a number.
        answer = json.loads(text, strict=False, parse_int=str, parse_float=str, parse_constant=str)
        if "pbs_server" in answer:
            formats.check(objects := answer.get(kind, {}), {str: _ATTRIBUTES})
            return dict(objects)
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise Failure(f"{program}'s answer cannot be read")


def queued_jobs(patience: float) -> Queue:
    servers = ask("Server", "qstat", "-B", "-f", patience=patience)
    jobs = ask("Jobs", "qstat", "-f", "-t", patience=patience)
    for server in servers.values():
        counts = re.findall(r":(\d{1,18})", str(server.get("state_count")))
        if server.get("query_other_jobs") != "True" and sum(map(int, counts)) > len(jobs):
            raise Failure(
                "qstat hides other users' jobs; set the server's query_other_jobs, or make this"
                " account one of its operators"
            )
    numbers = {re.split("[^0-9]", label)[0] for label in jobs}
    return Queue(numbers, frozenset(name.partition(".")[0] for name in servers))


def vnodes_by_host(patience: float = commands.PATIENCE) -> dict[str, Objects]:
    hosts: dict[str, Objects] = {}
    for name, vnode in ask("nodes", "pbsnodes", "-av", patience=patience).items():
        hosts.setdefault(vnode.get("resources_available", {}).get("host", name), {})[name] = vnode
    if not hosts:
        raise Failure("pbsnodes lists no node")
    return hosts


def jobs_on(vnodes: Objects) -> set[str]:
    return {job.partition("/")[0] for each in vnodes.values() for job in each.get("jobs", ())}


def node_states() -> dict[str, NodeState]:
    """A host's parts are its vnodes."""
    hosts, suspended = vnodes_by_host(), _suspended()
    states = {}
    for host, vnodes in hosts.items():
        closed = (name for name in vnodes if "offline" in vnodes[name].get("state", ""))
        notes = (each.get("comment", "") for each in vnodes.values())
        note = next((each for each in notes if each and not each.startswith(_SERVERS_NOTE)), "")
        jobs = len(jobs_on(vnodes)) + suspended[host]
        states[host] = NodeState(frozenset(vnodes), frozenset(closed), jobs, note)
    return states


def drain(node: str, parts: Collection[str], node_state: NodeState) -> None:
    """An admin's note stays, and then only our own state marks the drain as ours."""
    note = "" if node_state.note else f', comment = "{NOTE}"'
    for vnode in parts:
        run("qmgr", "-c", f"set node {vnode} state += offline{note}")


def resume(node: str, parts: Collection[str], node_state: NodeState) -> None:
    for vnode in parts:
        run("qmgr", "-c", f"set node {vnode} state -= offline")
        if node_state.note == NOTE:
            run("qmgr", "-c", f"unset node {vnode} comment")


def set_note(node: str, note: str) -> None:
    run("pbsnodes", "-C", note[:_LONGEST_NOTE], node)


def _suspended() -> Counter[str]:
    """A suspended job has given up its slots, but its processes are still there."""
    labels = run("qselect", "-T", "-s", "SU").split()
    # Asked for several jobs, qstat's JSON may hold only the first.
    jobs = (job for label in labels for job in ask("Jobs", "qstat", "-f", label).values())
    return Counter(host for job in jobs for host in moms.hosts(job.get("exec_host", "")))
