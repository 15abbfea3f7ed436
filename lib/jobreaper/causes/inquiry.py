"""What `why` asks of a node, in a form that can be sent to another."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

from jobreaper import causes, schedulers
from jobreaper.causes import diagnosis, inquest
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import children
from jobreaper.light_typing import Any
from jobreaper.model import Event, Job
from jobreaper.policy import Policy
from jobreaper.report import story
from jobreaper.spool import live, query
from jobreaper.spool.find import Complain
from jobreaper.spool.record import ENDED, RUNNING, Record

_PATIENCE = 3.0


def run(request: Mapping[str, Any], policy: Policy, complain: Complain) -> dict[str, Any] | None:
    """About the latest attempt here that is over."""
    records = query.run(request, policy, complain)
    if not records:
        return None
    if len({record.job["task"] for record in records}) > 1:
        raise UsageError(f"job {request['job']} is an array: name one task, or see `list --cause`")
    own = [record for record in records if record.is_of_first_node] or records
    record = _with_what_no_hook_saw(own[-1])
    notes = []
    if record.state() == RUNNING and not record.of_kind("end") and len(own) > 1:
        record, notes = own[-2], ["It is running again; this is about the attempt before."]
    found = diagnosis.diagnose(record)
    if found.cause == causes.UNKNOWN and record.state() == ENDED and not notes:
        found = diagnosis.diagnose(_with_schedulers_word(record))
    if record.job["scheduler"] in schedulers.NAMES and not notes:
        notes += _schedulers_view(record)
    summary = record.summary()
    return {
        **{
            key: summary[key]
            for key in (
                "job",
                "scheduler",
                "attempt",
                "node",
                "user",
                "state",
                "exit_status",
                "ended",
            )
        },
        **found._asdict(),
        "evidence": [*found.evidence, *notes],
        "first_node": record.is_of_first_node,
        "timeline": story.timeline(record),
        "trace": [
            line
            for e in record.of_kind("testimony")
            if e["source"] == "trace"
            for line in e["lines"]
        ],
    }


def _with_what_no_hook_saw(record: Record) -> Record:
    """A job may be dead for hours while its supervisor hangs, or after that has died."""
    if record.state() == ENDED or record.of_kind("end"):
        return record
    job = Job.from_json({**record.job, "start": 0})
    watches = [w for w in live.parts_of(job) if not w.job.part and w.job.boot_id == job.boot_id]
    if not watches or job.scheduler not in schedulers.NAMES:
        return record
    coroner = schedulers.module(job.scheduler, "coroner")
    events: list[Event] = []
    with suppress(OSError):
        events = children.within(_PATIENCE, lambda: coroner.examine_running(watches[0]))
    if (events or record.state() != RUNNING) and os.geteuid() == 0:
        events = [*inquest.gather(watches[0]), *events]
    merged = sorted([*record.events, *events], key=lambda event: event["uptime"])
    return record._replace(events=merged, known_state=record.state())


def _with_schedulers_word(record: Record) -> Record:
    name = record.job["scheduler"]
    coroner = schedulers.module(name, "coroner") if name in schedulers.NAMES else None
    with suppress(Failure, OSError):
        if ask := getattr(coroner, "ask_scheduler", None):
            orders = ask(record.job["id"], record.summary()["exit_status"], _PATIENCE)
            return record._replace(events=[*orders, *record.events])
    return record


def _schedulers_view(record: Record) -> list[str]:
    if record.state() == RUNNING and not record.of_kind("end"):
        return []
    presence = schedulers.module(record.job["scheduler"], "presence")
    try:
        listed = presence.mark_of(Job.from_json({**record.job, "start": 0})) in presence.listing(
            _PATIENCE
        )
    except (Failure, OSError):
        return ["The scheduler could not be asked from here; nothing above depends on it."]
    return (
        ["The scheduler still lists it as running, here or as a later attempt."] if listed else []
    )
