"""The sums that a report asks for, and how records give them. archive/sums.py does it in SQL."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from functools import cache

from jobreaper.light_typing import Any, NamedTuple
from jobreaper.spool import rows
from jobreaper.spool.record import Record

# What can be summed, and the values that each gives.
RECORDS = "records"  # their number; the jobs that ended; those that are not `all_seen`
LEFT = "left"  # the LEFT_AMOUNTS
JOBS_THAT_LEFT = "jobs that left"  # their number, in which a job on several nodes stands once
LEFT_AMOUNTS = ("number", "size_bytes", "cpu_rate", "cpu_seconds", "byte_seconds")

# What a job left on its other nodes goes by these fields of its first node's record.
OF_FIRST_NODE = ("label", "name", "group", "account", "queue", "cause")
NO_JOB = "rule"  # the scheduler's name in a record of processes that had no job


class Selection(NamedTuple):
    """The records of jobs that ended from `since` to before `until`."""

    since: float
    until: float
    uid: int | None = None


class Grouping(NamedTuple):
    """`by` has fields of the rows, `day`, or `measured`: whether the CPU time is known."""

    of: str
    by: tuple[str, ...]
    most_cpu: int = 0  # only so many groups: those with the most CPU time, and with some


Key = tuple[Any, ...]
Sums = dict[Grouping, dict[Key, tuple[Any, ...]]]


def of_records(
    records: Iterable[Record], selection: Selection, groupings: Collection[Grouping]
) -> Sums:
    """Reads each record once, and keeps none."""
    adder = _Adder(groupings)
    first_nodes: dict[str, list[tuple[float, Key]]] = defaultdict(list)
    on_other_nodes = []
    for record in records:
        row, left = rows.of(record)
        time = row.ended or max(event["time"] for event in record.events)
        if not (selection.uid in (None, row.uid) and selection.since <= time < selection.until):
            continue
        job = {**row._asdict(), "day": date.fromtimestamp(time).toordinal()}
        identity = repr((row.scheduler, row.id, row.task, row.uid))
        adder.add_record(job)
        if row.counts_as_job:
            first_nodes[identity].append((row.started, tuple(map(job.get, OF_FIRST_NODE))))
            adder.add_left(identity, job, left)
        elif left:
            on_other_nodes.append((identity, time, job, left))
    for identity, time, job, left in on_other_nodes:
        if begun := [each for each in first_nodes[identity] if each[0] <= time]:
            _, values = max(begun, key=lambda each: each[0])
            job.update(each for each in zip(OF_FIRST_NODE, values) if each[1] is not None)
        adder.add_left(identity, job, left)
    return adder.sums()


def added(values: Iterable[Any]) -> Any:
    """As SQL sums: None, unless one is known."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


class _Adder:
    def __init__(self, groupings: Collection[Grouping]) -> None:
        self._sums: Sums = {grouping: {} for grouping in groupings}
        self._jobs: dict[tuple[Grouping, Key], set[str]] = defaultdict(set)
        self._of = cache(lambda kind: [each for each in self._sums if each.of == kind])

    def add_record(self, job: dict[str, Any]) -> None:
        for grouping in self._of(RECORDS):
            self._add(grouping, job, (1, int(job["cause"] is not None), int(not job["all_seen"])))

    def add_left(self, identity: str, job: dict[str, Any], left: Sequence[rows.LeftRow]) -> None:
        for each in left:
            fields = {**job, **each._asdict(), "measured": each.cpu_seconds is not None}
            for grouping in self._of(LEFT):
                self._add(grouping, fields, tuple(fields[name] for name in LEFT_AMOUNTS))
            for grouping in self._of(JOBS_THAT_LEFT) if job["scheduler"] != NO_JOB else ():
                self._jobs[grouping, tuple(fields[name] for name in grouping.by)].add(identity)

    def _add(self, grouping: Grouping, fields: dict[str, Any], values: tuple[Any, ...]) -> None:
        groups, key = self._sums[grouping], tuple(fields[name] for name in grouping.by)
        groups[key] = tuple(map(added, zip(groups[key], values))) if key in groups else values

    def sums(self) -> Sums:
        for (grouping, key), jobs in self._jobs.items():
            self._sums[grouping][key] = (len(jobs),)
        cpu = LEFT_AMOUNTS.index("cpu_seconds")
        for grouping in [each for each in self._sums if each.most_cpu]:
            some = (each for each in self._sums[grouping].items() if each[1][cpu])
            most = heapq.nlargest(grouping.most_cpu, some, key=lambda each: each[1][cpu])
            self._sums[grouping] = dict(most)
        return self._sums
