from __future__ import annotations

import argparse
import importlib
import os
from collections.abc import Callable
from types import ModuleType

from jobreaper import config
from jobreaper.cli import common
from jobreaper.errors import Failure
from jobreaper.report import text
from jobreaper.schedulers.wiring import Plan
from jobreaper.spool import live

EXAMPLE = "jobreaper install sge --queue test.q --observe"

_TARGETS = ("sge", "torque")
_PATIENCE = 120.0


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument(
        "--observe", action="store_true", help="record what would be done, but send no signal"
    )


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", choices=_TARGETS)
    parser.add_argument(
        "--queue",
        dest="queues",
        metavar="Q",
        action="extend",
        type=lambda names: names.split(","),
        default=[],
        help="only this queue (may be repeated; default: all on this node)",
    )
    common.add_dry_run(parser)


def run(options: argparse.Namespace) -> int:
    config.load()  # with a broken policy the hooks would only observe
    return carry_out(
        options, lambda wiring: wiring.install(options.queues, observe=options.observe)
    )


def carry_out(options: argparse.Namespace, plan_with: Callable[[ModuleType], Plan]) -> int:
    wiring = importlib.import_module(f"jobreaper.schedulers.{options.target}.wiring")
    if options.dry_run:
        apply(plan_with(wiring), dry_run=True)
        return 0
    if os.geteuid() != 0:
        raise Failure("this needs root; --dry-run does not")
    with live.claim(["wiring"], _PATIENCE) as claimed:
        if not claimed:
            raise Failure("another install or uninstall is at work on this node")
        apply(plan_with(wiring), dry_run=False)
    return 0


def apply(plan: Plan, *, dry_run: bool) -> None:
    for change in plan.changes:
        print(("would " if dry_run else "") + text.escaped(change.description), flush=True)
        if not dry_run:
            change.make()
    if not plan.changes:
        print("Nothing to change.")
    common.print_lines(map(text.escaped, plan.advice))
