from __future__ import annotations

import argparse
from itertools import islice
from typing import Any

from jobreaper.cli import common
from jobreaper.report import story, text
from jobreaper.spool import find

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
    summaries = (found.summary() for found in find.newest(common.spools(options), common.complain))
    jobs = list(islice((job for job in summaries if _is_wanted(job, options)), options.count))
    if options.json:
        common.print_json(jobs)
    elif jobs:
        head = ("JOB", "USER", "NAME", "QUEUE", "NODE", "STARTED", "STATE", "EXIT", "PROCESSES")
        common.print_lines(text.table([head, *map(_row, jobs)]))
    else:
        print("No records.")
    return 0


def _is_wanted(job: dict[str, Any], options: argparse.Namespace) -> bool:
    if options.user not in (None, job["user"], str(job["uid"])):
        return False
    return not options.leftovers or any(job["fates"].values())


def _row(job: dict[str, Any]) -> tuple[str, ...]:
    return (
        job["job"],
        job["user"],
        job["name"][:_LONGEST_NAME] or "-",
        job["queue"] or "-",
        job["node"],
        text.moment(job["started"]),
        job["how"] or job["state"],
        "-" if job["exit_status"] is None else str(job["exit_status"]),
        story.outcome(job["fates"]) or "-",
    )
