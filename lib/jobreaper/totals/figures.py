"""The figures of one group of jobs, such as a user's. What is not known is None."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import ENDED
from jobreaper.spool import rows, sums
from jobreaper.spool.sums import Grouping, Key, Sums

GB = 1 << 30
HOUR = 3600
_PLACES = 6  # databases add in any order, which shows in the last digits
_DETAILS = ("kind", "fate", "owners_word", "measured")


class Figures(NamedTuple):
    """docs/report.md says what each means."""

    jobs: int | None = None
    jobs_that_left: int | None = None
    processes: int | None = None
    reaped: int | None = None
    observed: int | None = None
    spared: int | None = None
    stuck: int | None = None
    cpu_hours: float | None = None
    gb_hours: float | None = None
    reaped_cpus: float | None = None
    reaped_gb: float | None = None
    devices: int | None = None
    mounts: int | None = None
    mounts_removed: int | None = None
    files: int | None = None
    files_removed: int | None = None
    files_gb: float | None = None
    shared_memory: int | None = None
    shared_memory_removed: int | None = None
    shared_memory_gb: float | None = None
    unmeasured: int | None = None
    owners_word: int | None = None
    not_all_seen: int | None = None


class _Left(NamedTuple):
    kind: str
    fate: str
    owners_word: bool
    measured: bool
    number: int | None
    size_bytes: int | None
    cpu_rate: float | None
    cpu_seconds: float | None
    byte_seconds: float | None


class _Groupings(NamedTuple):
    records: Grouping
    jobs_that_left: Grouping
    left: Grouping
    devices: Grouping


def groupings(by: tuple[str, ...]) -> _Groupings:
    """The sums that `of_groups` needs."""
    return _Groupings(
        Grouping(sums.RECORDS, () if "program" in by else by),
        Grouping(sums.JOBS_THAT_LEFT, by),
        Grouping(sums.LEFT, (*by, *_DETAILS)),
        Grouping(sums.LEFT, (*by, "node", "devices")),
    )


def of_groups(found: Sums, by: tuple[str, ...]) -> dict[Key, Figures]:
    wanted = groupings(by)
    # A job has no one program.
    records = {} if "program" in by else found[wanted.records]
    left = defaultdict(list)
    for key, amounts in found[wanted.left].items():
        left[key[: len(by)]].append(_Left(*key[len(by) :], *amounts))
    devices: dict[Key, set[tuple[str, str]]] = {}
    for *group, node, paths in found[wanted.devices]:
        if paths is not None:
            devices.setdefault(tuple(group), set()).update((node, path) for path in paths)

    groups = {}
    for key in records.keys() | left.keys():
        count, jobs, not_all_seen = records.get(key, (None, None, None))
        if not (key in left or jobs or "node" in by or not by):
            continue  # only jobs that still run, or that their first nodes count
        if key in left or count != not_all_seen:
            (jobs_that_left,) = found[wanted.jobs_that_left].get(key, (0,))
            figures = _of_left(left[key], len(devices[key]) if key in devices else None)
            figures = figures._replace(jobs_that_left=jobs_that_left)
        else:
            figures = Figures()  # no hook could look in time, so "nothing" would be a guess
        if "program" not in by:
            figures = figures._replace(jobs=jobs or 0, not_all_seen=not_all_seen or 0)
        groups[key] = figures
    return groups


def _of_left(left: Sequence[_Left], devices: int | None) -> Figures:
    processes, mounts, files, shared = (
        [each for each in left if each.kind == kind]
        for kind in (rows.PROCESS, rows.MOUNT, rows.FILE, rows.SHARED_MEMORY)
    )
    reaped = [each for each in processes if each.fate == ENDED]
    lived_on = [each for each in processes if each.fate != ENDED or each.measured]
    return Figures(
        processes=_number(processes),
        reaped=_number(reaped),
        observed=_number(processes, "observed"),
        spared=_number(processes, "spared"),
        stuck=_number(processes, "stuck"),
        cpu_hours=_amount(lived_on, "cpu_seconds", HOUR),
        gb_hours=_amount(lived_on, "byte_seconds", GB * HOUR),
        reaped_cpus=_amount(reaped, "cpu_rate", 1),
        reaped_gb=_amount(reaped, "size_bytes", GB),
        devices=devices if processes else 0,
        mounts=_number(mounts),
        mounts_removed=_number(mounts, rows.REMOVED),
        files=_number(files),
        files_removed=_number(files, rows.REMOVED),
        files_gb=_amount(files, "size_bytes", GB),
        shared_memory=_number(shared),
        shared_memory_removed=_number(shared, rows.REMOVED),
        shared_memory_gb=_amount(shared, "size_bytes", GB),
        unmeasured=_number([each for each in lived_on if not each.measured]),
        owners_word=_number([each for each in processes if each.owners_word]),
    )


def _number(left: Sequence[_Left], fate: str | None = None) -> int:
    return sum(each.number or 0 for each in left if fate in (None, each.fate))


def _amount(left: Sequence[_Left], field: str, unit: int) -> Any:
    """0 if there is nothing to measure, and None if none of it was measured."""
    return in_units(sums.added(getattr(each, field) for each in left) if left else 0, unit)


def in_units(amount: float | None, unit: int) -> float | None:
    return None if amount is None else round(amount / unit, _PLACES)
