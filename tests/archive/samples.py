"""Variations on a record of format 1: a job that was ended, and left one daemon."""

import json

from jobreaper.archive.storing import Copy
from tests.support import REPOSITORY

FORMAT_1 = (REPOSITORY / "tests/spool/format-1.jsonl").read_bytes()
BEGUN = json.loads(FORMAT_1.splitlines()[1])["time"]


def events(job_id=2, *, begun=BEGUN, **job):
    found = [json.loads(line) for line in FORMAT_1.splitlines()]
    found[0]["job"].update({"id": str(job_id), "label": str(job_id), **job})
    return [{**each, "time": round(each["time"] - BEGUN + begun, 3)} for each in found]


def copy_of(found, state=""):
    content = "".join(json.dumps(each) + "\n" for each in found).encode()
    return Copy(f"/spool/jobs/{found[0]['job']['id'][:20]}/0_sge_a.jsonl", content, state)


def copy(job_id=2, **changes):
    return copy_of(events(job_id, **changes))


def sql(db, query):
    with db.reading() as connection:
        return [tuple(row) for row in connection.exec_driver_sql(query)]
