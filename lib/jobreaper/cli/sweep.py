from __future__ import annotations

import argparse

from jobreaper import config, log
from jobreaper.cli import common
from jobreaper.errors import PolicyError
from jobreaper.policy import Policy
from jobreaper.upkeep import sweep

EXAMPLE = "jobreaper sweep --dry-run"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metrics", metavar="FILE", help="write a Prometheus textfile here")
    common.add_dry_run(parser)
    common.add_policy(parser)
    common.add_json(parser)


def run(options: argparse.Namespace) -> int:
    try:
        policy = config.load(options.policy)
    except PolicyError as error:
        if not options.dry_run:  # a timer shows nobody its output
            log.write(Policy().log, "error", "policy_broken", error=f"no sweep: {error}")
        raise
    policy = policy._replace(metrics_file=options.metrics or policy.metrics_file)
    deeds = sweep.run(policy, dry_run=options.dry_run)
    if options.json:
        common.print_json([deed._asdict() for deed in deeds])
    else:
        for deed in deeds:
            common.say(f"job {deed.job}: {deed.what}" if deed.job else deed.what)
    return int(any(deed.undone for deed in deeds))
