"""What `why` and `show` share: the search for a job's records, as their options direct it."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence

from jobreaper.cli import common
from jobreaper.config.policy import Policy
from jobreaper.why import sources


def add_local(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--local", action="store_true", help="read only this host's own records")


def for_job(
    options: argparse.Namespace,
    label: str,
    recorded_labels: Sequence[str],
    policy: Policy,
    *,
    needs_cause: bool,
) -> sources.Search:
    search = sources.Search(recorded_labels, options.spool, policy, common.complain)
    if options.nodes:
        search.on_nodes(common.nodes(options))
    elif options.spool or options.local:
        search.in_spool()
    else:
        search.anywhere(label, needs_cause=needs_cause)
    common.complain_of(search.unreached)
    return search


def origin(options: argparse.Namespace, used: Iterable[str], policy: Policy) -> list[str]:
    """The lines that say where an answer came from, unless that goes without saying."""
    used = list(dict.fromkeys(used))
    if options.nodes or set(used) <= {sources.SPOOL}:
        return []
    return ["", f"From {' and '.join(sources.describe(each, policy) for each in used)}."]


def doubt(search: sources.Search) -> str:
    return f" (the scheduler gave no answer: {search.doubt})" if search.doubt else ""
