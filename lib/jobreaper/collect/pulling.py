"""Ask the nodes for page after page, and store each. Import it only inside `archive.opened`."""

from __future__ import annotations

import gc
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress

from jobreaper.archive import finding, storing
from jobreaper.archive.database import Database
from jobreaper.archive.schema import host_of
from jobreaper.cluster import Message
from jobreaper.collect import asking, pages
from jobreaper.collect.outcome import Outcome
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import network
from jobreaper.spool import record

_LONGEST_PULL = 3600.0


def cursors(db: Database) -> dict[str, str]:
    return {node: each.own_cursor for node, each in finding.nodes(db).items()}


def load(db: Database, spool: str) -> Outcome:
    outcome = Outcome()
    outcome.add(storing.load(db, spool))
    return outcome


class Pull:
    """Beside a node's cursor the archive keeps the name that the node calls itself."""

    def __init__(
        self, db: Database, policy: Policy, nodes: Sequence[str], *, from_start: bool
    ) -> None:
        self._db = db
        self._asker = asking.Asker(policy)
        self._outcomes = {node: Outcome() for node in nodes}
        known = {} if from_start else finding.nodes(db)
        self._hosts = {node: each.host for node, each in known.items()}
        self._cursors = {node: each.own_cursor for node, each in known.items()}
        self._owners = {host_of(host): node for node, host in self._hosts.items()}
        self._owners.update({host_of(node): node for node in (*known, *nodes)})

    def run(self) -> dict[str, Outcome]:
        gc.freeze()  # so that the collection after each page is quick
        deadline = time.monotonic() + _LONGEST_PULL
        requests = {node: {"cursor": self._cursors.get(node, "")} for node in self._outcomes}
        # Nodes that are down cost their time only once, and hold up no pages.
        backlog = deque(self._ask(requests).items())
        while backlog and time.monotonic() < deadline:
            turn = [backlog.popleft() for _ in range(min(len(backlog), asking.WITH_BACKLOG))]
            backlog += self._ask(dict(turn)).items()
        gc.unfreeze()
        return self._outcomes

    def _ask(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        """Gives the next request for each node that has more."""
        later, idle, problems = {}, {}, {}
        for node, reply in self._asker.each_reply(requests):
            outcome, request = self._outcomes[node], requests[node]
            try:
                page = pages.checked(reply)
                own = self._own_records(node, page)
                if page.left and page.cursor == request["cursor"] and "needs" in request:
                    raise Failure("it has more records, but sends none")
            except Failure as failure:
                outcome.problem = problems[node] = str(failure)
                continue
            cursor = f"{page.host} {page.cursor}"
            if page.wiped:
                storing.note_wipe(self._db, node)
            if not own and not page.left:
                idle[node] = cursor
            else:
                try:
                    stored = storing.store(self._db, own, node=node, cursor=cursor, left=page.left)
                except storing.LaterFormat as failure:
                    outcome.problem = problems[node] = str(failure)
                    continue
                outcome.add(stored)
                gc.collect()  # the libraries hold on to the page in cycles
            outcome.refuse(page.refused)
            outcome.wiped |= page.wiped
            outcome.left = page.left
            if page.left:
                later[node] = {"cursor": page.cursor, "needs": page.needs, "goes_on": True}
        if idle:
            storing.note_heard(self._db, idle)
        if problems:
            storing.note_unreached(self._db, problems)
        return later

    def _own_records(self, node: str, page: pages.Page) -> list[storing.Copy]:
        """Those that bear the node's name, or a host name of its own that no other node has."""
        names = [node]
        if not network.is_among(page.host, names):
            owner = self._owners.setdefault(host_of(page.host), node)
            if owner != node and page.host != self._hosts.get(node):
                raise Failure(
                    f"it calls itself {page.host}, which is collected as {owner};"
                    " if that is its former name, collect it once with --all"
                )
            names.append(page.host)
        own = []
        for path, content, state in page.records:
            named = _node_of(content)
            if named is None or _is_own(named, names, self._outcomes):
                own.append(storing.Copy(path, content, state))
            else:
                page.refused.append(f"{path}: a record of another node, {named[:100]}")
        return own


def _is_own(named: str, names: Sequence[str], asked: Mapping[str, Outcome]) -> bool:
    """`n1` may stand for `n1.b`, unless there is a node of just that name."""
    return network.is_among(named, names) and (named == names[0] or named not in asked)


def _node_of(content: bytes) -> str | None:
    """None for what is no record, which the archive refuses."""
    for part in (content.partition(b"\n")[0], content):
        with suppress(Failure):
            return str(record.parse(part, "").job["node"])
    return None
