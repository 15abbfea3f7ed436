"""`install` and `uninstall`, on this node or many.

Each target's `wiring` has a part that runs on the node. Where it has a part that needs rights on
the scheduler too, that runs where the command was given, so that nodes need no such rights.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from jobreaper import config, schedulers
from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.light_typing import Any
from jobreaper.schedulers import timer
from jobreaper.schedulers.wiring import Central, Change, Plan, Wish
from jobreaper.spool import live

_PATIENCE = 120.0

Say = Callable[[str], None]


def here(wish: Wish, say: Say) -> None:
    with _alone(wish):
        central = _central(wish, survey({"wish": wish._asdict()}))
        plan = _node_plan(wish, central.order)
        changes = [*central.before, *plan.changes, *central.after]
        carry_out(Plan(changes, [*plan.advice, *central.advice]), say, dry_run=wish.dry_run)


def on_nodes(
    wish: Wish, names: Sequence[str], connect: float
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """What was done for each node, and the nodes that failed, with the reason."""
    from jobreaper.cluster import nodes

    done: dict[str, list[str]] = {name: [] for name in names}
    surveys, failed = nodes.ask_all(names, {"verb": "survey", "wish": wish._asdict()}, connect)
    centrals: dict[str, Central] = {}
    for name, state in surveys.items():
        with _failing(name, failed):
            central = _central(wish, state)
            _make(central.before, done[name].append, wish.dry_run)
            centrals[name] = central
    requests = {
        name: {"verb": "wire", "wish": wish._asdict(), "order": central.order}
        for name, central in centrals.items()
    }
    replies, unwired = nodes.ask(requests, connect, _PATIENCE + nodes.WORK)
    for name, reply in replies.items():
        with _failing(name, failed):
            done[name] += reply["done"]
            _make(centrals[name].after, done[name].append, wish.dry_run)
            done[name] = [
                *(done[name] or ["Nothing to change."]),
                *reply["advice"],
                *centrals[name].advice,
            ]
    return {name: lines for name, lines in done.items() if lines}, {**failed, **unwired}


def survey(request: dict[str, Any]) -> dict[str, Any]:
    """On the node, before anything is changed."""
    wish = Wish(**request["wish"])
    wiring = schedulers.module(wish.target, "wiring")
    if not wish.remove:
        config.load()  # with a broken policy the hooks would only observe
    return {"node": proc.node_name(), **(wiring.survey() if hasattr(wiring, "survey") else {})}


def wire_node(request: dict[str, Any]) -> dict[str, Any]:
    wish = Wish(**request["wish"])
    done: list[str] = []
    with _alone(wish):
        plan = _node_plan(wish, request["order"])
        _make(plan.changes, done.append, wish.dry_run)
    return {"done": done, "advice": list(plan.advice)}


def carry_out(plan: Plan, say: Say, *, dry_run: bool) -> None:
    _make(plan.changes, say, dry_run)
    for line in (*([] if plan.changes else ["Nothing to change."]), *plan.advice):
        say(line)


def _central(wish: Wish, state: dict[str, Any]) -> Central:
    wiring = schedulers.module(wish.target, "wiring")
    return wiring.centrally(wish, state) if hasattr(wiring, "centrally") else Central()


def _node_plan(wish: Wish, order: Any) -> Plan:
    plan: Plan = schedulers.module(wish.target, "wiring").on_node(wish, order)
    if not wish.remove:
        sweeping = timer.install(wish.target, wish.environment or {})
    else:
        sweeping = Plan([]) if plan.stays_wired else timer.uninstall(wish.target)
    return plan._replace(changes=[*plan.changes, *sweeping.changes])


def _make(changes: Sequence[Change], say: Say, dry_run: bool) -> None:
    for change in changes:
        say(("would " if dry_run else "") + change.description)
        if not dry_run:
            change.make()


@contextmanager
def _alone(wish: Wish) -> Iterator[None]:
    if os.geteuid() != 0 and not wish.dry_run:
        raise Failure("this needs root; --dry-run does not")
    with live.claim([] if wish.dry_run else ["wiring"], _PATIENCE) as claimed:
        if not claimed and not wish.dry_run:
            raise Failure("another install or uninstall is at work on this node")
        yield


@contextmanager
def _failing(name: str, failed: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except (Failure, OSError) as error:
        failed[name] = str(error)
