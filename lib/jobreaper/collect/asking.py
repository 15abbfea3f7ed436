"""Call the nodes in turns, so that their replies together fit in a fixed amount of memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from jobreaper.cluster import Message, calls, site
from jobreaper.collect import VERB, on_node
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.schedulers import base, commands

WITH_BACKLOG = 32  # nodes in one turn, so that each has room for a large page
_IN_ONE_TURN = 512
_ROOM_IN_ALL = 8 << 20
_MOST_ROOM = 1 << 20
_FRAME_BYTES = 4096  # of a reply, beside its records


class Asker:
    def __init__(self, policy: Policy) -> None:
        settings = site.read()
        self._settings = settings._replace(fanout=settings.fanout or site.USUAL_FANOUT)
        self._connect = settings.connect_timeout or policy.ssh_timeout
        self._work = settings.command_timeout or calls.WORK

    def each_reply(self, requests: Mapping[str, Message]) -> Iterator[tuple[str, Message]]:
        """A request's `needs` is the least room that its node must get."""
        nodes = sorted(requests, key=lambda node: -requests[node].get("needs", 0))
        while nodes:
            needs = requests[nodes[0]].get("needs") or 1
            count = min(len(nodes), _IN_ONE_TURN, _ROOM_IN_ALL // needs)
            room = max(needs, min(_MOST_ROOM, _ROOM_IN_ALL // count))
            turn = {node: {**requests[node], "verb": VERB, "room": room} for node in nodes[:count]}
            del nodes[:count]
            replies, unreached = calls.ask(
                turn, on_node.answer, self._connect, self._work, self._settings, room + _FRAME_BYTES
            )
            yield from ((node, {"error": reason}) for node, reason in unreached.items())
            while replies:
                yield replies.popitem()


def schedulers_nodes() -> list[str]:
    """Of each scheduler that answers here: a host may have the commands of one that is not run."""
    nodes: dict[str, object] = {}
    failures = []
    for scheduler in base.every():
        if commands.are_installed(scheduler.name) and (drain := scheduler.drain()):
            try:
                nodes.update(drain.node_states())
            except Failure as failure:
                failures.append(str(failure))
    if not nodes and failures:
        raise Failure(f"no scheduler names its nodes ({'; '.join(failures)}): name them with -w")
    if not nodes:
        raise UsageError("this host has no scheduler that names its nodes: name them with -w")
    return list(nodes)
