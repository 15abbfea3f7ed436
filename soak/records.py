"""Judge the records of the jobs that are over: on the nodes, and in the archive."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from soak import plan
from soak.audit import has_met_its_end
from soak.hosts import ADMIN, ARCHIVE, SPOOL, inside
from soak.tally import ARCHIVE as IN_ARCHIVE
from soak.tally import CAUSES, RECORDS

_READER = (Path(__file__).parent / "host/archived.py").read_text()
_TRUE_CAUSES = {
    plan.EXITS: {"exit"},
    plan.FAILS: {"exit"},
    plan.CRASHES: {"signal"},
    plan.TIME_LIMIT: {"time-limit"},
    plan.SUPERVISOR_KILLED: {"supervisor-lost"},
}
_TRUE_STATUSES = {plan.EXITS: 0, plan.FAILS: 3}
_OF_FAILED_LAUNCH = {"requeued", "node-failure"}


class RecordsAudit:
    def __init__(self, site, tally, jobs, story):
        self._lab, self._tally, self._jobs, self._story = site.lab, tally, jobs, story
        self._files = {}  # by job and node: each file's lines, by its path there
        for job in jobs:
            for node in plan.NODES:
                folder = f"{SPOOL}/jobs/{job.id}"
                paths = sorted(inside(self._lab, node, folder).glob("*"))
                lines = {f"{folder}/{path.name}": path.read_text().splitlines() for path in paths}
                self._files[job, node] = lines

    def on_nodes(self):
        for node in plan.NODES:
            listing = self._lab.call(node, "jobreaper list --all --json").stdout
            listed = {each["record"]: each for each in json.loads(listing or "[]")}
            for job in self._jobs:
                files = self._files[job, node]
                self._tally.count("examined", "records", len(files))
                flaws = [f for path in files for f in _flaws(files[path], listed.get(path))]
                has_run_here = node in (start[0] for start in job.starts())
                if not files and has_run_here and job.plan.queue != plan.UNWIRED:
                    flaws = ["no record"]
                if flaws:
                    finding = f"{', '.join(flaws)} on {node} for {self._story(job)}"
                    self._tally.judge(RECORDS, finding)
                told = [listed[path] for path in files if path in listed]
                self._judge_causes(job, f"list on {node}", told)

    def in_archive(self):
        numbers = " ".join(job.id for job in self._jobs)
        rows = defaultdict(list)
        for row in json.loads(self._lab.run(ADMIN, f"python -I - {ARCHIVE} {numbers}", _READER)):
            rows[row["job"], row["node"]].append(row)
        for (job, node), files in self._files.items():
            found = rows[job.id, node]
            self._tally.count("examined", "records in the archive", len(found))
            there, here = _whole_lines(r["lines"] for r in found), _whole_lines(files.values())
            readable = sum(bool(_whole_lines([lines])) for lines in files.values())
            if len(found) != readable or there != here:
                rows_told = f"{len(found)} rows for {readable} records"
                lines_told = f"{_size(here - there)} lines missing, {_size(there - here)} extra"
                finding = f"{rows_told}, {lines_told}, from {node} for {self._story(job)}"
                self._tally.judge(IN_ARCHIVE, finding)
            self._judge_causes(job, f"the archive from {node}", found)

    def _judge_causes(self, job, source, told):
        """To say `unknown` is never false, and is counted apart."""
        for each in (each for each in told if each["cause"]):
            causes, status = _truth(job, is_only_attempt=len(told) == 1 == len(job.starts()))
            self._tally.count("examined", "causes")
            self._tally.count("examined", "causes that were unknown", each["cause"] == "unknown")
            is_false_status = status is not None and each["exit_status"] not in (None, status)
            if each["cause"] not in {*causes, "unknown"} or is_false_status:
                said = f"{source} says {each['cause']}, status {each['exit_status']}"
                self._tally.judge(CAUSES, f"{said}, of {self._story(job)}")


def _truth(job, is_only_attempt):
    """The causes that may be given, and the exit status if the plan fixes it."""
    causes = set(_TRUE_CAUSES.get(job.plan.ending, ())) if has_met_its_end(job) else set()
    causes |= {"deleted"} if job.has("deleted") else set()
    if is_only_attempt and has_met_its_end(job):
        return causes, _TRUE_STATUSES.get(job.plan.ending)
    return causes | _OF_FAILED_LAUNCH, None


def _flaws(lines, listed):
    events = [event for line in lines if (event := _parsed(line))]
    starts, ends = (
        {event.get("part", "") for event in events if event["event"] == kind}
        for kind in ("start", "end")
    )
    faults = {
        "not listed": not listed,
        "damaged lines": len(events) < len(lines),
        "no start": not starts,
        "no end": starts - ends,
    }
    return [name for name, is_so in faults.items() if is_so]


def _parsed(line):
    with suppress(ValueError):
        return json.loads(line)
    return None


def _whole_lines(files):
    return Counter(line for lines in files for line in lines if _parsed(line))


def _size(counter):
    return sum(counter.values())
