from __future__ import annotations

import argparse
import os
from dataclasses import asdict

from jobreaper import archive, config
from jobreaper.cli import common
from jobreaper.collect import asking, steps
from jobreaper.collect.outcome import Outcome
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.report import log, text
from jobreaper.report.nodes import fold

EXAMPLE = "jobreaper collect -w 'node[01-32]' --install-timer"

_MOST_LOGGED = 20


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_nodes(parser, "these nodes, in place of all the scheduler's")
    parser.add_argument(
        "--all", action="store_true", help="ask for every record again, not only what is new"
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--spool",
        dest="spools",
        metavar="DIR",
        action="append",
        default=[],
        help="load this copy of a spool; may be repeated",
    )
    instead.add_argument(
        "--install-timer", action="store_true", help="set a timer to collect every 5 minutes"
    )
    instead.add_argument("--remove-timer", action="store_true", help="remove that timer")
    instead.add_argument(
        "--forget",
        metavar="NODES",
        action="append",
        help="no longer expect these retired or mistyped nodes; their records stay",
    )
    common.add_dry_run(parser)
    common.add_policy(parser)
    common.add_json(parser)


def run(options: argparse.Namespace) -> int:
    if options.install_timer or options.remove_timer:
        return _set_timer(options)
    if options.forget:
        return _forget(options)
    policy = Policy()
    try:
        policy = config.load(options.policy)
        nodes = common.nodes(options) if options.spools else _nodes(options)
        done = steps.run(
            policy, nodes, options.spools, from_start=options.all, dry_run=options.dry_run
        )
    except Failure as failure:
        _log(options, policy, [str(failure)])
        raise
    outcomes = {**done.nodes, **done.spools}
    unheard = {node: each.problem for node, each in outcomes.items() if each.problem is not None}
    warnings = [
        f"{source}: {warning}"
        for source, each in outcomes.items()
        for warning in _warnings(each, dry_run=options.dry_run)
    ]
    if options.json:
        common.print_json(
            {
                "archive": archive.name_of(policy),
                "nodes": [{"node": node, **asdict(each)} for node, each in done.nodes.items()],
                "spools": [{"spool": spool, **asdict(each)} for spool, each in done.spools.items()],
                "removed": done.removed,
            }
        )
    else:
        common.say(_summary(done, dry_run=options.dry_run))
    for warning in warnings:
        common.complain(warning)
    common.complain_of(unheard)
    _log(options, policy, [*warnings, *(f"{node}: {why}" for node, why in unheard.items())])
    return int(bool(warnings or unheard))


def _nodes(options: argparse.Namespace) -> list[str]:
    return common.nodes(options) or asking.schedulers_nodes()


def _log(options: argparse.Namespace, policy: Policy, undone: list[str]) -> None:
    """A timer shows nobody its output."""
    if undone and not options.dry_run and os.geteuid() == 0:
        log.write(policy.log, "warning", "collect_left_undone", undone=undone[:_MOST_LOGGED])


def _warnings(outcome: Outcome, *, dry_run: bool) -> list[str]:
    warnings = list(outcome.reasons)
    if more := outcome.refused - len(outcome.reasons):
        warnings.append(f"{more} more refused")
    if outcome.wiped:
        warnings.append("its spool was wiped; what it gained after the last collect is lost")
    if outcome.left and not dry_run:
        warnings.append(f"{text.counted(outcome.left, 'record')} left for the next collect")
    return warnings


def _summary(done: steps.Collected, *, dry_run: bool) -> str:
    outcomes = [*done.nodes.values(), *done.spools.values()]
    heard = sum(each.problem is None for each in done.nodes.values())
    sources = [f"{heard} of {text.counted(len(done.nodes), 'node')}"] * bool(done.nodes)
    sources += [text.counted(len(done.spools), "spool")] * bool(done.spools)
    origin = " and ".join(sources)
    if dry_run:
        return f"Would read {text.counted(sum(e.left for e in outcomes), 'record')} from {origin}."
    new, grown = sum(each.new for each in outcomes), sum(each.grown for each in outcomes)
    line = f"{text.counted(new, 'new record')} and {grown} updated, from {origin}."
    if expired := sum(each.expired for each in outcomes):
        line += f" Left out {expired} older than archive_expire_after."
    if done.removed:
        line += f" Removed {done.removed} older than archive_expire_after."
    return line


def _forget(options: argparse.Namespace) -> int:
    if options.nodes or options.all:
        raise UsageError("--forget names its own nodes, and goes with neither -w nor --all")
    names, policy = common.expand(options.forget), config.load(options.policy)
    with archive.opened(policy) as db:  # to write would create an archive
        from jobreaper.archive import finding, storing

        known = finding.nodes(db)
    forgotten = [name for name in names if name in known]
    unknown = [name for name in names if name not in known]
    if forgotten and not options.dry_run:
        with archive.opened(policy, to_write=True) as db:
            storing.forget(db, forgotten)
    if options.json:
        common.print_json({"forgotten": forgotten, "unknown": unknown})
    elif forgotten:
        verb = "Would forget" if options.dry_run else "Forgot"
        common.say(f"{verb} {fold(forgotten)}. All records stay.")
    common.complain_of(dict.fromkeys(unknown, "the archive knows no such node"))
    return int(bool(unknown))


def _set_timer(options: argparse.Namespace) -> int:
    from jobreaper.install import collect_timer, rollout

    if options.all:
        raise UsageError("--all is for one collect, not for the timer")
    if os.geteuid() != 0 and not options.dry_run:
        raise Failure("this needs root; --dry-run does not")
    if options.remove_timer:
        plan = collect_timer.remove()
    else:
        plan = collect_timer.install(options.nodes or [], options.policy)
        # What would make every run fail is said now.
        policy = config.load(options.policy)
        _nodes(options)
        if not options.dry_run:
            with archive.opened(policy, to_write=True):
                pass
    rollout.carry_out(
        plan, (lambda _: None) if options.json else common.say, dry_run=options.dry_run
    )
    if options.json:
        common.print_json({"changes": [change.description for change in plan.changes]})
    return 0
