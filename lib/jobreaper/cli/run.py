from __future__ import annotations

import argparse

from jobreaper import config
from jobreaper.cli import common
from jobreaper.config.policy import OBSERVE
from jobreaper.errors import UsageError
from jobreaper.run import supervisor

EXAMPLE = "jobreaper run -- mpirun -n 4 ./solver"


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_policy(parser)
    parser.add_argument(
        "--observe",
        "--dry-run",
        action="store_true",
        help="run the command and record what it leaves, but send no signal",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise UsageError(f"name a command, as in: {EXAMPLE}")
    policy = config.load(options.policy)
    outcome = supervisor.run(command, policy._replace(mode=OBSERVE) if options.observe else policy)
    if outcome.fault:
        common.complain(f"the record was not written: {outcome.fault}")
    return outcome.exit_status
