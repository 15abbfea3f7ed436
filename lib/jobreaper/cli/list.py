from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from typing import Any

from jobreaper import config
from jobreaper.cli import common
from jobreaper.report import nodes, story, text
from jobreaper.spool import query

EXAMPLE = "jobreaper list --leftovers -n 50"

_DEFAULT_COUNT = 20
_LONGEST_NAME = 24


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
    parser.add_argument("--leftovers", action="store_true", help="only jobs with processes to reap")
    common.add_reading(parser)


def run(options: argparse.Namespace) -> int:
    policy = config.load(options.policy)
    request = {key: getattr(options, key) for key in ("spool", "count", "user", "leftovers")}
    if options.nodes:
        jobs, status = common.gather(options, request, policy)
        jobs.sort(key=lambda job: job["started"], reverse=True)
    else:
        jobs, status = [each.summary() for each in query.run(request, policy, common.complain)], 0
    groups = _agreeing(jobs)[: options.count]
    if options.json:
        common.print_json([job for group in groups for job in group])
    elif groups:
        head = ("JOB", "USER", "NAME", "QUEUE", "NODE", "STARTED", "STATE", "EXIT", "PROCESSES")
        rows = (_row(group[-1], nodes.fold(job["node"] for job in group)) for group in groups)
        common.print_lines(text.table([head, *rows]))
    else:
        print("No records.")
    return status


def _agreeing(jobs: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Records of different nodes that would give the same row, but for the node and the time."""
    groups = defaultdict(list)
    earlier: Counter[object] = Counter()
    for job in jobs:
        row = _row({**job, "started": 0}, "")
        groups[row, earlier[row, job["node"]]].append(job)
        earlier[row, job["node"]] += 1
    return list(groups.values())


def _row(job: dict[str, Any], node_set: str) -> tuple[str, ...]:
    unreached = f"{nodes.fold(job['unreached'])} NOT REACHED" if job["unreached"] else ""
    return (
        job["job"],
        job["user"],
        job["name"][:_LONGEST_NAME] or "-",
        job["queue"] or "-",
        node_set,
        text.moment(job["started"]),
        job["how"] or job["state"],
        "-" if job["exit_status"] is None else str(job["exit_status"]),
        ", ".join(filter(None, (story.outcome(job["fates"]), unreached))) or "-",
    )
