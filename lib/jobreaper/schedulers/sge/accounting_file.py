"""The cell's accounting file: lines of fields, or Open Cluster Scheduler's lines of JSON.

It is read from its end, as `qacct` reads all of it for any question. Open Cluster Scheduler's
`qacct` also prints the job's command line as it is, so its owner can add lines to that answer.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator

from jobreaper.schedulers import inquiry

Entry = dict[str, str]  # with the names and values that qacct gives

# Values of `failed`; see sge_status(5).
NO_FAILURE, MIGRATED, RESCHEDULED, _HARD_LIMIT, BY_SIGNAL = "0", "24", "25", "37", "100"
_DAEMONS = ("execd", "qmaster")
# Each field's place in a line, see accounting(5), and its name in JSON.
_FIELDS = {
    "qname": (0, "qname"),
    "hostname": (1, "hostname"),
    "owner": (3, "owner"),
    "jobname": (4, "job_name"),
    "jobnumber": (5, "job_number"),
    "qsub_time": (8, "submission_time"),
    "start_time": (9, "start_time"),
    "end_time": (10, "end_time"),
    "failed": (11, "failed"),
    "exit_status": (12, "exit_status"),
    "granted_pe": (33, "granted_pe"),
    "taskid": (35, "task_number"),
    "category": (39, "category"),
    "pe_taskid": (41, "pe_taskid"),
}


def path_in(common: str) -> str:
    """The one that qacct reads. `common` is the cell's folder of that name."""
    path = f"{common}/accounting"
    return f"{path}.jsonl" if os.path.exists(f"{path}.jsonl") else path


def is_json(path: str) -> bool:
    return path.endswith(".jsonl")


def latest_first(path: str, name: str, value: str, patience: float) -> Iterator[Entry]:
    """Those in which `jobnumber` or `owner` has that value."""
    word = f":{value}:"
    if is_json(path):
        word = f'"job_number":{value},' if name == "jobnumber" else f'"owner":"{value}"'
    lines = inquiry.entries_from_end(path, word, time.monotonic() + patience)
    return (entry for entry in map(parse, lines) if entry and entry[name] == value)


def parse(line: str) -> Entry | None:
    entry = _from_json(line) if line.startswith("{") else _from_fields(line.split(":"))
    return {**entry, "taskid": ""} if entry and entry["taskid"] == "0" else entry


def passed_hard_limit(entry: Entry) -> bool:
    """Open Cluster Scheduler has `failed 100` for that, and names its daemon in `deleted_by`."""
    return entry["failed"].partition(" ")[0] == _HARD_LIMIT or _ended_by(entry) in _DAEMONS


def may_have_lost_status(entry: Entry) -> bool:
    """Open Cluster Scheduler 9.1.4 writes 0 for a parallel job with no task on its first node."""
    is_ocs = "deleted_by" in entry
    return is_ocs and entry["granted_pe"] != "NONE" and entry["exit_status"] == "0"


def deleted_by(entry: Entry) -> str:
    """The account that ran qdel, which only Open Cluster Scheduler notes."""
    return "" if _ended_by(entry) in _DAEMONS else _ended_by(entry)


def _ended_by(entry: Entry) -> str:
    """`qmod -r` is noted as a deletion too."""
    runs_again = entry["failed"].partition(" ")[0] in (MIGRATED, RESCHEDULED)
    return "" if runs_again else entry.get("deleted_by", "").rpartition("@")[0]


def _from_fields(fields: list[str]) -> Entry | None:
    try:
        return {name: fields[place] for name, (place, _) in _FIELDS.items()}
    except IndexError:
        return None


def _from_json(line: str) -> Entry | None:
    """Its times are in microseconds, and it leaves out what a job lacks."""
    try:
        stored = json.loads(line)
    except (ValueError, RecursionError):
        return None
    entry = {name: str(stored.get(key, "NONE")) for name, (_, key) in _FIELDS.items()}
    seconds = {name: entry[name][:-6] or "0" for name in _FIELDS if name.endswith("_time")}
    return {**entry, **seconds, "deleted_by": str(stored.get("deleted_by", ""))}
