"""Ask jobreaper on many nodes at once, over ssh and under a deadline."""

from __future__ import annotations

import json
import os
import re
import resource
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ClusterShell.NodeSet import NodeSet, NodeSetException
from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError
from ClusterShell.Task import task_self

from jobreaper.cluster import REPLY_PREFIX, Answerer, Message, reply_to
from jobreaper.errors import UsageError
from jobreaper.kernel import children, network, proc
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.schedulers import marks

MAX_NODES = 20_000
WORK = 60.0  # seconds that a node has for its answer, unless the caller gives it more

# Every node has jobreaper under the same path. The call must work on any later release.
_AGENT = "import sys; from jobreaper.cluster.agent import main; sys.exit(main())"
_AT_ONCE = 1024
_DESCRIPTORS_EACH = 4
_NODE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_LONGEST_REASON = 200


class Answers(NamedTuple):
    replies: dict[str, Any]
    unreached: dict[str, str]  # with the reason


def expand(patterns: Iterable[str]) -> list[str]:
    """Node sets as admins type them: `node[01-32]`, `a,b`, `@group`."""
    try:
        nodes = NodeSet.fromlist(word for pattern in patterns for word in pattern.split())
    except (NodeSetException, GroupResolverError, GroupSourceError) as error:
        raise UsageError(f"not a node set: {error}") from None
    if not 0 < len(nodes) <= MAX_NODES:
        raise UsageError(f"name from 1 to {MAX_NODES} nodes, not {len(nodes)}")
    if odd := [node for node in nodes if not _NODE_NAME.fullmatch(node)]:
        raise UsageError(f"{odd[0]!r} is not a node's name")
    return list(nodes)


def ask_all(
    nodes: Iterable[str], request: Message, here: Answerer, connect: float, work: float = WORK
) -> Answers:
    return ask(dict.fromkeys(nodes, request), here, connect, work)


def ask(
    requests: Mapping[str, Message], here: Answerer, connect: float, work: float = WORK
) -> Answers:
    """For this node a child runs `here`, the function that cli/agent.py has for the verb."""
    local = [node for node in requests if network.is_among(proc.node_name(), [node])]
    remote = {node: request for node, request in requests.items() if node not in local}
    child = (
        children.Background(lambda: [reply_to(requests[local[0]], here)], work) if local else None
    )
    answers = ask_over_ssh(remote, connect, work) if remote else Answers({}, {})
    if child:
        try:
            (reply,) = child.results(work)
        except OSError as error:
            reply = {"error": str(error)}
        _add_reply(answers, local[0], reply)
    return answers


def ask_over_ssh(requests: Mapping[str, Mapping[str, Any]], connect: float, work: float) -> Answers:
    """Sends each node its request. It has `connect` seconds to let us in, then `work` more."""
    answers = Answers({}, {})
    groups = defaultdict(list)
    for node, request in requests.items():
        if _NODE_NAME.fullmatch(node):
            groups[json.dumps(request)].append(node)
        else:
            answers.unreached[node] = "not a node's name"
    for variable in marks.FORWARDED:  # or our own login would be claimed for a job
        os.environ.pop(variable, None)
    task = task_self()
    # All at once, so that the nodes share one grace.
    task.set_info("fanout", _fanout(len(requests)))
    task.set_info("connect_timeout", max(1, round(connect)))
    command = shlex.join([sys.executable, "-I", "-c", _AGENT])
    workers = []
    for text, nodes in groups.items():
        worker = task.shell(command, nodes=",".join(nodes), timeout=connect + work, stderr=True)
        worker.write(text.encode())
        worker.set_write_eof()
        workers.append((worker, nodes))
    task.resume()
    for worker, nodes in workers:
        late = set(worker.iter_keys_timeout())
        for node in nodes:
            reply = _last_line(worker.node_buffer(node), REPLY_PREFIX)
            try:
                _add_reply(answers, node, json.loads(reply))
            except ValueError:
                reason = _last_line(worker.node_error(node))[:_LONGEST_REASON] or "no reply"
                answers.unreached[node] = (
                    f"no reply in {connect + work:.0f} s" if node in late else reason
                )
    return answers


def _add_reply(answers: Answers, node: str, reply: Message) -> None:
    if "error" in reply:
        answers.unreached[node] = reply["error"]
    else:
        answers.replies[node] = reply


def _last_line(output: bytes | None, prefix: str = "") -> str:
    lines = [line for line in os.fsdecode(output or b"").splitlines() if line.strip()]
    return next(
        (
            line.rpartition(prefix)[2] if prefix else line
            for line in reversed(lines)
            if prefix in line
        ),
        "",
    )


def _fanout(count: int) -> int:
    """How many nodes can be called at once. Raises the limit on open files if that helps."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(count, _AT_ONCE) * _DESCRIPTORS_EACH + 64
    if soft < wanted:
        soft = min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(1, min(count, _AT_ONCE, (soft - 64) // _DESCRIPTORS_EACH))
