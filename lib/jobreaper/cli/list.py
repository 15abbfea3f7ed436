from __future__ import annotations

import argparse
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain, islice, takewhile
from operator import or_

from jobreaper import config
from jobreaper.cli import common, searching
from jobreaper.config.policy import Policy
from jobreaper.light_typing import Any
from jobreaper.report import job_report, nodes, text
from jobreaper.spool import causes, observed, reading
from jobreaper.spool.record import RUNNING
from jobreaper.why import sources

EXAMPLE = "jobreaper list --cause signal --since 7d --count node,sender"

_DEFAULT_COUNT = 20
_LONGEST_NAME = 24
_OF_SOME = " on any node that answered"
_IN_MEMORY = 2000  # records, and rows of the table
_GROUPINGS = ("cause", "user", "node", "queue", "sender")

_Counts = Counter[tuple[Any, ...]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n",
        dest="count",
        type=common.count,
        default=_DEFAULT_COUNT,
        help=f"how many (default {_DEFAULT_COUNT})",
    )
    parser.add_argument(
        "--all", dest="count", action="store_const", const=None, help="every record"
    )
    parser.add_argument("-u", "--user", help="only this user's jobs")
    parser.add_argument(
        "--leftovers", action="store_true", help="only jobs that left processes behind"
    )
    parser.add_argument(
        "--cause",
        dest="causes",
        metavar="CAUSE",
        nargs="?",
        type=_causes,
        const=list(causes.ALL),
        help=f"only jobs that ended so, with a count of each: {', '.join(causes.ALL)}",
    )
    parser.add_argument(
        "--since", type=common.moment, help="only jobs alive since then: 12h, 7d, 2026-01-31"
    )
    parser.add_argument("--node", metavar="NODES", help="only the records of these nodes")
    totals = parser.add_mutually_exclusive_group()
    totals.add_argument(
        "--would-end",
        action="store_true",
        help="what enforcing would have ended in all that match, by program and user",
    )
    totals.add_argument(
        "--count",
        dest="count_by",
        metavar="BY",
        nargs="?",
        type=_groupings,
        const=["cause"],
        help=f"count all that match, by one or more of {', '.join(_GROUPINGS)} (default: cause)",
    )
    searching.add_local(parser)
    common.add_reading(parser)


def run(options: argparse.Namespace) -> int:
    policy = config.load(options.policy)
    request = {
        key: getattr(options, key) for key in ("spool", "user", "leftovers", "causes", "since")
    }
    request["on"] = common.expand([options.node]) if options.node else []
    listing = sources.Listing(policy, common.complain, only_here=options.local)
    if options.would_end:
        return _print_would_end(options, request, listing, policy)
    # Counts are of all that match, however few are shown.
    request["count"] = None if options.count_by or options.causes else options.count
    jobs: Iterable[dict[str, Any]]
    if options.nodes:
        jobs, status = common.gather(options, request, policy)
    else:  # one at a time, as a spool may hold a million
        jobs, status = map(reading.summary, listing.each(request)), 0
    if options.count_by:
        counts = (
            _of_any_node(jobs, options.count_by)
            if options.leftovers
            else _of_first_nodes(jobs, options.count_by)
        )
        _print_counts(counts, options.count_by, as_json=options.json)
        return status
    by_cause: Counter[str] = Counter()
    jobs = _counting(jobs, by_cause)
    shown = jobs if options.nodes else islice(jobs, options.count)
    groups = islice(_agreeing(shown), options.count)
    if options.json:
        common.print_json_list(chain.from_iterable(groups))
    elif _print_table(groups):
        if options.causes:
            deque(jobs, maxlen=0)  # counts those that were not shown
            told = ", ".join(f"{number} {cause}" for cause, number in by_cause.most_common())
            print(f"\n{sum(by_cause.values())} in all: {told}")
        common.print_lines(searching.origin(options, listing.sources, policy))
    else:
        print(f"No records{_OF_SOME * status}.")
    return status


def _counting(jobs: Iterable[dict[str, Any]], by_cause: Counter[str]) -> Iterator[dict[str, Any]]:
    for job in jobs:
        by_cause[job["cause"]] += 1
        yield job


def _print_table(groups: Iterable[list[dict[str, Any]]]) -> bool:
    """Whether there were any. A long table is aligned part by part."""
    head = ("JOB", "USER", "NAME", "QUEUE", "NODE", "STARTED", "END", "EXIT", "PROCESSES")
    rows = (_row(group[-1], nodes.fold(job["node"] for job in group)) for group in groups)
    has_begun = False
    for some in common.batches(rows, _IN_MEMORY):
        common.print_lines(text.table([head, *some])[has_begun:])
        has_begun = True
    return has_begun


def _print_would_end(
    options: argparse.Namespace, request: dict[str, Any], listing: sources.Listing, policy: Policy
) -> int:
    from jobreaper.ps import would_end
    from jobreaper.reaping import patterns

    request = {**request, "leftovers": True, "would_end": True}
    too_old: set[str] = set()
    jobs: Iterable[dict[str, Any]]
    if options.nodes:
        gathered, status = common.gather(options, request, policy)
        jobs = _with_observed(gathered, too_old)
    else:
        jobs, status = map(observed.summary, listing.each(request)), 0
    found = would_end.rows(jobs, policy)
    for doubt in patterns.matcher.doubts():
        common.complain(doubt)
    common.complain_of(dict.fromkeys(too_old, "left out, as its release has no --would-end"))
    if options.json:
        common.print_json(found)
    elif found:
        head = ("JOBS", "PROCESSES", "PROGRAM", "USER", "QUEUE", "SPARED BY", "LAST JOB", "COMMAND")
        common.print_lines(text.table([head, *map(_kind_row, found)], right={0, 1}), fit=True)
        common.print_lines(searching.origin(options, listing.sources, policy))
    else:
        print(f"No observed job has left a process{_OF_SOME * bool(status or too_old)}.")
    return status or int(bool(too_old))


def _with_observed(jobs: Iterable[dict[str, Any]], too_old: set[str]) -> Iterator[dict[str, Any]]:
    for job in jobs:
        if "observed" in job:
            yield job
        else:
            too_old.add(job["node"])


def _kind_row(kind: dict[str, Any]) -> tuple[str, ...]:
    return (
        *(str(kind[key]) for key in ("jobs", "processes", "program", "user")),
        ",".join(kind["queues"]) or "-",
        kind["spare"] or "-",
        kind["last_job"],
        kind["command"],
    )


def _of_first_nodes(jobs: Iterable[dict[str, Any]], keys: list[str]) -> _Counts:
    """Only there has a job a cause, so each counts once."""
    return Counter(tuple(job[key] for key in keys) for job in jobs if job["cause"])


def _of_any_node(jobs: Iterable[dict[str, Any]], keys: list[str]) -> _Counts:
    """A job may leak on any of its nodes, and counts once in each row that it belongs to."""
    from jobreaper.spool.summaries import Summaries  # few listings need SQLite

    over = Summaries()
    over.add(job for job in jobs if job["cause"] or job["state"] != RUNNING)
    counts: _Counts = Counter()
    for records in over.by_job():
        first = max(records, key=lambda job: bool(job["cause"]))
        by_node: dict[str, _Counts] = defaultdict(Counter)
        for job in records:
            told = (
                job if job["cause"] else {**job, "cause": first["cause"], "sender": first["sender"]}
            )
            by_node[job["node"]][tuple(told[key] for key in keys)] += 1
        # Two records on one node are two attempts.
        counts.update(reduce(or_, by_node.values()))
    return counts


def _print_counts(counted: _Counts, keys: list[str], *, as_json: bool) -> None:
    counts = counted.most_common()
    if as_json:
        common.print_json([{**dict(zip(keys, values)), "jobs": count} for values, count in counts])
    else:
        rows = [(str(count), *(value or "-" for value in values)) for values, count in counts]
        common.print_lines(text.table([("JOBS", *map(str.upper, keys)), *rows], right={0}))


def _causes(words: str) -> list[str]:
    return common.some_of(words.replace("_", "-"), causes.ALL)


def _groupings(words: str) -> list[str]:
    return common.some_of(words, _GROUPINGS)


def _agreeing(jobs: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Records of different nodes that would give the same row, but for the node and the time.

    A job starts on all its nodes at about one time, so only the latest records are kept in mind.
    """
    by_row: dict[object, list[dict[str, Any]]] = {}  # each group has its records by node
    waiting: deque[object] = deque()  # the row of each group
    held = 0
    for job in jobs:
        alike = by_row.setdefault(row := _row({**job, "started": 0}, ""), [])
        # A node fills the groups of a row in order, so those that lack it come last.
        lacking = list(takewhile(lambda group: job["node"] not in group, reversed(alike)))  # noqa: B023
        if not lacking:
            alike.append({})
            waiting.append(row)
        (lacking or alike)[-1][job["node"]] = job
        held += 1
        while held > _IN_MEMORY and len(waiting) > 1:
            group = _take_first(by_row, waiting.popleft())
            held -= len(group)
            yield group
    yield from (_take_first(by_row, row) for row in waiting)


def _take_first(by_row: dict[object, list[dict[str, Any]]], row: object) -> list[dict[str, Any]]:
    group = by_row[row].pop(0)
    if not by_row[row]:
        del by_row[row]
    return list(group.values())


def _row(job: dict[str, Any], node_set: str) -> tuple[str, ...]:
    unreached = f"{nodes.fold(job['unreached'])} NOT REACHED" if job["unreached"] else ""
    return (
        job["job"],
        job["user"],
        job["name"][:_LONGEST_NAME] or "-",
        job["queue"] or "-",
        node_set,
        text.moment(job["started"]),
        job["cause"] or job["state"],
        "-" if job["exit_status"] is None else str(job["exit_status"]),
        ", ".join(filter(None, (job_report.outcome(job["fates"]), unreached))) or "-",
    )
