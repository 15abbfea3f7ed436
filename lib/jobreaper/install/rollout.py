"""`install` and `uninstall`, on this node or many.

A target's `Installer` runs on the node. Its `CentralWiring`, if it has one, needs rights on the
scheduler. That part runs where the command was given, so that nodes need no such rights.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from jobreaper import config, install
from jobreaper.cluster import calls
from jobreaper.errors import Failure
from jobreaper.install import timer
from jobreaper.kernel import chroot, proc
from jobreaper.light_typing import Any
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Central, Change, InstallRequest, Plan
from jobreaper.state import install_notes, job_files, wiring_times
from jobreaper.wiring import plans

_PATIENCE = 120.0
_NOTHING = "Nothing to change."
_REQUEST = "wish"  # the field for an InstallRequest, as every release names it

Say = Callable[[str], None]


@dataclass
class Outcome:
    """Of one node. It is filled in step by step, so that it holds what came before a failure."""

    changes: list[str] = field(default_factory=list)  # begun, or in a dry run planned
    advice: list[str] = field(default_factory=list)
    error: str | None = None
    is_whole: bool = True  # a node that fails does not tell how far it came

    @property
    def changed(self) -> bool | None:
        return bool(self.changes) or (False if self.is_whole else None)

    def lines(self, *, dry_run: bool) -> list[str]:
        done = [_would(dry_run) + change for change in self.changes]
        return done if self.error else [*(done or [_NOTHING]), *self.advice]


def here(wanted: InstallRequest, say: Say) -> None:
    with _planned_here(wanted) as plan:
        carry_out(plan, say, dry_run=wanted.dry_run)


def here_quietly(wanted: InstallRequest, outcome: Outcome) -> None:
    with _planned_here(wanted) as plan:
        _make(plan.changes, outcome.changes.append, wanted.dry_run)
        outcome.advice += plan.advice


@contextmanager
def _planned_here(wanted: InstallRequest) -> Iterator[Plan]:
    wanted = wanted._replace(image=wanted.image or chroot.is_inside())
    with _sole_installer(wanted):
        central = _central(wanted, survey({_REQUEST: wanted.to_json()}))
        plan = _node_plan(wanted, central.order)
        changes = [*central.before, *plan.changes, *central.after]
        yield Plan(changes, [*plan.advice, *central.advice])


def on_nodes(wanted: InstallRequest, names: Sequence[str], connect: float) -> dict[str, Outcome]:
    outcomes = {name: Outcome() for name in names}
    surveys, unreached = calls.ask_all(
        names, {"verb": "survey", _REQUEST: wanted.to_json()}, survey, connect
    )
    for name, reason in unreached.items():
        outcomes[name].error = reason
    centrals: dict[str, Central] = {}
    for name, state in surveys.items():
        with _failing(outcomes[name]) as outcome:
            central = _central(wanted, state)
            _make(central.before, outcome.changes.append, wanted.dry_run)
            centrals[name] = central
    requests = {
        name: {"verb": "wire", _REQUEST: wanted.to_json(), "order": central.order}
        for name, central in centrals.items()
    }
    replies, unwired = calls.ask(requests, wire_node, connect, _PATIENCE + calls.WORK)
    for name, reason in unwired.items():
        outcomes[name].error, outcomes[name].is_whole = reason, False
    for name, reply in replies.items():
        with _failing(outcomes[name]) as outcome:
            outcome.changes += (line.removeprefix(_would(wanted.dry_run)) for line in reply["done"])
            _make(centrals[name].after, outcome.changes.append, wanted.dry_run)
            outcome.advice = [*reply["advice"], *centrals[name].advice]
    return outcomes


def survey(request: dict[str, Any]) -> dict[str, Any]:
    """On the node, before anything is changed."""
    wanted = InstallRequest.from_json(request[_REQUEST])
    wiring = install.central_wiring(wanted.target)
    if not wanted.remove:
        config.load()  # with a broken policy the hooks would only observe
    return {"node": proc.node_name(), **(wiring.survey() if wiring else {})}


def wire_node(request: dict[str, Any]) -> dict[str, Any]:
    wanted = InstallRequest.from_json(request[_REQUEST])
    done: list[str] = []
    with _sole_installer(wanted):
        plan = _node_plan(wanted, request["order"])
        _make(plan.changes, done.append, wanted.dry_run)
    return {"done": [_would(wanted.dry_run) + each for each in done], "advice": list(plan.advice)}


def carry_out(plan: Plan, say: Say, *, dry_run: bool) -> None:
    _make(plan.changes, lambda change: say(_would(dry_run) + change), dry_run)
    for line in (*([] if plan.changes else [_NOTHING]), *plan.advice):
        say(line)


def _central(wanted: InstallRequest, state: dict[str, Any]) -> Central:
    wiring = install.central_wiring(wanted.target)
    return wiring.centrally(wanted, state) if wiring else Central()


def _node_plan(wanted: InstallRequest, order: Any) -> Plan:
    plan: Plan = install.installer(wanted.target).on_node(wanted, order)
    if not wanted.remove:
        plan = plan._replace(changes=[*plan.changes, *_unwire_replaced(wanted)])
        sweeping = timer.install(wanted.target, wanted.environment or {}, image=wanted.image)
    else:
        sweeping = (
            Plan([]) if plan.stays_wired else timer.uninstall(wanted.target, image=wanted.image)
        )
    return plan._replace(changes=[*plan.changes, *sweeping.changes])


def _unwire_replaced(wanted: InstallRequest) -> list[Change]:
    """Two sets of hooks would each take the other's job for a stranger."""
    scheduler = base.find(wanted.target)
    if not scheduler or not scheduler.replaces or not install_notes.has(scheduler.replaces):
        return []
    former = wanted._replace(target=scheduler.replaces, queues=(), remove=True)
    changes = install.installer(former.target).on_node(former, None).changes
    return changes + plans.remove_twice(install_notes.mark_name(former.target))


def _would(dry_run: bool) -> str:
    return "would " if dry_run else ""


def _make(changes: Sequence[Change], say: Say, dry_run: bool) -> None:
    for change in changes:
        say(change.description)
        if not dry_run:
            change.make()


@contextmanager
def _sole_installer(wanted: InstallRequest) -> Iterator[None]:
    if os.geteuid() != 0 and not wanted.dry_run:
        raise Failure("this needs root; --dry-run does not")
    if wanted.dry_run or wanted.image:  # an image's /run may be that of the host that builds it
        yield
        return
    with job_files.claim(["wiring"], _PATIENCE) as claimed:
        if not claimed:
            raise Failure("another install or uninstall is at work on this node")
        with wiring_times.kept(wanted.target, lambda: install.wiring(wanted.target)):
            yield


@contextmanager
def _failing(outcome: Outcome) -> Iterator[Outcome]:
    try:
        yield outcome
    except (Failure, OSError) as error:
        outcome.error = str(error)
