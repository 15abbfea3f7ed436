"""Which nodes a report from the archive may not cover. Import it only inside `archive.opened`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from jobreaper.archive.finding import Node
from jobreaper.archive.schema import host_of
from jobreaper.kernel import network
from jobreaper.totals.summary import Row

_LONGEST_SILENCE = 3600


def without_former_names(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """A name is a former one if `collect` no longer asks it, and its host answers to another."""
    last_heard: dict[str, float] = defaultdict(float)
    for node in nodes.values():
        last_heard[node.host] = max(last_heard[node.host], node.heard or 0)
    return {
        name: node
        for name, node in sorted(nodes.items())
        if not node.host or node.tried >= last_heard[node.host] - _LONGEST_SILENCE
    }


def not_heard_from(nodes: Mapping[str, Node], until: float) -> list[Row]:
    return [
        {"node": name, "heard": node.heard, "problem": node.problem or None}
        for name, node in nodes.items()
        if not _is_heard(node, until)
    ]


def without_records(nodes: Mapping[str, Node], until: float, recording: Iterable[str]) -> list[str]:
    """A record bears the name by which `collect` calls its node, or the node's own."""
    namesakes = defaultdict(list)  # so that not every name is compared with every other
    for name in recording:
        namesakes[host_of(name)].append(name)
    return [
        name
        for name, node in nodes.items()
        if _is_heard(node, until)
        and not any(network.is_among(each, namesakes[host_of(each)]) for each in (name, node.host))
    ]


def _is_heard(node: Node, until: float) -> bool:
    return (node.heard or 0) >= until - (0 if node.problem else _LONGEST_SILENCE)
