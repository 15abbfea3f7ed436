"""A report's sentences and tables, for the terminal and the page alike. Nothing is escaped yet."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from jobreaper.light_typing import NamedTuple
from jobreaper.report import nodes
from jobreaper.spool import causes
from jobreaper.totals import summary
from jobreaper.totals.summary import Row

NOT_KNOWN = "-"
_LONGEST_NAME = 32
_LONGEST_TEXT = 200
COLUMNS = {
    "jobs": "Jobs",
    "jobs_that_left": "Left any",
    "reaped": "Reaped",
    "observed": "Observed",
    "spared": "Spared",
    "stuck": "Stuck",
    "cpu_hours": "CPU hours",
    "gb_hours": "GB hours",
    "devices": "Devices",
    "mounts": "Mounts",
    "files": "Files",
    "shared_memory": "Shm",
}
_KEY_TO_COLUMNS = (
    '"Left any" counts jobs, and the next four count processes. A dash means not known.'
)
_CAUSES = {
    causes.EXIT: "It exited by itself",
    causes.DELETED: "Someone deleted it",
    causes.TIME_LIMIT: "It reached its time limit",
    causes.MEMORY_LIMIT: "It reached its memory limit",
    causes.OOM: "The kernel ran out of memory for it",
    causes.SIGNAL: "It crashed, or was sent a signal",
    causes.PREEMPTED: "It had to make room",
    causes.REQUEUED: "It was put back in the queue",
    causes.HELD: "It was stopped and held",
    causes.HOOK_FAILED: "A prolog or the like failed",
    causes.NODE_FAILURE: "The scheduler lost one of its nodes",
    causes.SUPERVISOR_LOST: "Its supervisor died",
    causes.NODE_REBOOT: "Its node rebooted",
    causes.UNKNOWN: "Nothing recorded tells",
}


class Table(NamedTuple):
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: Sequence[int]  # the columns that hold them
    note: str = ""
    total: Sequence[str] = ()


def number(value: float | None) -> str:
    """What is small but there never reads as 0."""
    if value is None:
        return NOT_KNOWN
    if isinstance(value, int) or value == 0 or value >= 99.95:
        return f"{value:,.0f}"
    return "<0.01" if value < 0.01 else f"{value:.{2 if value < 1 else 1}f}"


def name(value: object, longest: int = _LONGEST_NAME) -> str:
    words = "(not known)" if value is None else str(value)
    return words if len(words) <= longest else f"{words[: longest - 3]}..."


def period(report: Row) -> str:
    return f"{_minute(report['since'])} to {_minute(report['until'], ' %Z')}"


def headline(report: Row) -> str:
    total = report["total"]
    if not any(total[field] for field in ("jobs", "processes", "mounts", "files", "shared_memory")):
        return "No job's end was recorded in this period."
    jobs = f"{_counted(total['jobs'], 'job')} ended on {_counted(report['nodes'], 'node')}"
    if total["processes"] is None:
        return f"{jobs}; what was left behind is not known."
    kinds = {
        "processes": ("process", "processes"),
        "mounts": ("mount",),
        "files": ("file",),
        "shared_memory": ("shared memory object",),
    }
    things = [_counted(total[field], *words) for field, words in kinds.items() if total[field]]
    if not things:
        return f"{jobs}, and none was seen to leave anything behind."
    if not total["jobs_that_left"]:
        return f"{jobs}, and none was seen to leave anything; rules ended {_listed(things)}."
    sentence = f"{jobs}; {number(total['jobs_that_left'])} left something behind"
    units = {"cpu_hours": "CPU hours", "gb_hours": "GB hours"}
    if cost := [f"{number(total[field])} {unit}" for field, unit in units.items() if total[field]]:
        return f"{sentence}, which went on to use {_listed(cost)}."
    return f"{sentence}: {_listed(things)}."


def details(report: Row) -> Iterator[str]:
    total = report["total"]
    if total["processes"]:
        fates = {
            "reaped": "reaped",
            "observed": "only observed",
            "spared": "spared by the policy",
            "stuck": "stuck after KILL",
        }
        told = [f"{number(total[field])} {words}" for field, words in fates.items() if total[field]]
        yield f"Processes left behind: {_listed(told)}."
    held = [f"{number(total['reaped_cpus'])} busy CPUs"] * bool(total["reaped_cpus"])
    held += [f"{number(total['reaped_gb'])} GB of memory"] * bool(total["reaped_gb"])
    if held:
        yield f"Reaping freed {_listed(held)}, summed over the period."
    kinds = {"mounts": "Mounts", "files": "Temporary files", "shared_memory": "Shared memory"}
    for field, title in kinds.items():
        if total[field]:
            size = f" ({number(gb)} GB)" if (gb := total.get(f"{field}_gb")) else ""
            removed = number(total[f"{field}_removed"])
            yield f"{title}: {number(total[field])} left behind{size}, {removed} removed."
    if suspects := [each["node"] for each in report["suspect_nodes"]]:
        yield f"Unexplained deaths cluster on {_nodes(suspects)}."


def gaps(report: Row) -> Iterator[str]:
    """What the figures leave out."""
    total = report["total"]
    if report["uid"] is not None:
        yield f"Only the jobs of uid {report['uid']} are counted."
    if report["source"] == "spool":
        yield "Read from a spool, not the archive: nothing is known of other nodes."
    elif report["not_heard_from"] is None:
        yield "`jobreaper collect` has asked no node, so it is not known which are missing."
    if silent := report["not_heard_from"]:
        yield f"Not heard from, so some jobs may be missing: {_nodes([n['node'] for n in silent])}."
    if wiped := sorted({each["node"] for each in report["wiped"] or ()}):
        yield f"A spool was wiped, so some jobs may be missing: {_nodes(wiped)}."
    if idle := report["nodes_without_records"]:
        yield f"Heard from, but with no record, so idle or not wired: {_nodes(idle)}."
    if report["kept_since"]:
        yield f"Records from before {_minute(report['kept_since'])} have expired."
    if count := total["unmeasured"]:
        yield f"Use was not measured for {_counted(count, 'process', 'processes')} that lived on."
    if count := total["not_all_seen"]:
        yield f"In {_counted(count, 'record')}, leftovers may have gone before a hook could look."
    if count := total["owners_word"]:
        processes = _counted(count, "process", "processes")
        yield f"For {processes} there is only the word of a hook that ran as the job's owner."


def groups(report: Row) -> Table:
    by = report["by"]
    fields = [field for field in COLUMNS if field != "jobs" or "program" not in by]
    return Table(
        f"By {_listed(by)}",
        [*map(str.capitalize, by), *map(COLUMNS.__getitem__, fields)],
        [
            [*(key_of(group, key) for key in by), *(number(group[field]) for field in fields)]
            for group in report["rows"]
        ],
        numbers=range(len(by), len(by) + len(fields)),
        note=_KEY_TO_COLUMNS,
        total=["Total", *[""] * (len(by) - 1), *(number(report["total"][f]) for f in fields)],
    )


def other_tables(report: Row) -> list[Table]:
    """Those that have rows."""
    makers = (_top_jobs, _devices, _causes, _suspect_nodes, _senders, _not_heard_from)
    return [table for table in (make(report) for make in makers) if table.rows]


def shortened(table: Table, most: int, where: str) -> Table:
    if (more := len(table.rows) - most) <= 0:
        return table
    note = f"{_counted(more, 'more row')} in {where}. {table.note}".strip()
    return table._replace(rows=table.rows[:most], note=note)


def key_of(group: Row, key: str) -> str:
    # Mounts and files have no program, and nor have processes that a record had no room for.
    return "(no name)" if key == "program" and group[key] is None else name(group[key])


def _top_jobs(report: Row) -> Table:
    rows = [
        [*(name(job[key]) for key in ("job", "name", "user")), *map(number, hours)]
        for job in report["top_jobs"]
        for hours in [(job["cpu_hours"], job["gb_hours"])]
    ]
    head = ("Job", "Name", "User", "CPU hours", "GB hours")
    return Table("Jobs whose leftovers used the most", head, rows, numbers=(3, 4))


def _devices(report: Row) -> Table:
    rows = [
        [
            name(each["user"]),
            key_of(each, "program"),
            number(each["devices"]),
            name(" ".join(each["paths"]), 2 * _LONGEST_NAME),
            name(nodes.fold(each["nodes"]), 2 * _LONGEST_NAME),
        ]
        for each in report["devices"]
    ]
    head = ("User", "Program", "Devices", "Paths", "Nodes")
    return Table("Devices that leftovers held", head, rows, numbers=(2,))


def _causes(report: Row) -> Table:
    rows = [
        [
            name(each["cause"]),
            _CAUSES.get(each["cause"], ""),
            number(each["jobs"]),
            _share(each["jobs"], report["total"]["jobs"]),
        ]
        for each in report["causes"]
    ]
    return Table("How jobs ended", ("Cause", "Meaning", "Jobs", "Share"), rows, numbers=(2, 3))


def _senders(report: Row) -> Table:
    rows = [
        [name(each["sender"]), NOT_KNOWN if uid is None else str(uid), number(each["jobs"])]
        for each in report["senders"]
        for uid in [each["uid"]]
    ]
    return Table("Signals from outside that ended jobs", ("Sender", "Uid", "Jobs"), rows, (2,))


def _suspect_nodes(report: Row) -> Table:
    rows = [
        [
            name(each["node"]),
            number(each["deaths"]),
            number(each["jobs"]),
            _share(each["deaths"], each["jobs"]),
            _share(each["other_deaths"], each["other_jobs"]),
        ]
        for each in report["suspect_nodes"]
    ]
    return Table(
        "Nodes on which unexplained deaths cluster",
        ("Node", "Deaths", "Jobs", "Share", "Other nodes"),
        rows,
        numbers=(1, 2, 3, 4),
        note=f"At least {summary.LEAST_DEATHS} deaths, at {summary.TIMES_THE_OTHERS} times the"
        f" other nodes' share or more. Unexplained: {', '.join(summary.UNEXPLAINED)}.",
    )


def _not_heard_from(report: Row) -> Table:
    alike = defaultdict(list)
    for each in report["not_heard_from"] or ():
        heard = _minute(each["heard"]) if each["heard"] else "never"
        problem = nodes.nameless(each["problem"] or "not asked since", each["node"])
        alike[heard, name(problem, _LONGEST_TEXT)].append(each["node"])
    rows = [[_nodes(names), *told] for told, names in alike.items()]
    return Table(
        "Nodes not heard from",
        ("Nodes", "Last heard", "Why"),
        rows,
        numbers=(),
        note="For a retired or mistyped node: jobreaper collect --forget NODES. Its records stay.",
    )


def _nodes(names: list[str]) -> str:
    folded = name(nodes.fold(names), _LONGEST_TEXT)
    return folded if len(names) == 1 else f"{folded} ({_counted(len(names), 'node')})"


def _share(part: int, whole: int) -> str:
    return "<0.1%" if 0 < 1000 * part < whole else f"{part / whole:.1%}"


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{number(count)} {one if count == 1 else many or one + 's'}"


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _minute(epoch: float, zone: str = "") -> str:
    return time.strftime(f"%Y-%m-%d %H:%M{zone}", time.localtime(epoch))
