"""One `collect`, from opening the archive to expiring its old records."""

from __future__ import annotations

from collections.abc import Sequence

from jobreaper import archive
from jobreaper.collect import asking, changes, pages
from jobreaper.collect.outcome import Outcome
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.light_typing import NamedTuple
from jobreaper.spool import copied


class Collected(NamedTuple):
    nodes: dict[str, Outcome]
    spools: dict[str, Outcome]
    removed: int = 0  # from the archive, for their age


def run(
    policy: Policy, nodes: Sequence[str], spools: Sequence[str], *, from_start: bool, dry_run: bool
) -> Collected:
    for spool in spools:
        copied.require_spool(spool)
    if dry_run:
        counted = {spool: Outcome(left=len(list(changes.names_in(spool)))) for spool in spools}
        return Collected(_count_on_nodes(policy, nodes, from_start=from_start), counted)
    with archive.opened(policy, to_write=True) as db:
        from jobreaper.archive import storing
        from jobreaper.collect import pulling

        loaded = {spool: pulling.load(db, spool) for spool in spools}
        pulled = pulling.Pull(db, policy, nodes, from_start=from_start).run() if nodes else {}
        return Collected(pulled, loaded, storing.expire(db))


def _count_on_nodes(
    policy: Policy, nodes: Sequence[str], *, from_start: bool
) -> dict[str, Outcome]:
    cursors = {}
    if archive.is_there(policy) and not from_start:
        with archive.opened(policy) as db:
            from jobreaper.collect import pulling

            cursors = pulling.cursors(db)
    requests = {node: {"cursor": cursors.get(node, ""), "dry_run": True} for node in nodes}
    outcomes = {node: Outcome() for node in nodes}
    for node, reply in asking.Asker(policy).each_reply(requests):
        try:
            page = pages.checked(reply)
            outcomes[node] = Outcome(left=page.left, wiped=page.wiped)
        except Failure as failure:
            outcomes[node].problem = str(failure)
    return outcomes
