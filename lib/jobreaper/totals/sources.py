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

LONGEST_SILENCE = 3600


def from_archive(policy: Policy, selection: Selection, by: tuple[str, ...]) -> Row:
    with archive.opened(policy) as db:
        from jobreaper.archive import finding, schema
        from jobreaper.archive.sums import of_archive

        # First, so that a node which answers meanwhile is not taken as covered by the sums.
        nodes = dict(sorted(finding.nodes(db).items()))
        found = of_archive(db, selection, summary.groupings(by))
    not_heard = {
        name: {"node": name, "heard": node.heard, "problem": node.problem or None}
        for name, node in nodes.items()
        if (node.heard or 0) < selection.until - (0 if node.problem else LONGEST_SILENCE)
    }
    recording = set(map(schema.host_of, summary.recording_nodes(found)))
    idle = [n for n in nodes if n not in not_heard and schema.host_of(n) not in recording]
    return {
        "source": "archive",
        **summary.of(found, selection, by),
        "kept_since": _kept_since(policy.archive_expire_after, selection),
        # An archive of copied spools knows of no node, and a user's jobs do not run on all.
        "not_heard_from": list(not_heard.values()) if nodes else None,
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
    records = _each_once(records) if len(spools) > 1 else records
    found = sums.of_records(records, selection, summary.groupings(by))
    is_own = policy.spool in spools
    return {
        "source": "spool",
        **summary.of(found, selection, by),
        "kept_since": _kept_since(policy.expire_after, selection) if is_own else None,
        "not_heard_from": None,
        "nodes_without_records": None,
    }


def _kept_since(expire_after: float, selection: Selection) -> float | None:
    """Only if the period begins before that."""
    oldest = time.time() - expire_after
    return oldest if selection.since < oldest else None


def _each_once(records: Iterable[Record]) -> Iterator[Record]:
    """Two spools may hold copies of one record. Their indexes need not be in one order."""
    seen = set()
    for record in records:
        names = (record.job[field] for field in ("node", "scheduler", "id", "task", "attempt"))
        if (key := repr((*names, reading.started(record)))) not in seen:
            seen.add(key)
            yield record
