"""A sweep's work on the events that the spool has refused."""

from __future__ import annotations

from jobreaper.errors import Failure
from jobreaper.lifecycle import owner_report
from jobreaper.report import text
from jobreaper.spool import waiting, writer
from jobreaper.sweep import Sweep


def write(sweep: Sweep) -> None:
    notes, grown, refusals = waiting.notes(), set(), []
    if notes and sweep.dry_run:
        sweep.tell(None, "would write the events that the spool had refused")
        return
    for note in notes:
        try:
            grown.add(writer.write_waiting(note))
        except (Failure, OSError) as error:
            refusals.append(error)
    if paths := sorted(grown - {""}):
        records = text.counted(len(paths), "record")
        sweep.tell(None, f"added to {records} what the spool had refused")
        owner_report.refresh_copies(paths, sweep.policy)
    if refusals:
        sweep.tell(None, f"events still wait for the spool: {refusals[0]}", undone=True)
