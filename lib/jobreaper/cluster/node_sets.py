"""Node sets as admins type them: `node[01-32]`, `a,b`, `@group`.

ClusterShell keeps each number of a range in memory, and waits for ever for a group's command.
"""

from __future__ import annotations

import configparser
import re
from collections.abc import Iterable, Sequence

from ClusterShell.NodeSet import NodeSet, NodeSetException
from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError

from jobreaper.errors import UsageError
from jobreaper.kernel import children

MAX_NODES = 20_000
MAX_NAMED = 200_000  # with those that are named twice, or taken out again by `!` or `&`
NODE_NAME = re.compile(r"\w[\w.-]{0,254}", re.ASCII)
# What ClusterShell raises for a bad set, or a bad file of groups.
ERRORS = (
    NodeSetException,
    GroupResolverError,
    GroupSourceError,
    configparser.Error,
    ValueError,
    AssertionError,
)

_PATIENCE = 10.0
_LONGEST_QUOTE = 200
_MOST_DIGITS = 64
_MOST_RANGES = 255


def expand(patterns: Sequence[str]) -> list[str]:
    """The resolver of groups must have been set."""
    words = [word for pattern in patterns for word in pattern.split()]
    try:
        nodes, problem = children.within(_PATIENCE, lambda: _names_or_problem(words))
    except TimeoutError:
        problem = f"the node set was not expanded in {_PATIENCE:g} s: does a group's command hang?"
    if problem:
        raise UsageError(problem)
    return nodes


def _names_or_problem(words: Sequence[str]) -> tuple[list[str], str]:
    try:
        check_size(words)
        nodes = NodeSet.fromlist(words)
    except ERRORS as error:
        hint = "; are its groups in ClusterShell's groups.conf?" * any("@" in w for w in words)
        return [], f"not a node set: {str(error)[:_LONGEST_QUOTE]}{hint}"
    if not 0 < len(nodes) <= MAX_NODES:
        return [], f"name from 1 to {MAX_NODES} nodes, not {len(nodes)}"
    if odd := next((node for node in nodes if not NODE_NAME.fullmatch(node)), None):
        return [], f"{odd[:_LONGEST_QUOTE]!a} is not a node's name"
    return list(nodes), ""


def check_size(patterns: Iterable[str]) -> None:
    """Raises ValueError, by counting and not expanding. ClusterShell finds all other mistakes."""
    named, text = 0, ",".join(patterns)
    if re.search(rf"\d{{{_MOST_DIGITS + 1}}}", text):
        raise ValueError(f"it has a number of over {_MOST_DIGITS} digits")
    for term in re.finditer(r"(?:\[[^\[\]]*\]|[^,!&^])+", text):
        sizes = [sum(map(_length, each.split(","))) for each in re.findall(r"\[([^][]*)]", term[0])]
        if len(sizes) > _MOST_RANGES:  # ClusterShell would take minutes
            raise ValueError(f"a name in it has more than the limit of {_MOST_RANGES} ranges")
        product = 1
        for size in sizes:
            product = min(product * size, MAX_NAMED + 1)
        if (named := named + product) > MAX_NAMED:
            raise ValueError(f"it names more than the limit of {MAX_NODES} nodes")


def _length(span: str) -> int:
    """Of `7`, `1-9`, `1-9/2` or `-9--1`, with numbers as `int` reads them."""
    bounds, _, step = span.partition("/")
    first, *others = bounds.split("-")
    try:
        numbers = [int(each) for each in (first, *others) if each.strip()]
        width = max(numbers) - min(numbers) if first.strip() else sum(numbers)
        return width // max(int(step or 1), 1) + 1
    except ValueError:
        return 1
