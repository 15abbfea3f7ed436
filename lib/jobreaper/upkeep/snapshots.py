"""Add to a running job's record: its tree when that has changed, and the signals witnessed."""

from __future__ import annotations

import binascii
import os
from collections import defaultdict
from collections.abc import Sequence

from jobreaper.beginning import supervising
from jobreaper.causes import inquest
from jobreaper.kernel import memory, proc, witness
from jobreaper.spool import entries, layout, live
from jobreaper.spool.journal import Journal
from jobreaper.spool.live import Watch
from jobreaper.upkeep.census import Entry
from jobreaper.upkeep.memo import Memo

# A job that never stops changing must not fill the spool.
_AT_EVERY_CHANGE = 20
_THEN_EVERY = 3600.0
_FULL_RECORD_BYTES = 2 << 20


def take(watches: Sequence[Watch], members: Sequence[Entry], memo: Memo) -> None:
    by_job = defaultdict(list)
    for entry in members:
        if entry.job:
            by_job[entry.job.key].append(entry.process)
    running = {watch.job.key: watch for watch in watches if watch.state == live.RUNNING}
    memo.trees = {key: last for key, last in memo.trees.items() if key in running}
    for key, watch in running.items():
        processes = by_job[key]
        digest = binascii.crc32(repr(sorted((each.id, each.name) for each in processes)).encode())
        last_digest, count, taken = memo.trees.get(key, (0, 0, 0.0))
        is_due = count < _AT_EVERY_CHANGE or proc.uptime() - taken >= _THEN_EVERY
        if processes and digest != last_digest and is_due and _has_room(watch):
            owned = [each for each in processes[: entries.MAX_TREE] if each.uid == watch.job.uid]
            journal = Journal(watch.spool, watch.job)
            journal.add(
                "snapshot",
                **entries.tree(supervising(watch.job) + processes, memory.commands(owned)),
            )
            journal.flush()
            memo.trees[key] = [digest, count + 1, proc.uptime()]


def note_signals(watches: Sequence[Watch], members: Sequence[Entry], memo: Memo) -> None:
    """While the witness still has them, and their senders' names."""
    since, sightings = memo.witness_heard, witness.read()
    memo.witness_heard = max((each.uptime for each in sightings), default=since)
    news = [each for each in sightings if each.uptime > since]
    names: dict[str, dict[int, str]] = defaultdict(dict)
    for entry in (each for each in members if each.job and each.evidence):
        names[entry.job.key if entry.job else ""][entry.process.pid] = entry.process.name
    for watch in (each for each in watches if "witness" in each.notes and news):
        events = inquest.witnessed_since(watch, news, names[watch.job.key], since)
        if events and _has_room(watch):
            journal = Journal(watch.spool, watch.job)
            journal.add_stamped(events)
            journal.flush()


def _has_room(watch: Watch) -> bool:
    path = f"{watch.spool}/{layout.record_name(watch.job)}"
    return os.path.exists(path) and os.path.getsize(path) < _FULL_RECORD_BYTES
