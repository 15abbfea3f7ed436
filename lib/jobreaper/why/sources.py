"""Where `why`, `show` and `list` look for records, on any host.

This host's spool comes first. Beyond it a user has the copies in her home, and root has the
archive and the job's nodes. Both may ask the scheduler.
"""

from __future__ import annotations

import heapq
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import network, proc
from jobreaper.lifecycle import unseen_end
from jobreaper.light_typing import TYPE_CHECKING, Any
from jobreaper.model import Job
from jobreaper.schedulers import base
from jobreaper.spool import append, causes, diagnosis, home_copies, reading
from jobreaper.spool.record import Record
from jobreaper.why import attempts

if TYPE_CHECKING:
    from jobreaper.why.accounting import Accounted

# The values of `source` in JSON. Of two versions of one record, the earlier source's counts.
SPOOL = "spool"
NODE = "node"
ARCHIVE = "archive"
HOME = "home"
SCHEDULER = "scheduler"
_BEST_FIRST = (SPOOL, NODE, ARCHIVE, HOME)

_LOCAL_RECORDS_LOOKED_AT = 20
_FRESH_FOR = 86400.0  # seconds; so young a record is not kept waiting by a slow scheduler


def describe(source: str, policy: Policy) -> str:
    if source == ARCHIVE:
        from jobreaper import archive

        return f"the archive {archive.name_of(policy)}"
    return {
        SPOOL: "this host's spool",
        NODE: "the job's nodes",
        HOME: "your copies in ~/.jobreaper",
        SCHEDULER: "the scheduler, as no record of this run was found",
    }[source]


def identity(record: Record) -> tuple[str, ...]:
    return tuple(record.job[field] for field in ("scheduler", "id", "task", "attempt", "node"))


class Search:
    """For the records of one job. `labels` are what the records call it, or its tasks."""

    def __init__(
        self, labels: Sequence[str], spool: Any, policy: Policy, complain: reading.Complain
    ) -> None:
        self.spool = spool
        self.asked: list[str] = []
        self.unreached: dict[str, str] = {}
        self.accounted: Accounted | None = None  # only for a run of which no record tells
        self.doubt = ""  # why the scheduler gave no answer
        self._labels = labels
        self._request = {"job": labels[0], "other_jobs": labels[1:], "spool": spool}
        self._policy = policy
        self._complain = complain
        self._found: dict[tuple[str, ...], tuple[Record, str]] = {}

    @property
    def records(self) -> list[Record]:
        """Oldest first."""
        return sorted((record for record, _ in self._found.values()), key=reading.started)

    def source_of(self, record: Record) -> str:
        return self._found[identity(record)][1]

    def in_spool(self) -> None:
        found = reading.each(self._request, self._policy, self._complain, unseen_end.added_to_each)
        self._add(found, SPOOL)

    def in_home(self) -> None:
        self._add(home_copies.of_jobs(self._labels, self._complain), HOME)

    def on_nodes(self, nodes: Iterable[str]) -> None:
        from jobreaper.cluster import records

        if new := list(nodes):
            self.asked += new
            asker = records.Asker(self._policy, self._complain, unseen_end.added_to_each)
            self._add(asker.of_job(new, self._request), NODE)
            self.unreached.update(asker.unreached)

    def anywhere(self, label: str, *, needs_cause: bool) -> None:
        """With `needs_cause`, a record of one of the job's other nodes is no answer."""
        self.in_spool()
        self.in_home()
        own = self._answer_in_spool(needs_cause)
        if own and not self._has_later_run(label, own):
            return
        is_root = os.geteuid() == 0
        if is_root:
            self._in_archive()
        accounted = self._ask_scheduler(label)
        if is_root and (self._is_news(accounted) or not self._is_complete()):
            named, refused = self._listed_nodes(accounted) if accounted else ([], {})
            self.on_nodes(self._not_asked([*named, *self._recorded_nodes()]))
            self.on_nodes(self._not_asked(self._recorded_nodes()))  # its first node may know more
            self.unreached.update({host: refused[host] for host in self._not_asked(refused)})
        self.accounted = accounted if self._is_news(accounted) else None

    def _listed_nodes(self, accounted: Accounted) -> tuple[list[str], dict[str, str]]:
        from jobreaper.cluster import listed_nodes

        return listed_nodes.among(accounted.nodes, accounted.scheduler)

    def _answer_in_spool(self, needs_cause: bool) -> Record | None:
        if not (records := self.records):
            return None
        own = [attempts.latest(records)] if needs_cause else attempts.of_latest_job(records)
        own = [each for each in own if self.source_of(each) == SPOOL]
        return next((r for r in reversed(own) if r.is_of_first_node or not needs_cause), None)

    def _has_later_run(self, label: str, record: Record) -> bool:
        if not record.is_over() or record.job["scheduler"] not in base.REGISTERED:
            return False
        is_fresh = not attempts.is_before(record, time.time() - _FRESH_FOR)
        accounted = self._ask_scheduler(label, briefly=is_fresh)
        return bool(accounted and attempts.is_earlier_run(record, accounted.uid, accounted.started))

    def _add(self, records: Iterable[Record], source: str) -> None:
        for record in records:
            known = self._found.get(identity(record))
            if not known or _BEST_FIRST.index(source) < _BEST_FIRST.index(known[1]):
                self._found[identity(record)] = record, source

    def _not_asked(self, nodes: Iterable[str]) -> list[str]:
        """Each once, whether or not its name has the domain."""
        by_short_name: dict[str, list[str]] = defaultdict(list)
        names = []
        for node in chain(self.asked, nodes):
            if not network.is_among(node, alike := by_short_name[node.lower().partition(".")[0]]):
                alike.append(node)
                names.append(node)
        return [node for node in names if node not in self.asked]

    def _in_archive(self) -> None:
        from jobreaper import archive

        try:
            for label in self._labels if archive.is_there(self._policy) else ():
                self._add(archive.of_job(self._policy, label), ARCHIVE)
        except Failure as failure:
            self._complain(str(failure))

    def _ask_scheduler(self, label: str, *, briefly: bool = False) -> Accounted | None:
        """Also if there are records: a later job with the same id may have left none here."""
        from jobreaper.why import accounting

        try:
            accounted = accounting.look_up(label, briefly=briefly)
        except UsageError:
            if not self._found:
                raise
            return None
        except Failure as failure:
            self.doubt = str(failure)
            return None
        return accounted if accounted and os.geteuid() in (0, accounted.uid) else None

    def _is_news(self, accounted: Accounted | None) -> bool:
        """Whether the scheduler tells of a run, or of an end, that no first node's record has."""
        firsts = [each for each in self.records if each.is_of_first_node]
        if not accounted or not firsts:
            return bool(accounted)
        record = firsts[-1]
        if record.is_over() and accounted.state == base.WAITING:  # another job, or a rerun
            has_exited = diagnosis.diagnose(record).cause == causes.EXIT
            return has_exited or accounted.uid != record.job["uid"]
        if record.is_over():
            return attempts.is_earlier_run(record, accounted.uid, accounted.started)
        return self.source_of(record) == ARCHIVE and not accounted.running

    def _latest_attempt(self) -> list[Record]:
        if not (records := self.records):
            return []
        record = attempts.latest(records)
        return [record, *attempts.on_other_nodes(record, records)]

    def _is_complete(self) -> bool:
        """What the archive holds as running may have ended on its node since."""
        found = self._latest_attempt()
        is_over = all(each.is_over() for each in attempts.of_latest_job(self.records))
        return bool(found) and found[0].is_of_first_node and is_over

    def _recorded_nodes(self) -> list[str]:
        running = [each for each in attempts.of_latest_job(self.records) if not each.is_over()]
        return [
            node
            for each in (*self._latest_attempt(), *running)
            for node in (*each.summary()["nodes"], each.job["node"])
        ]


class Listing:
    """The newest records of this host's spool, with those of the archive or the caller's home."""

    def __init__(self, policy: Policy, complain: reading.Complain, *, only_here: bool) -> None:
        self.sources = [SPOOL]  # and another, once a record has come from it
        self._only_here = only_here
        self._policy = policy
        self._complain = complain

    def each(self, request: Mapping[str, Any]) -> Iterator[Record]:
        """As `reading.each` with no job."""
        if self._only_here or request.get("spool"):
            return iter(
                reading.each(request, self._policy, self._complain, unseen_end.added_to_each)
            )
        spools, since = reading.spools(None, self._policy), request.get("since") or 0.0
        own = reading.newest(spools, self._complain, since)
        merged = heapq.merge(own, self._others(request), key=reading.started, reverse=True)
        return reading.matching(merged, request, unseen_end.added_to_each)

    def _others(self, request: Mapping[str, Any]) -> Iterator[Record]:
        is_root = os.geteuid() == 0
        try:
            for record in self._archived(request) if is_root else self._copies(request):
                if not self._is_in_spool(record):
                    self.sources = [SPOOL, ARCHIVE if is_root else HOME]
                    yield record
        except Failure as failure:
            self._complain(str(failure))

    def _archived(self, request: Mapping[str, Any]) -> Iterable[Record]:
        from jobreaper import archive

        # Every node may have a policy that names the database's server.
        if not archive.is_there(self._policy) or (
            not archive.is_file(self._policy) and self._is_compute_node()
        ):
            return ()
        filters = ("user", "since", "on", "causes", "leftovers")
        return archive.newest(self._policy, **{k: request[k] for k in filters if request.get(k)})

    def _copies(self, request: Mapping[str, Any]) -> Iterable[Record]:
        copies = [] if self._is_compute_node() else home_copies.every(self._complain)
        recent = (each for each in copies if each.events[-1]["time"] >= (request.get("since") or 0))
        return sorted(recent, key=reading.started, reverse=True)

    def _is_in_spool(self, record: Record) -> bool:
        if record.job["node"] != proc.node_name():
            return False
        name = append.record_name(Job.from_json({**record.job, "start": 0}))
        return os.access(f"{self._policy.spool}/{name}", os.R_OK)

    def _is_compute_node(self) -> bool:
        newest = reading.newest([self._policy.spool], lambda complaint: None)
        own = islice(newest, _LOCAL_RECORDS_LOOKED_AT)
        return any(each.job["scheduler"] in base.REGISTERED for each in own)
