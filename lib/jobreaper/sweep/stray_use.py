"""Add up the CPU time and the memory that strays use after their job's end.

Only what two readings show is counted, so each total is a lower bound. The totals wait in the
sweep's notes, and go to the record ever less often: a stray may live for months.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.kernel import proc, resources
from jobreaper.lifecycle import job_end, owner_report
from jobreaper.model import (
    ENDED,
    OBSERVED,
    SPARED,
    STUCK,
    Event,
    ProcessId,
    TrackedJob,
    eldest_first,
)
from jobreaper.ps import table
from jobreaper.spool import append, leaks, reading
from jobreaper.spool.record import NUMBER, fits
from jobreaper.state import job_files
from jobreaper.state.last_sweep import Sample, Use
from jobreaper.sweep import Sweep

# The record lags by at most this share of the time since the job's end, and by at most a day.
_LAG = 0.02
_LONGEST_LAG = 86400.0
_FULL_RECORD_BYTES = reading.MAX_RECORD_BYTES // 2  # past this it gets only the last totals
_MOST_PROGRAMS = 20  # the rest are summed under no name
_MOST_DEVICES = 16

_Stray = tuple[table.Entry, str]  # with its fate


def add_up(sweep: Sweep) -> None:
    if sweep.dry_run:
        return
    ended = {
        tracked.job.key: tracked
        for tracked in sweep.table.tracked_jobs
        if tracked.state == job_files.ENDED and tracked.job.boot_id == proc.boot_id()
    }
    strays: dict[str, list[_Stray]] = defaultdict(list)
    for entry in sweep.table.entries:
        is_stray = entry.verdict == table.ROGUE or (entry.exemption and entry.exemption.entry)
        if is_stray and entry.job and (tracked := ended.get(entry.job.key)):
            strays[_path(tracked)].append((entry, _fate(entry, tracked, sweep)))
    still_tracked = set(map(_path, ended.values()))
    uses = sweep.last.uses
    for path in strays.keys() - uses.keys():
        with suppress(OSError, Failure):  # with no record there is nothing to add to
            uses[path] = _from_record(path)
    devices = resources.devices(
        [entry.process for each in strays.values() for entry, _ in each], sweep.policy.devices
    )
    for path, use in list(uses.items()):
        had_strays = bool(use.samples)
        _measure(use, strays[path], devices)
        use.new_from = sweep.table.taken
        if _is_due(use):
            _write(path, use, sweep)
        if had_strays and not use.samples:
            owner_report.refresh_copies([path], sweep.policy)
        if path not in still_tracked and not use.has_news:
            del uses[path]


def _path(tracked: TrackedJob) -> str:
    """All parts of an attempt share one record, and so one set of totals."""
    return f"{tracked.spool}/{append.record_name(tracked.job)}"


def _fate(entry: table.Entry, tracked: TrackedJob, sweep: Sweep) -> str:
    identity = entry.process.id
    if identity in tracked.stuck:
        return STUCK
    spared = tracked.spared.processes.values() if tracked.spared else ()
    if entry.exemption or any(identity in each for each in spared):
        return SPARED
    return OBSERVED if job_end.observes(tracked, sweep.policy) else ENDED


def _from_record(path: str) -> Use:
    record = reading.read(path)
    ended = max((end["uptime"] for end in record.of_kind("end")), default=proc.uptime())
    if told := record.of_kind("use"):  # the notes were lost, and with them the last readings
        return Use(ended, told[-1]["uptime"], told[-1]["uptime"], programs=record.use_after_end())
    # A child that the record omits would bring its parent the time from before the job's end.
    is_whole = not any(each["omitted"] for each in record.of_kind("reaped"))
    samples = [
        Sample(
            each["pid"],
            each["start"],
            each["ppid"],
            each["uptime"],
            each["rss_bytes"],
            each["cpu_seconds"],
            each["children_cpu_seconds"]
            if is_whole and fits(each.get("children_cpu_seconds"), NUMBER)
            else None,
        )
        for each in leaks.listed(record)
        if each["fate"] != ENDED and not each.get("owners_word")
    ]
    return Use(ended, ended, ended, samples=samples)


def _measure(use: Use, strays: Sequence[_Stray], devices: Mapping[int, list[str]]) -> None:
    # Parents first: no child may be read both by itself and in the parent that has waited for it.
    living = [
        (entry.process, fate, used)
        for entry, fate in sorted(strays, key=lambda each: eldest_first(each[0].process))
        if (used := proc.cpu_used(entry.process.id))
    ]
    earlier = _with_ended_children(use.samples, {process.id for process, _, _ in living})
    now = proc.uptime()
    use.samples = []
    for process, fate, used in living:
        sample = Sample(*process.id, process.ppid, now, process.rss_bytes, *used)
        before = earlier.get(process.id)
        if not before and process.start >= use.new_from * proc.TICKS_PER_SECOND:
            before = sample._replace(cpu_seconds=0.0, children_cpu_seconds=0.0)
        if before:
            counted = before.children_cpu_seconds
            counted = used.of_children if counted is None else counted
            sample = sample._replace(children_cpu_seconds=max(counted, used.of_children))
            cpu = max(0.0, used.own - before.cpu_seconds) + max(0.0, used.of_children - counted)
            memory = min(before.rss_bytes, sample.rss_bytes) * (now - before.uptime)
            _add(_total_of(use, process.name, fate), cpu, memory, devices.get(process.pid, ()))
            use.has_news = True
        use.samples.append(sample)


def _with_ended_children(samples: list[Sample], living: set[ProcessId]) -> dict[ProcessId, Sample]:
    """The kernel adds an ended child's whole time to its parent's. Some of that is counted."""
    by_pid = {each.pid: each for each in samples}
    for pid in [each.pid for each in sorted(samples, key=eldest_first, reverse=True)]:
        child = by_pid[pid]
        parent = by_pid.get(child.ppid)
        if (child.pid, child.start) in living or not parent:
            continue
        ours, theirs = parent.children_cpu_seconds, child.children_cpu_seconds
        counted = None if ours is None or theirs is None else ours + theirs + child.cpu_seconds
        by_pid[parent.pid] = parent._replace(children_cpu_seconds=counted)
    return {ProcessId(each.pid, each.start): each for each in by_pid.values()}


def _total_of(use: Use, name: str, fate: str) -> Event:
    names = {each["name"] for each in use.programs}
    if name not in names and len(names) >= _MOST_PROGRAMS:
        name = ""
    for total in use.programs:
        if (total["name"], total["fate"]) == (name, fate):
            return total
    total = {"name": name, "fate": fate, "cpu_seconds": 0.0, "byte_seconds": 0.0, "devices": []}
    use.programs.append(total)
    return total


def _add(total: Event, cpu_seconds: float, byte_seconds: float, devices: Sequence[str]) -> None:
    total["cpu_seconds"] = round(total["cpu_seconds"] + cpu_seconds, 2)
    total["byte_seconds"] = round(total["byte_seconds"] + byte_seconds, 0)
    total["devices"] = sorted({*total["devices"], *devices})[:_MOST_DEVICES]


def _is_due(use: Use) -> bool:
    now = proc.uptime()
    lag = min(_LONGEST_LAG, _LAG * (now - use.job_ended))
    return use.has_news and (not use.samples or now - use.written >= lag)


def _write(path: str, use: Use, sweep: Sweep) -> None:
    """What a full spool refuses stays in the notes, for the next sweep."""
    try:
        if files.writable_by_others(os.path.dirname(path)):
            return
        if use.samples and os.path.getsize(path) > _FULL_RECORD_BYTES:
            return
        with open(os.open(path, append.APPEND_FLAGS), "rb") as record:
            append.write_events(record.fileno(), [append.stamped("use", programs=use.programs)])
    except FileNotFoundError:
        use.has_news = False  # the spool was wiped
    except OSError as error:
        sweep.tell(None, f"{path} lacks what its strays have used: {error}", undone=True)
    else:
        use.written, use.has_news = proc.uptime(), False
