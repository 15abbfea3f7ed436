"""Add to a running job's record: its tree when that has changed, and the signals witnessed."""

from __future__ import annotations

import binascii
import os
from collections import defaultdict

from jobreaper.kernel import memory, proc, witness
from jobreaper.lifecycle import kernel_events
from jobreaper.lifecycle.job_start import supervising
from jobreaper.model import TrackedJob
from jobreaper.ps.table import LIVE, UNKNOWN
from jobreaper.schedulers import base
from jobreaper.spool import append, entries
from jobreaper.spool.writer import RecordWriter
from jobreaper.state import job_files
from jobreaper.sweep import Sweep

# A job that never stops changing must not fill the spool.
_AT_EVERY_CHANGE = 20
_THEN_EVERY = 3600.0
_FULL_RECORD_BYTES = 2 << 20


def take(sweep: Sweep) -> None:
    if sweep.dry_run:
        return
    by_job = defaultdict(list)
    for entry in sweep.table.entries:
        if entry.job and entry.verdict in (LIVE, UNKNOWN):
            by_job[entry.job.key].append(entry.process)
    live = sweep.table.in_state(base.LIVE)
    running = {each.job.key: each for each in live if each.state == job_files.RUNNING}
    trees = sweep.last.trees = {k: last for k, last in sweep.last.trees.items() if k in running}
    for key, tracked in running.items():
        processes = by_job[key]
        digest = binascii.crc32(repr(sorted((each.id, each.name) for each in processes)).encode())
        last_digest, count, taken = trees.get(key, (0, 0, 0.0))
        is_due = count < _AT_EVERY_CHANGE or proc.uptime() - taken >= _THEN_EVERY
        if processes and digest != last_digest and is_due and _has_room(tracked):
            owned = [each for each in processes[: entries.MAX_TREE] if each.uid == tracked.job.uid]
            tree = entries.tree(supervising(tracked.job) + processes, memory.commands(owned))
            writer = RecordWriter(tracked.spool, tracked.job)
            writer.add("snapshot", **tree)
            writer.flush()
            trees[key] = [digest, count + 1, proc.uptime()]


def note_signals(sweep: Sweep) -> None:
    """The witness's buffer may lose them, and their senders' names, before the job ends."""
    if sweep.dry_run:
        return
    if not sweep.policy.signal_witness:
        witness.turn_off()
        return
    if not witness.turn_on(base.gathered(lambda each: each.traced_exits)):
        return
    since, signals = sweep.last.witness_heard, witness.read()
    sweep.last.witness_heard = max((each.uptime for each in signals), default=since)
    new = [each for each in signals if each.uptime > since]
    names: dict[str, dict[int, str]] = defaultdict(dict)
    for entry in sweep.table.entries:
        if entry.job and entry.evidence:
            names[entry.job.key][entry.process.pid] = entry.process.name
    for tracked in (each for each in sweep.table.in_state(base.LIVE) if each.witness and new):
        events = kernel_events.witnessed_since(tracked, new, names[tracked.job.key], since)
        if events and _has_room(tracked):
            writer = RecordWriter(tracked.spool, tracked.job)
            writer.add_stamped(events)
            writer.flush()


def _has_room(tracked: TrackedJob) -> bool:
    path = f"{tracked.spool}/{append.record_name(tracked.job)}"
    return os.path.exists(path) and os.path.getsize(path) < _FULL_RECORD_BYTES
