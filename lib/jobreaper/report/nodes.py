"""Nodes that agree, folded into one node set."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from jobreaper.light_typing import TypeVar

Value = TypeVar("Value", bound=Hashable)


def fold(nodes: Iterable[str]) -> str:
    names = list(dict.fromkeys(nodes))
    if len(names) == 1 or not all(
        name.replace("-", "").replace(".", "").isalnum() for name in names
    ):
        return ",".join(names)
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet  # slow to import

    return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))


def agreeing(values: Mapping[str, Value]) -> list[tuple[str, Value]]:
    groups = defaultdict(list)
    for node, value in values.items():
        groups[value].append(node)
    return [(fold(nodes), value) for value, nodes in groups.items()]


def nameless(text: str, node: str) -> str:
    """So that lines which differ only in the node's own name agree."""
    return re.sub(rf"(?<![\w.-]){re.escape(node)}(?![\w-])", "NODE", text)
