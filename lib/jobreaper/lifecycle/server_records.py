"""Tell the records of both jobs what has become of a shared server, and note who has it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from jobreaper.kernel import proc
from jobreaper.model import Fate, Job
from jobreaper.reaping.server_search import ServerSearch
from jobreaper.spool import server_events
from jobreaper.spool.writer import RecordWriter
from jobreaper.state import handovers
from jobreaper.state.handovers import Handover, Shared, Taker


def add(
    job: Job,
    search: ServerSearch,
    writer: RecordWriter,
    fates: Sequence[Fate],
    *,
    stages_ended: int,
) -> None:
    """`job` started the servers. Without root, only its own record is told, and only of losses."""
    if job.key not in search.handed:
        return
    for server in search.lost[job.key]:
        _tell(writer, job, server_events.LOST, server, server.takers)
    if os.geteuid() != 0:
        return
    handed, earlier = search.handed[job.key], search.earlier[job.key]
    told = {(each.process, taker.name) for each in earlier.servers for taker in each.takers}
    for server in handed:
        if new := [each for each in server.takers if (server.process, each.name) not in told]:
            _tell(writer, job, server_events.HANDED, server, new)
    reaped = {fate.verdict.process.id for fate in fates if fate.verdict.permit}
    for server in earlier.servers:
        if server.process in reaped and not proc.current(server.process):
            _tell(writer, job, server_events.ENDED, server, server.takers)
    ended = earlier.stages_ended or stages_ended
    with suppress(OSError):  # a full /run must not stop a job's end
        handovers.save(job, Handover(tuple(handed), ended, search.is_in_doubt(job)))


def _tell(
    writer: RecordWriter, job: Job, action: str, server: Shared, takers: Sequence[Taker]
) -> None:
    def add_event(to: RecordWriter, named: Sequence[Taker]) -> None:
        to.add(
            server_events.KIND,
            action=action,
            **server.process._asdict(),
            name=server.name,
            of=job.label,
            to=[each.job.label for each in named[: server_events.MOST_JOBS]],
            connected=any(each.is_connected for each in named),
        )

    add_event(writer, takers)
    for taker in (each for each in takers if each.spool and os.geteuid() == 0):
        theirs = RecordWriter(taker.spool, taker.job)
        add_event(theirs, [taker])
        theirs.flush()
