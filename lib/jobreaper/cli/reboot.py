from __future__ import annotations

import argparse
import time
from collections import defaultdict

from jobreaper import config
from jobreaper.cli import common
from jobreaper.config.policy import Policy
from jobreaper.errors import UsageError
from jobreaper.reboots import requests
from jobreaper.report import nodes, text

EXAMPLE = "jobreaper reboot request -w 'node[01-32]'"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=("request", "status", "cancel", "tick"),
        help="ask for reboots, show them, or cancel them; tick, run by cron, takes the next steps",
    )
    common.add_nodes(parser, "the nodes to request, cancel or show")
    parser.add_argument("--hold", action="store_true", help="with cancel: leave the nodes drained")
    common.add_dry_run(parser)
    common.add_policy(parser)
    common.add_json(parser)


def run(options: argparse.Namespace) -> int:
    policy, names = config.load(options.policy), common.nodes(options)
    if bool(names) != (options.action == "request") and options.action in ("request", "tick"):
        raise UsageError(
            "request needs -w NODES" if not names else "tick is for all nodes: drop -w"
        )
    if options.hold and options.action != "cancel":
        raise UsageError("--hold goes with cancel")
    if options.action == "status":
        return _status(policy, names, as_json=options.json)
    steps: list[tuple[str, str]] = []

    def note(node: str, step: str) -> None:
        steps.append((node, step))

    try:
        if options.action == "request":
            requests.request(names, policy, note, dry_run=options.dry_run)
        elif options.action == "cancel":
            requests.cancel(names, policy, note, hold=options.hold, dry_run=options.dry_run)
        else:
            requests.tick(policy, note, dry_run=options.dry_run)
    finally:
        _print_steps(steps, as_json=options.json)
    return int(options.action == "tick" and requests.status(policy)["failed"] > 0)


def _print_steps(steps: list[tuple[str, str]], *, as_json: bool) -> None:
    if as_json:
        common.print_json([{"node": node, "step": step} for node, step in steps])
        return
    alike = defaultdict(list)
    for node, step in steps:
        alike[step].append(node)
    for step, names in alike.items():
        common.say(f"{nodes.fold(names)}: {step}")


def _status(policy: Policy, names: list[str], *, as_json: bool) -> int:
    found = requests.status(policy)
    found["nodes"] = [each for each in found["nodes"] if not names or each["node"] in names]
    if as_json:
        common.print_json(found)
    elif not found["nodes"]:
        print("No reboot is under way.")
    else:
        rows = {
            each["node"]: (
                each["phase"],
                each["reason"],
                text.duration(max(0, time.time() - each["since"])),
                each["remark"],
            )
            for each in found["nodes"]
        }
        head = ("NODES", "PHASE", "REASON", "FOR", "REMARK")
        common.print_lines(text.table([head, *((n, *row) for n, row in nodes.agreeing(rows))]))
    if found["halted"] and not as_json:
        print(
            "\nHalted: no further node is started until the failed are resumed,"
            " cancelled or requested."
        )
    return int(found["failed"] > 0)
