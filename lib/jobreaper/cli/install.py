from __future__ import annotations

import argparse

from jobreaper import config
from jobreaper.cli import common
from jobreaper.errors import Failure, UsageError
from jobreaper.install import TARGETS, rollout
from jobreaper.kernel import chroot
from jobreaper.report import nodes
from jobreaper.schedulers import base, commands
from jobreaper.schedulers.base import InstallRequest

EXAMPLE = "jobreaper install sge --queue test.q --observe -w 'node[01-32]'"


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument(
        "--observe", action="store_true", help="record what would be done, but send no signal"
    )
    methods = parser.add_mutually_exclusive_group()
    for method, meaning in (
        (base.DROP_IN, "slurm: put the hooks in prolog.d and epilog.d, and edit no config"),
        (base.KEEP_CONFIG, "slurm: wire the node, but leave slurm.conf to you"),
    ):
        methods.add_argument(
            f"--{method}", dest="method", action="store_const", const=method, help=meaning
        )
    parser.add_argument(
        "--print-config",
        action="store_true",
        help="slurm: only print the lines that slurm.conf needs, as for a template",
    )


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", choices=TARGETS, help="the scheduler; or ssh, for jobs' logins")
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
    parser.add_argument(
        "--image",
        action="store_true",
        help="this is a node's image, with no daemon running (the default in a chroot)",
    )
    common.add_dry_run(parser)
    common.add_json(parser)


def run(options: argparse.Namespace) -> int:
    wanted = InstallRequest(options.target, options.queues, options.dry_run, options.observe)
    if options.method or options.print_config:
        wanted = wanted._replace(method=options.method or "")
        scheduler = base.find(options.target)
        if not (own_config := scheduler and scheduler.own_config()):
            raise UsageError(f"{options.target} has no --{options.method or 'print-config'}")
        if options.print_config:
            return _print_config(options, wanted, own_config)
    return carry_out(options, wanted)


def _print_config(
    options: argparse.Namespace, wanted: InstallRequest, own_config: base.OwnConfig
) -> int:
    if common.nodes(options) or options.json:
        raise UsageError("--print-config prints lines for this host's config: give no -w or --json")
    wanted = _with_surroundings(wanted, options)
    for line in own_config.config_lines(wanted._replace(image=wanted.image or chroot.is_inside())):
        common.say(line)
    return 0


def carry_out(options: argparse.Namespace, wanted: InstallRequest) -> int:
    wanted = _with_surroundings(wanted, options)
    if names := common.nodes(options):
        return _on_nodes(wanted, names, as_json=options.json)
    if not options.json:
        rollout.here(wanted, common.say)
        return 0
    outcome = rollout.Outcome()
    try:
        rollout.here_quietly(wanted, outcome)
    except (Failure, OSError) as error:
        outcome.error = str(error)
        raise
    finally:
        _print_json(wanted, {common.this_node(): outcome})
    return 0


def _with_surroundings(wanted: InstallRequest, options: argparse.Namespace) -> InstallRequest:
    return wanted._replace(environment=commands.own_environment(), image=options.image)


def _on_nodes(wanted: InstallRequest, names: list[str], *, as_json: bool) -> int:
    if wanted.image:
        raise UsageError("--image is for the files here, and -w for nodes that are up: give one")
    outcomes = rollout.on_nodes(wanted, names, config.load_for_hook()[0].ssh_timeout)
    if as_json:
        _print_json(wanted, outcomes)
    else:
        _print_folded({node: each.lines(dry_run=wanted.dry_run) for node, each in outcomes.items()})
    failed = {node: each.error for node, each in outcomes.items() if each.error}
    common.complain_of(failed)
    return int(bool(failed))


def _print_folded(done: dict[str, list[str]]) -> None:
    alike = {
        node: tuple(nodes.nameless(line, node) for line in lines)
        for node, lines in done.items()
        if lines
    }
    for node_set, lines in nodes.agreeing(alike):
        for line in (f"{node_set}:", *(f"  {line}" for line in done.get(node_set, lines))):
            common.say(line)


def _print_json(wanted: InstallRequest, outcomes: dict[str, rollout.Outcome]) -> None:
    answers = {each.changed for each in outcomes.values()}
    common.print_json(
        {
            "changed": True in answers or (None if None in answers else False),
            "dry_run": wanted.dry_run,
            "target": wanted.target,
            "nodes": [
                {
                    "node": node,
                    "changed": each.changed,
                    "changes": each.changes,
                    "advice": each.advice,
                    "error": each.error,
                }
                for node, each in outcomes.items()
            ],
        }
    )
