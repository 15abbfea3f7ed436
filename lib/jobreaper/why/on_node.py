"""What this node knows of a job's end, in a form that can be sent to another."""

from __future__ import annotations

from collections.abc import Mapping

from jobreaper import config
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.lifecycle import unseen_end
from jobreaper.light_typing import Any
from jobreaper.model import Job
from jobreaper.report import job_report
from jobreaper.schedulers import base
from jobreaper.spool import answers, causes, diagnosis, reading, server_events
from jobreaper.spool.reading import Complain
from jobreaper.spool.record import RUNNING, Record
from jobreaper.why import attempts

_PATIENCE = 3.0
_FROM_SUMMARY = ("job", "scheduler", "attempt", "node", "user", "state", "exit_status", "ended")


def answer(request: Mapping[str, Any]) -> dict[str, Any]:
    return {"answer": run(request, config.load(), lambda complaint: None)}


def run(request: Mapping[str, Any], policy: Policy, complain: Complain) -> dict[str, Any] | None:
    """About the latest attempt here that is over."""
    records = list(reading.each(request, policy, complain, unseen_end.added_to_each))
    if not records:
        return None
    record, notes = attempts.to_explain(request["job"], sorted(records, key=reading.started))
    told = explain(record, check_listing=not notes)
    return {**told, "evidence": [*told["evidence"], *notes]}


def explain(record: Record, *, check_listing: bool) -> dict[str, Any]:
    """With `check_listing`, it also says if the scheduler still takes the job for running."""
    # Of a deleted job, the scheduler may know who asked.
    [record] = answers.Questioner((causes.UNKNOWN, causes.DELETED)).with_answers([record])
    found = _with_lost_servers(diagnosis.diagnose(record), record)
    is_checked = check_listing and record.job["scheduler"] in base.REGISTERED
    notes = _schedulers_view(record) if is_checked else []
    summary = record.summary()
    return {
        **{key: summary[key] for key in _FROM_SUMMARY},
        **found._asdict(),
        "evidence": [*found.evidence, *notes],
        "first_node": record.is_of_first_node,
        "timeline": job_report.timeline(record),
        "trace": [
            line
            for e in record.of_kind("testimony")
            if e["source"] == "trace"
            for line in e["lines"]
        ],
    }


def _with_lost_servers(found: diagnosis.Diagnosis, record: Record) -> diagnosis.Diagnosis:
    """A loss that nobody saw is worth a hint only if the job has failed by itself."""
    lost = server_events.losses(record)
    if found.cause in (causes.EXIT, causes.UNKNOWN) and record.summary()["exit_status"] != 0:
        lost = lost or server_events.possible_losses(record)
    advice = [server_events.ADVICE] if lost else []
    return found._replace(
        evidence=(*found.evidence, *lost), next_steps=(*found.next_steps, *advice)
    )


def _schedulers_view(record: Record) -> list[str]:
    if record.state() == RUNNING and not record.of_kind("end"):
        return []
    scheduler = base.REGISTERED[record.job["scheduler"]]
    try:
        is_listed = scheduler.mark_of(_job_of(record)) in scheduler.running_jobs().listing(
            _PATIENCE
        )
    except (Failure, OSError):
        return ["The scheduler could not be asked from here; nothing above depends on it."]
    if is_listed:
        return ["The scheduler still lists it as running, here or as a later attempt."]
    return []


def _job_of(record: Record) -> Job:
    return Job.from_json({**record.job, "start": 0})
