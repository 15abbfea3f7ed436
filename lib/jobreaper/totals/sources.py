"""Get a report's sums from the archive, or else from spools, and say where the gaps are."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence

from jobreaper import archive
from jobreaper.config.policy import Policy
from jobreaper.spool import reading, sums
from jobreaper.spool.record import Record
from jobreaper.spool.sums import Selection
from jobreaper.totals import summary
from jobreaper.totals.summary import Row


def from_archive(policy: Policy, selection: Selection, by: tuple[str, ...]) -> Row:
    with archive.opened(policy) as db:
        from jobreaper.archive import finding
        from jobreaper.archive.sums import of_archive
        from jobreaper.totals import coverage

        # First, so that a node which answers meanwhile is not taken as covered by the sums.
        nodes = coverage.without_former_names(finding.nodes(db))
        wipes = finding.wipes(db, selection.since, selection.until)
        found = of_archive(db, selection, summary.groupings(by))
    idle = coverage.without_records(nodes, selection.until, summary.recording_nodes(found))
    return {
        "source": "archive",
        **summary.of(found, selection, by),
        "kept_since": _kept_since(policy.archive_expire_after, selection),
        # An archive of copied spools knows of no node, and a user's jobs do not run on all.
        "not_heard_from": coverage.not_heard_from(nodes, selection.until) if nodes else None,
        "wiped": wipes if nodes else None,
        "nodes_without_records": idle if nodes and selection.uid is None else None,
    }


def from_spools(
    spools: Sequence[str],
    policy: Policy,
    selection: Selection,
    by: tuple[str, ...],
    complain: reading.Complain,
) -> Row:
    records = reading.newest(spools, complain, selection.since)
    if len(spools) > 1:
        records = _each_once(records, reading.newest(spools, lambda _: None, selection.since))
    found = sums.of_records(records, selection, summary.groupings(by))
    is_own = policy.spool in spools
    return {
        "source": "spool",
        **summary.of(found, selection, by),
        "kept_since": _kept_since(policy.expire_after, selection) if is_own else None,
        "not_heard_from": None,
        "wiped": None,
        "nodes_without_records": None,
    }


def _kept_since(expire_after: float, selection: Selection) -> float | None:
    """Only if the period begins before that."""
    oldest = time.time() - expire_after
    return oldest if selection.since < oldest else None


def _each_once(records: Iterable[Record], first_reading: Iterable[Record]) -> Iterator[Record]:
    """The longest copy of each record. Reading the spools twice keeps none in memory."""
    longest: dict[str, int] = {}
    for record in first_reading:
        key = _identity(record)
        longest[key] = max(longest.get(key, 0), len(record.events))
    seen = set()
    for record in records:
        if (key := _identity(record)) not in seen and len(record.events) >= longest.get(key, 0):
            seen.add(key)
            yield record


def _identity(record: Record) -> str:
    names = (record.job[field] for field in ("node", "scheduler", "id", "task", "attempt"))
    return repr((*names, reading.started(record)))
