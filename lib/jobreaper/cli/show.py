from __future__ import annotations

import argparse

from jobreaper.cli import common
from jobreaper.errors import Failure
from jobreaper.report import story, text
from jobreaper.spool import find

EXAMPLE = "jobreaper show 123.4"

_USUAL_RECORDS = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="as its scheduler's users name it")
    parser.add_argument(
        "--all",
        action="store_true",
        help="every attempt, task and process, and the forwarding plan",
    )
    common.add_reading(parser)


def run(options: argparse.Namespace) -> int:
    spools = common.spools(options)
    records = find.of_job(spools, options.job, common.complain)
    if not records:
        raise Failure(f"no record of job {options.job} in {' or '.join(spools)}")
    if options.json:
        common.print_json(
            [
                {**record.summary(), "leftovers": record.leftovers(), "events": record.events}
                for record in records
            ]
        )
        return 0
    shown = records if options.all else records[-_USUAL_RECORDS:]
    if hidden := len(records) - len(shown):
        print(f"{text.counted(hidden, 'earlier record')} not shown: name a task, or use --all.\n")
    for record in shown:
        lines = story.tell(record, everything=options.all)
        common.print_lines(lines if record is shown[0] else ["", *lines], fit=not options.all)
    return 0
