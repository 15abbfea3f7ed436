"""Ask nodes for a command: this one directly, the others over the caller's own ssh."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from jobreaper.cluster import agent, fanout
from jobreaper.cluster.fanout import Answers
from jobreaper.kernel import children, network, proc
from jobreaper.light_typing import Any

WORK = 60.0


def ask(requests: Mapping[str, dict[str, Any]], connect: float, work: float = WORK) -> Answers:
    local = [node for node in requests if network.is_among(proc.node_name(), [node])]
    remote = {node: request for node, request in requests.items() if node not in local}
    errands = {
        node: children.Errand(lambda node=node: [agent.answer(requests[node])], work)  # type: ignore[misc]
        for node in local[:1]
    }
    answers = fanout.ask(remote, connect, work) if remote else Answers({}, {})
    for node, errand in errands.items():
        try:
            (reply,) = errand.results(work)
        except OSError as error:
            reply = {"error": str(error)}
        if "error" in reply:
            answers.unreached[node] = reply["error"]
        else:
            answers.replies[node] = reply
    return answers


def ask_all(
    nodes: Iterable[str], request: dict[str, Any], connect: float, work: float = WORK
) -> Answers:
    return ask(dict.fromkeys(nodes, request), connect, work)
