"""Which of the records under one id belong together.

An id may stand for several attempts, each with a record on several nodes. A scheduler that was
reset gives it to another job as well. Every function takes the records oldest first.
"""

from __future__ import annotations

from collections.abc import Sequence

from jobreaper.errors import UsageError
from jobreaper.spool import causes, diagnosis, reading
from jobreaper.spool.record import Record

CLOCK_SLACK = 5.0  # seconds by which two hosts, or a hook and its scheduler, may differ


def latest(records: Sequence[Record]) -> Record:
    """Of the latest attempt: its first node's record, if that is among them."""
    first = next((each for each in reversed(records) if each.is_of_first_node), None)
    # A task may start long after its job, but not after the job's end.
    is_older = first and first.is_over() and is_before(first, reading.started(records[-1]))
    is_by_hooks = records[-1].is_of_hooks  # `reap` may come at any time
    return records[-1] if not first or (is_older and is_by_hooks) else first


def of_latest_job(records: Sequence[Record]) -> list[Record]:
    """Without those that show that they are of an earlier job with the same id."""

    def kind(record: Record) -> tuple[str, int, bool]:
        return record.job["scheduler"], record.job["uid"], bool(record.job["task"])

    wanted = kind(latest(records)) if records else None
    return [each for each in records if kind(each) == wanted]


def to_explain(label: str, records: Sequence[Record]) -> tuple[Record, list[str]]:
    """The latest attempt that is over, and a note if another runs now."""
    records = of_latest_job(records)
    if len({record.job["task"] for record in records}) > 1:
        raise UsageError(f"job {label} is an array: name one task, or see `list --cause`")
    record = latest(records)
    earlier = [each for each in records if each.is_of_first_node and each is not record]
    if record.is_of_first_node and not record.is_over() and earlier:
        before = earlier[-1]
        has_its_name = before.job["name"] == record.job["name"]
        if has_its_name and before.is_over() and diagnosis.diagnose(before).cause != causes.EXIT:
            return before, ["It is running again; this is about the attempt before."]
    return record, []


def on_other_nodes(record: Record, records: Sequence[Record]) -> list[Record]:
    """Of the same attempt, one for each node. Only their times tie them to it."""
    began = reading.started(record)
    same_job = ("scheduler", "id", "task", "uid")
    during = [
        each
        for each in records
        if all(each.job[field] == record.job[field] for field in same_job)
        and not each.is_of_first_node
        and each.job["node"] != record.job["node"]
        and not (each.is_over() and is_before(each, began))
        and not (record.is_over() and is_before(record, reading.started(each)))
    ]
    nearest_last = sorted(during, key=lambda each: -abs(reading.started(each) - began))
    return list({each.job["node"]: each for each in nearest_last}.values())


def is_earlier_run(record: Record, uid: int, started: float) -> bool:
    """Than the scheduler's run with that owner and start, which it tells in whole seconds."""
    if not record.is_of_first_node:  # a task may start long after its job
        return is_before(record, started)
    if uid not in (-1, record.job["uid"]):
        return started >= int(last_sign(record))
    return started > max(last_sign(record), reading.started(record) + CLOCK_SLACK)


def is_before(record: Record, moment: float) -> bool:
    return last_sign(record) + CLOCK_SLACK < moment


def last_sign(record: Record) -> float:
    """The time of its end, or else of its last event."""
    return float((record.of_kind("end") or record.events)[-1]["time"])
