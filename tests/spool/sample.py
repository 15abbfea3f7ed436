"""Writes records as the hooks do."""

import os

from jobreaper.kernel import proc
from jobreaper.model import Job
from jobreaper.spool import append, entries
from jobreaper.spool.writer import RecordWriter


def write(spool, job_id="1", *, closed=True, supervisors=(), **fields):
    defaults = {"scheduler": "sge", "attempt": "a", "owner": "ana", "node": proc.node_name()}
    job = Job(id=job_id, uid=os.getuid(), boot_id=proc.boot_id(), start=0, **{**defaults, **fields})
    job = job._replace(label=job.label or ".".join(filter(None, (job.id, job.task))))
    journal = RecordWriter(str(spool), job, patience=60)
    journal.add(
        "start",
        mode="enforce",
        nodes=[job.node],
        tracking=entries.tracking(job),
        supervisors=supervisors,
        forwarding=[],
        tree=[],
    )
    if closed:
        journal.add("end", how="exited", exit_status=0)
    journal.flush()
    return journal, spool / append.record_name(job)
