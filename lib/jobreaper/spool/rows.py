"""A record as the rows that the archive stores and `report` sums.

What was not measured is None, never 0. Texts are raw: they may hold NUL, or a lone surrogate.
Of a record with no end, only its node knows the state, so a copy needs its `known_state`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import ENDED, STUCK, UNKNOWN_ACCOUNT, Event
from jobreaper.spool import diagnosis, leaks
from jobreaper.spool.record import NUMBER, Record, fits

PROCESS = "process"
MOUNT = "mount"
FILE = "file"  # a file or a folder in /tmp or /var/tmp
SHARED_MEMORY = "shared-memory"  # with /dev/shm, semaphores and message queues
KINDS = (PROCESS, MOUNT, FILE, SHARED_MEMORY)

# The fates of all but processes, which have those of `record.FATES`.
REMOVED = "removed"
LEFT = "left"

NAMELESS_SENDER = "?"
_RULE = "rule"  # stands where a scheduler's name would


class JobRow(NamedTuple):
    """One attempt of a job on one node. The first five fields name its record."""

    node: str
    scheduler: str
    id: str
    task: str
    attempt: str
    label: str  # as its users name it
    name: str | None
    user: str
    uid: int
    group: str | None  # its owner's primary group
    account: str | None
    queue: str | None
    mode: str | None
    state: str
    counts_as_job: bool  # False on a job's other nodes, and for what a rule or `reap` recorded
    started: float
    ended: float | None
    exit_status: int | None
    cause: str | None  # only where it counts as a job, and is over
    sender: str | None  # the program outside the job whose signal ended it
    sender_uid: int | None
    cancelled_by: str | None
    all_seen: bool  # False if the scheduler may have killed leftovers before a hook could look


class LeftRow(NamedTuple):
    """What a job left on one node, summed by the first four fields."""

    kind: str
    program: str | None  # None for processes that the record has no room for, and for other kinds
    fate: str
    owners_word: bool  # told by a hook that runs as the job's owner
    number: int  # 0 if the row only tells of use: by what a stray started, or under an earlier fate
    size_bytes: int | None = None  # resident memory when it was found, or the size of files
    cpu_rate: float | None = None  # the CPUs that it kept busy when it was reaped
    cpu_seconds: float | None = None  # after the job's end
    byte_seconds: float | None = None  # resident memory times time, after the job's end
    devices: tuple[str, ...] | None = None  # held open


class Rows(NamedTuple):
    job: JobRow
    left: list[LeftRow]  # empty for a job that left nothing


def of(record: Record) -> Rows:
    return Rows(_job(record), left_by(record))


def left_by(record: Record) -> list[LeftRow]:
    alike = defaultdict(list)
    for row in (*_processes(record), *_use(record), *_mounts(record), *_objects(record)):
        alike[row[:4]].append(row)
    return list(map(_summed, alike.values()))


def _job(record: Record) -> JobRow:
    job, summary = record.job, record.summary()
    counts_as_job = record.is_of_first_node and job["scheduler"] != _RULE
    found = diagnosis.diagnose(record) if counts_as_job and record.is_over() else None
    sender = _outside_sender(record, found.sender) if found else None
    accounts = (_optional(start, "account", str) for start in record.of_kind("start"))
    # A job may be dead while its supervisor lives.
    own_ends = (end["time"] for end in record.of_kind("end") if "part" not in end)
    return JobRow(
        node=job["node"],
        scheduler=job["scheduler"],
        id=job["id"],
        task=job["task"],
        attempt=job["attempt"],
        label=summary["job"],
        name=summary["name"] or None,
        user=job["owner"],
        uid=job["uid"],
        group=next((event["group"] for event in record.of_kind("owner")), None),
        account=next((each for each in accounts if each and each != UNKNOWN_ACCOUNT), None),
        queue=job["queue"] or None,
        mode=summary["mode"],
        state=summary["state"],
        counts_as_job=counts_as_job,
        started=summary["started"],
        ended=summary["ended"] or next(own_ends, None),
        exit_status=summary["exit_status"],
        cause=found.cause if found else None,
        sender=sender["name"] or NAMELESS_SENDER if sender else None,
        sender_uid=_optional(sender, "uid", int) if sender else None,
        cancelled_by=found.cancelled_by if found else None,
        all_seen=record.was_all_seen(),
    )


def _outside_sender(record: Record, sender: Event | None) -> Event | None:
    """Neither the kernel nor one of the job's own processes."""
    own = [event["sender"] for event in record.of_kind("witnessed") if event["from_job"]]
    return sender if sender and sender["pid"] and sender not in own else None


def _processes(record: Record) -> Iterator[LeftRow]:
    rows = [
        LeftRow(
            PROCESS,
            each["name"],
            each["fate"],
            bool(each.get("owners_word")),
            number=1,
            size_bytes=each["rss_bytes"],
            cpu_rate=_optional(each, "cpu_rate", NUMBER),
            devices=_optional(each, "devices", [str]),
        )
        for each in leaks.listed(record)
    ]
    rows += (LeftRow(PROCESS, None, *each) for each in leaks.omitted(record))
    # What a rule only reports may belong to a job that runs, or to none.
    is_rule = record.job["scheduler"] == _RULE
    return (row for row in rows if not is_rule or row.fate in (ENDED, STUCK))


def _use(record: Record) -> Iterator[LeftRow]:
    for each in record.use_after_end():
        yield LeftRow(
            PROCESS,
            each["name"] or None,
            each["fate"],
            owners_word=False,
            number=0,
            cpu_seconds=each["cpu_seconds"],
            byte_seconds=each["byte_seconds"],
            devices=each["devices"],
        )


def _mounts(record: Record) -> Iterator[LeftRow]:
    for each in (mount for mount in record.mounts() if mount["tie"]):
        fate = REMOVED if each["fate"] in ("unmounted", "detached") else LEFT
        yield LeftRow(MOUNT, None, fate, owners_word=False, number=1)


def _objects(record: Record) -> Iterator[LeftRow]:
    for kind, event_kind in ((FILE, "temporary"), (SHARED_MEMORY, "shared")):
        for each in (found for found in record.objects(event_kind) if found["tie"]):
            size = None if each["kind"] == "sem" else each["size"]  # that is a count
            fate = REMOVED if each["removed"] else LEFT
            yield LeftRow(kind, None, fate, owners_word=False, number=1, size_bytes=size)


def _summed(rows: list[LeftRow]) -> LeftRow:
    held = [row.devices for row in rows if row.devices is not None]
    return rows[0]._replace(
        number=sum(row.number for row in rows),
        size_bytes=_sum_of_known(row.size_bytes for row in rows),
        cpu_rate=_sum_of_known(row.cpu_rate for row in rows),
        cpu_seconds=_sum_of_known(row.cpu_seconds for row in rows),
        byte_seconds=_sum_of_known(row.byte_seconds for row in rows),
        devices=tuple(sorted({path for each in held for path in each})) if held else None,
    )


def _sum_of_known(values: Iterable[float | None]) -> Any:
    known = [value for value in values if value is not None]
    return round(sum(known), 3) if known else None


def _optional(event: Event, field: str, shape: object) -> Any:
    """An earlier release did not write it, and a damaged record may give it any shape."""
    return event[field] if fits(event.get(field), shape) else None
