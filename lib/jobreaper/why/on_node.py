"""What this node knows of a job's end, in a form that can be sent to another."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from jobreaper import config
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.lifecycle import unseen_end
from jobreaper.light_typing import Any
from jobreaper.model import Job
from jobreaper.report import job_report
from jobreaper.schedulers import base
from jobreaper.spool import answers, causes, diagnosis, reading, server_events
from jobreaper.spool.reading import Complain
from jobreaper.spool.record import RUNNING, Record

_PATIENCE = 3.0
_FROM_SUMMARY = ("job", "scheduler", "attempt", "node", "user", "state", "exit_status", "ended")


def answer(request: Mapping[str, Any]) -> dict[str, Any]:
    return {"answer": run(request, config.load(), lambda complaint: None)}


def run(request: Mapping[str, Any], policy: Policy, complain: Complain) -> dict[str, Any] | None:
    """About the latest attempt here that is over."""
    records = reading.query(request, policy, complain)
    if not records:
        return None
    if len({record.job["task"] for record in records}) > 1:
        raise UsageError(f"job {request['job']} is an array: name one task, or see `list --cause`")
    own = [record for record in records if record.is_of_first_node] or records
    record = own[-1]
    with suppress(OSError):
        record = unseen_end.added_to(record)
    notes = []
    if record.state() == RUNNING and not record.of_kind("end") and len(own) > 1:
        record, notes = own[-2], ["It is running again; this is about the attempt before."]
    # Of a deleted job, the scheduler may know who asked.
    [record] = answers.Questioner((causes.UNKNOWN, causes.DELETED)).with_answers([record])
    found = _with_lost_servers(diagnosis.diagnose(record), record)
    if record.job["scheduler"] in base.REGISTERED and not notes:
        notes += _schedulers_view(record)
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
