from __future__ import annotations

import argparse

from jobreaper import config
from jobreaper.cli import common
from jobreaper.upkeep import sweep

EXAMPLE = "jobreaper sweep --dry-run"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metrics", metavar="FILE", help="write a Prometheus textfile here")
    common.add_dry_run(parser)
    common.add_policy(parser)
    common.add_json(parser)


def run(options: argparse.Namespace) -> int:
    policy = config.load(options.policy)
    policy = policy._replace(metrics_file=options.metrics or policy.metrics_file)
    deeds = sweep.run(policy, dry_run=options.dry_run)
    if options.json:
        common.print_json([deed._asdict() for deed in deeds])
    else:
        for deed in deeds:
            common.say(f"job {deed.job}: {deed.what}" if deed.job else deed.what)
    return int(any(deed.undone for deed in deeds))
