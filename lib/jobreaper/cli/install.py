from __future__ import annotations

import argparse

from jobreaper import config, schedulers
from jobreaper.cli import common
from jobreaper.report import nodes
from jobreaper.schedulers import commands, rollout
from jobreaper.schedulers.wiring import Wish

EXAMPLE = "jobreaper install sge --queue test.q --observe -w 'node[01-32]'"


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument(
        "--observe", action="store_true", help="record what would be done, but send no signal"
    )


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", choices=schedulers.TARGETS)
    parser.add_argument(
        "--queue",
        dest="queues",
        metavar="Q",
        action="extend",
        type=common.words,
        default=[],
        help="only this queue (may be repeated; default: all)",
    )
    common.add_nodes(parser, "these nodes, over ssh, in place of this one")
    common.add_dry_run(parser)


def run(options: argparse.Namespace) -> int:
    return carry_out(
        options, Wish(options.target, options.queues, options.dry_run, options.observe)
    )


def carry_out(options: argparse.Namespace, wish: Wish) -> int:
    wish = wish._replace(environment=commands.own_environment())
    if not (names := common.nodes(options)):
        rollout.here(wish, common.say)
        return 0
    done, failed = rollout.on_nodes(wish, names, config.load_for_hook()[0].ssh_timeout)
    alike = {
        node: tuple(nodes.nameless(line, node) for line in lines) for node, lines in done.items()
    }
    for node_set, lines in nodes.agreeing(alike):
        for line in (f"{node_set}:", *(f"  {line}" for line in done.get(node_set, lines))):
            common.say(line)
    common.complain_of(failed)
    return int(bool(failed))
