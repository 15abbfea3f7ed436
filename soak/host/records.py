"""Run on a node: prints, for each job named, how its records read there."""

import json
import sys

from jobreaper.config.policy import Policy
from jobreaper.spool import reading
from jobreaper.state import job_files

TRACKED_JOBS = job_files.load_all()


def examine(job):
    flaws = []
    records = reading.of_job([Policy().spool], job, flaws.append)
    flaws = ["no record" if ": empty;" in flaw else flaw for flaw in flaws]
    for record in records:
        record.summary()
        if record.damaged_lines:
            flaws.append(f"{record.damaged_lines} damaged lines")
        if not record.of_kind("start"):
            flaws.append("no start")
        if record.open_parts():
            flaws.append("no end")
    starts = [start for record in records for start in record.of_kind("start")]
    parts = [start.get("part") for start in starts]
    parts += [tracked.job.part for tracked in TRACKED_JOBS if tracked.job.id == job]
    is_tracked = any(part != "ssh" for part in parts)
    return {"count": len(records), "flaws": flaws, "is_tracked": is_tracked}


print(json.dumps({job: examine(job) for job in sys.argv[1:]}))
