"""All that a report says, as `--json` gives it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date

from jobreaper.light_typing import Any
from jobreaper.spool import causes, sums
from jobreaper.spool.record import RUNNING
from jobreaper.spool.sums import Grouping, Key, Selection, Sums
from jobreaper.totals import figures
from jobreaper.totals.figures import GB, HOUR, Figures

Row = dict[str, Any]

BY = ("user", "group", "account", "program", "node", "queue", "cause", "day")
TOP = 10
# Ends that neither the job nor a decision of its scheduler accounts for.
UNEXPLAINED = (
    causes.SIGNAL,
    causes.SUPERVISOR_LOST,
    causes.NODE_REBOOT,
    causes.NODE_FAILURE,
    causes.UNKNOWN,
)
LEAST_DEATHS = 5
TIMES_THE_OTHERS = 10
_MOST_EMPTY_DAYS = 31  # before the first record, as `--since 2000-01-01` only means "all"

_ENDS = Grouping(sums.RECORDS, ("node", "cause", "state", "scheduler"))
_SENDERS = Grouping(sums.RECORDS, ("sender", "sender_uid"))
_DEVICES = Grouping(sums.LEFT, ("node", "devices", "user", "program"))
_TOP_JOBS = Grouping(sums.LEFT, ("label", "name", "user"), most_cpu=TOP)


def groupings(by: tuple[str, ...]) -> set[Grouping]:
    tables = ((), by, ("day",), ("user",), ("program",))
    return {_ENDS, _SENDERS, _DEVICES, _TOP_JOBS}.union(*map(figures.groupings, tables))


def of(found: Sums, selection: Selection, by: tuple[str, ...]) -> Row:
    ends: Counter[str] = Counter()
    for (_, cause, *_), (_, jobs, _) in found[_ENDS].items():
        ends[cause] += jobs
    return {
        "since": selection.since,
        "until": selection.until,
        "uid": selection.uid,
        "by": list(by),
        "nodes": len(_nodes_with_an_end(found)),
        "total": figures.of_groups(found, ()).get((), Figures())._asdict(),
        "rows": _groups(found, by),
        "days": list(_days(found, selection)),
        "top_users": _top(_groups(found, ("user",))),
        "top_programs": _top(_groups(found, ("program",))),
        "top_jobs": _top_jobs(found),
        "devices": _devices(found),
        "causes": _most_jobs_first([{"cause": k, "jobs": n} for k, n in ends.items() if n]),
        "senders": _most_jobs_first(
            [
                {"sender": sender, "uid": uid, "jobs": jobs}
                for (sender, uid), (_, jobs, _) in found[_SENDERS].items()
                if sender is not None
            ]
        ),
        "suspect_nodes": _suspect_nodes(found),
    }


def recording_nodes(found: Sums) -> set[str]:
    return {node for node, *_ in found[_ENDS]}


def _nodes_with_an_end(found: Sums) -> set[str]:
    return {
        node
        for node, _, state, scheduler in found[_ENDS]
        if state != RUNNING and scheduler != sums.NO_JOB
    }


def _groups(found: Sums, by: tuple[str, ...]) -> list[Row]:
    """The most wasteful first, but days in their order."""

    def place(group: tuple[Key, Figures]) -> tuple[Any, ...]:
        key, each = group
        amounts = (each.cpu_hours, each.processes, each.jobs_that_left, each.jobs)
        day = key[0] if by[0] == "day" else 0
        return day, *(-(amount or 0) for amount in amounts), repr(key)

    return [_row(by, *group) for group in sorted(figures.of_groups(found, by).items(), key=place)]


def _row(by: tuple[str, ...], key: Key, group: Figures) -> Row:
    row = {**dict(zip(by, key)), **group._asdict()}
    return {**row, "day": date.fromordinal(row["day"]).isoformat()} if "day" in by else row


def _days(found: Sums, selection: Selection) -> Iterator[Row]:
    """A day with no record is there too, with nothing known."""
    days = figures.of_groups(found, ("day",))
    first = date.fromtimestamp(selection.since).toordinal()
    last = date.fromtimestamp(max(selection.since, selection.until - 0.001)).toordinal()
    (first_recorded,) = min(days, default=(last,))
    for day in range(
        first_recorded if first_recorded - first > _MOST_EMPTY_DAYS else first, last + 1
    ):
        yield _row(("day",), (day,), days.get((day,), Figures()))


def _top(groups: list[Row]) -> list[Row]:
    """Those with the most CPU hours, and those with the most processes."""
    most = [*most_of(groups, "cpu_hours"), *most_of(groups, "processes")]
    return [group for group in groups if group in most]


def most_of(groups: list[Row], field: str) -> list[Row]:
    return sorted((each for each in groups if each[field]), key=lambda each: -each[field])[:TOP]


def _top_jobs(found: Sums) -> list[Row]:
    jobs = [
        {
            **dict(zip(("job", "name", "user"), key)),
            "cpu_hours": figures.in_units(cpu_seconds, HOUR),
            "gb_hours": figures.in_units(byte_seconds, GB * HOUR),
        }
        for key, (*_, cpu_seconds, byte_seconds) in found[_TOP_JOBS].items()
    ]
    return sorted(jobs, key=lambda job: (-(job["cpu_hours"] or 0), repr(job)))


def _devices(found: Sums) -> list[Row]:
    held = defaultdict(set)
    for node, paths, user, program in found[_DEVICES]:
        for path in paths or ():
            held[user, program].add((node, path))
    holders = [
        {
            "user": user,
            "program": program,
            "devices": len(devices),
            "paths": sorted({path for _, path in devices}),
            "nodes": sorted({node for node, _ in devices}),
        }
        for (user, program), devices in held.items()
    ]
    return sorted(holders, key=lambda holder: (-holder["devices"], repr(holder)))


def _suspect_nodes(found: Sums) -> list[Row]:
    jobs: Counter[str] = Counter()
    deaths: Counter[str] = Counter()
    for (node, cause, *_), (_, ended, _) in found[_ENDS].items():
        jobs[node] += ended
        deaths[node] += ended if cause in UNEXPLAINED else 0
    all_jobs, all_deaths = sum(jobs.values()), sum(deaths.values())
    suspects = []
    for node, own in sorted(deaths.items(), key=lambda each: (-each[1], each[0])):
        other_jobs, other_deaths = all_jobs - jobs[node], all_deaths - own
        stands_out = own * other_jobs >= TIMES_THE_OTHERS * other_deaths * jobs[node]
        if own >= LEAST_DEATHS and other_jobs and stands_out:
            others = {"other_deaths": other_deaths, "other_jobs": other_jobs}
            suspects.append({"node": node, "deaths": own, "jobs": jobs[node], **others})
    return suspects


def _most_jobs_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-row["jobs"], repr(row)))
