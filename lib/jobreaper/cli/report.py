from __future__ import annotations

import argparse
import os
import time

from jobreaper import archive, config, units
from jobreaper.cli import common
from jobreaper.errors import Failure, UsageError
from jobreaper.spool import copied, reading
from jobreaper.spool.sums import Selection
from jobreaper.totals import page, plain, sources, summary, wording

EXAMPLE = "jobreaper report --since 30d --by account --html >waste.html"

_DEFAULT_SINCE = "7d"
_DEFAULT_TITLE = "What jobs left behind"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--since",
        type=common.moment,
        help=f"jobs that ended since then: 12h, 30d, 2026-01-01 (default: {_DEFAULT_SINCE}"
        " before --until)",
    )
    parser.add_argument("--until", type=common.moment, help="and before then (default: now)")
    parser.add_argument(
        "--by",
        type=lambda words: common.some_of(words, summary.BY),
        action="extend",
        help=f"group the rows by one or more of {', '.join(summary.BY)} (default: user)",
    )
    parser.add_argument(
        "--spool",
        metavar="DIR",
        action="append",
        help="read this spool, and not the archive; may be repeated",
    )
    common.add_policy(parser)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON")
    formats.add_argument("--csv", action="store_true", help="print the rows of --by as CSV")
    formats.add_argument("--html", action="store_true", help="print a web page with charts")
    parser.add_argument(
        "--title", default=_DEFAULT_TITLE, help="the web page's title, such as the cluster's name"
    )


def run(options: argparse.Namespace) -> int:
    report = _report(options)
    if options.json:
        common.print_json(report)
    elif options.html:
        print(page.as_html(report, options.title), end="")
    elif options.csv:
        print(plain.as_csv(report), end="")
        for gap in wording.gaps(report):  # CSV has no place for them
            common.complain(gap)
    else:
        common.print_lines(plain.lines(report))
    return 0


def _report(options: argparse.Namespace) -> summary.Row:
    policy, selection = config.load(options.policy), _selection(options)
    by = tuple(dict.fromkeys(options.by or ["user"]))
    if not options.spool and archive.is_there(policy):
        try:
            return sources.from_archive(policy, selection, by)
        except Failure as failure:
            if selection.uid is None:
                raise
            common.complain(f"{failure}; reading this node's spool")  # few users may read it
    spools = reading.spools(options.spool, policy)
    for spool in options.spool or ():
        copied.require_index(spool)
    return sources.from_spools(spools, policy, selection, by, common.complain)


def _selection(options: argparse.Namespace) -> Selection:
    until = time.time() if options.until is None else min(options.until, time.time())
    since = until - units.seconds(_DEFAULT_SINCE) if options.since is None else options.since
    if (since := max(since, 0.0)) >= until:
        raise UsageError("--since must be before --until, and before now")
    return Selection(since, until, uid=os.geteuid() or None)
