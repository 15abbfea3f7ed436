"""One answer for a job, from all that a search has found."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import network
from jobreaper.lifecycle import unseen_end
from jobreaper.light_typing import TYPE_CHECKING, Any
from jobreaper.report import job_report, text
from jobreaper.spool import causes, diagnosis, entries, home_copies, reading
from jobreaper.spool.record import RUNNING, Record
from jobreaper.why import attempts, on_node, sources

if TYPE_CHECKING:
    from jobreaper.why.accounting import Accounted

_MOST_PROGRAMS = 5
_RECORDS_SEARCHED = 500  # of a spool, for the caller's latest failure


def of_search(label: str, search: sources.Search, policy: Policy) -> dict[str, Any] | None:
    """The keys of `why --json`, about the latest attempt that is over."""
    records = search.records
    if search.accounted:
        return _of_scheduler(search.accounted, records)
    if not records:
        return None
    record, notes = attempts.to_explain(label, records)
    source = search.source_of(record)
    told = _as_its_node_tells(record, label, search, policy) if source == sources.NODE else {}
    told = told or on_node.explain(record, check_listing=source == sources.SPOOL and not notes)
    if source == sources.ARCHIVE and not record.is_over():
        told["sentence"] = "It was running when its record was last collected."
    if search.doubt and source != sources.SPOOL:
        notes.append(f"There may be a later run, as the scheduler gave no answer: {search.doubt}")
    return {
        **told,
        "evidence": [*told["evidence"], *(each for each in notes if each not in told["evidence"])],
        "source": source,
        "other_nodes": _other_nodes(record, attempts.on_other_nodes(record, records)),
    }


def of_latest_failure(
    spool: Any, policy: Policy, complain: reading.Complain, *, only_here: bool
) -> dict[str, Any] | None:
    """Of the caller's jobs, the last to have ended in any way but an exit with status 0."""
    newest = islice(reading.newest(reading.spools(spool, policy), complain), _RECORDS_SEARCHED)
    own = {sources.identity(each): each for each in unseen_end.added_to_each(newest)}
    copies = [] if only_here else home_copies.every(complain)
    records = [*own.values(), *(each for each in copies if sources.identity(each) not in own)]
    record = max(filter(_has_failed, records), key=attempts.last_sign, default=None)
    if not only_here and (job := _later_failure(record, complain)):
        return _of_scheduler(job, [r for r in records if r.summary()["job"] == job.label])
    if not record:
        return None
    return {
        **on_node.explain(record, check_listing=False),
        "source": sources.SPOOL if sources.identity(record) in own else sources.HOME,
        "other_nodes": _other_nodes(record, attempts.on_other_nodes(record, records)),
    }


def _later_failure(record: Record | None, complain: reading.Complain) -> Accounted | None:
    """Such a job may have left no copy: its node has died, or the home was full."""
    from jobreaper.why import accounting

    try:
        job = accounting.latest_failure(os.geteuid())
    except Failure as failure:
        complain(f"the scheduler gave no answer: {failure}")
        return None
    if not job or not record:
        return job
    is_same_job = job.label in (record.job["label"], record.summary()["job"])
    if is_same_job:
        return job if attempts.is_before(record, job.started) else None
    return job if job.ended > attempts.last_sign(record) else None


def _has_failed(record: Record) -> bool:
    if not (record.is_of_first_node and record.is_over()):
        return False
    cause = diagnosis.diagnose(record).cause
    if cause == causes.UNKNOWN:
        return any(map(entries.shows_failure, record.events))
    return cause != causes.EXIT or bool(record.summary()["exit_status"])


def _as_its_node_tells(
    record: Record, label: str, search: sources.Search, policy: Policy
) -> dict[str, Any]:
    """Only the node knows of its own reboot, and it may read logs that this host cannot."""
    from jobreaper.cluster import calls

    names = [each for each in search.asked if network.is_among(record.job["node"], [each])]
    names = names or [each for each in search.asked if each not in search.unreached]
    request = {"verb": "why", "job": label, "spool": search.spool}
    replies, _ = calls.ask_all(names, request, on_node.answer, policy.ssh_timeout)
    told = filter(None, (reply["answer"] for reply in replies.values()))
    wanted = record.job["node"], record.job["attempt"]
    return next((each for each in told if (each["node"], each["attempt"]) == wanted), {})


def _of_scheduler(job: Accounted, records: Sequence[Record]) -> dict[str, Any]:
    from jobreaper.why import accounting

    told = accounting.answer(job)
    hers = [each for each in records if each.job["uid"] == job.uid]
    ended = [each for each in hers if each.is_of_first_node and each.is_over()]
    ended = [each for each in ended if attempts.is_before(each, job.started or time.time())]
    notes = [
        f"An earlier run under this id began on {each.job['node']} at"
        f" {text.moment(reading.started(each))}: {diagnosis.diagnose(each).sentence}"
        for each in ended[-1:]
    ]
    others = {
        each.job["node"]: each
        for each in hers
        if job.started and not each.is_of_first_node and not attempts.is_before(each, job.started)
    }
    return {
        **told,
        "evidence": [*told["evidence"], *notes],
        "source": sources.SCHEDULER,
        "other_nodes": _other_nodes(None, list(others.values())),
    }


def _other_nodes(first: Record | None, others: Sequence[Record]) -> dict[str, str]:
    """By node: what its own record says, or else what it replied to the first node."""
    replies = job_report.replies_of_nodes(first) if first else {}
    recorded = {each.job["node"]: _what_happened(each) for each in others}
    unrecorded = {node: it for node, it in replies.items() if not network.is_among(node, recorded)}
    return dict(sorted({**unrecorded, **recorded}.items()))


def _what_happened(record: Record) -> str:
    summary = record.summary()
    failed_tasks = Counter(
        f"died of {end['signal']}" if end.get("signal") else f"exited with {end['exit_status']}"
        for end in record.of_kind("end")
        if end.get("signal") or end["exit_status"]
    )
    programs = _some(each["name"] for each in record.leftovers())
    outcome = job_report.outcome(summary["fates"])
    parts = [
        *(f"{text.counted(count, 'task')} {how}" for how, count in failed_tasks.items()),
        f"{outcome} ({programs})" if programs else outcome,
        "no end was recorded" if summary["state"] == RUNNING else "",
    ]
    return "; ".join(filter(None, parts)) or "no leftover was seen"


def _some(names: Iterable[str]) -> str:
    different = sorted(set(names))
    return ", ".join([*different[:_MOST_PROGRAMS], *["..."] * (len(different) > _MOST_PROGRAMS)])
