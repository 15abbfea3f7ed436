from __future__ import annotations

import argparse
from collections import defaultdict

from jobreaper import config
from jobreaper.cli import common
from jobreaper.errors import Failure
from jobreaper.lifecycle import unseen_end
from jobreaper.report import job_report, nodes, text
from jobreaper.spool import answers, reading
from jobreaper.spool.record import Record

EXAMPLE = "jobreaper show 123.4 -w 'node[01-04]'"

_USUAL_RECORDS = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="as its scheduler's users name it")
    parser.add_argument(
        "--all",
        action="store_true",
        help="every attempt, node and process, and the forwarding plan",
    )
    common.add_reading(parser)


def run(options: argparse.Namespace) -> int:
    reading.split_label(options.job)
    policy = config.load(options.policy)
    labels = list(dict.fromkeys(common.jobs(options.job).values()))
    request = {"job": labels[0], "other_jobs": labels[1:], "spool": options.spool}
    if options.nodes:
        found, status = common.gather(options, request, policy)
        where = nodes.fold(common.nodes(options))
        records = sorted(map(Record.from_json, found), key=lambda each: not each.is_of_first_node)
    else:
        read = reading.each(request, policy, common.complain, unseen_end.added_to_each)
        records, status = list(read), 0
        where = " or ".join(reading.spools(options.spool, policy))
    if not records:
        raise Failure(f"no record of job {options.job} in {where}")
    records = answers.Questioner().with_answers(records)
    if options.json:
        common.print_json(
            [
                {**reading.summary(each), "leftovers": each.leftovers(), "events": each.events}
                for each in records
            ]
        )
    else:
        _print(records, everything=options.all)
    return status


def _print(records: list[Record], *, everything: bool) -> None:
    by_node = defaultdict(list)
    for record in records:
        by_node[record.job["node"]].append(record)
    latest = [
        r for each in by_node.values() for r in (each if everything else each[-_USUAL_RECORDS:])
    ]
    if hidden := len(records) - len(latest):
        print(f"{text.counted(hidden, 'earlier record')} not shown: name a task, or use --all.\n")
    alike: dict[object, list[Record]] = defaultdict(list)
    for record in latest:
        attempt = by_node[record.job["node"]].index(record)
        alike[id(record) if everything else (attempt, job_report.gist(record))].append(record)
    for position, (record, *others) in enumerate(alike.values()):
        lines = job_report.tell(
            record, everything=everything, also_on=[r.job["node"] for r in others]
        )
        common.print_lines([*[""] * bool(position), *lines], fit=not everything)
