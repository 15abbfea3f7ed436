from __future__ import annotations

import argparse
import os

from jobreaper import config
from jobreaper.cli import common
from jobreaper.config.policy import Policy
from jobreaper.errors import PolicyError
from jobreaper.report import log
from jobreaper.sweep import steps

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
            if not options.policy:  # or the hooks' own may be sound
                steps.show_broken_policy(options.metrics or "")
        raise
    if options.metrics:
        policy = policy._replace(metrics_file=os.path.abspath(options.metrics))
    actions = steps.run(policy, dry_run=options.dry_run)
    if options.json:
        common.print_json([action._asdict() for action in actions])
    else:
        for action in actions:
            common.say(f"job {action.job}: {action.what}" if action.job else action.what)
    return int(any(action.undone for action in actions))
