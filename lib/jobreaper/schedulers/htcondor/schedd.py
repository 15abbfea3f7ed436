"""Why a starter was told to end its job, which only the job's schedd knows."""

from __future__ import annotations

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.light_typing import Any
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Answer, RecordedEnd
from jobreaper.schedulers.htcondor.ad import split_global_id
from jobreaper.schedulers.htcondor.adapter import HTCONDOR
from jobreaper.spool import causes

_CLOCK_SLACK = 5.0  # between a node and the schedd
_MOST_SCANNED = 10_000  # of the latest jobs in the history
ATTRIBUTES = (
    *("GlobalJobId", "JobStatus", "LastJobStatus", "NumShadowStarts", "JobCurrentStartDate"),
    *("RemoveReason", "HoldReason", "HoldReasonCode", "NumHolds", "LastVacateTime", "ExitCode"),
    *("Owner", "RemoteHost", "LastRemoteHost"),
)
IS_QUEUED = "is queued"  # ours, which no attribute of a job's can be called
IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5
_HOLDS = {  # by HoldReasonCode
    19: (causes.HOOK_FAILED, "It was held, as the site's PREPARE_JOB hook failed."),
    34: (causes.MEMORY_LIMIT, "It was held for using more memory than it had asked for."),
    46: (causes.TIME_LIMIT, "It was held for passing its allowed_job_duration."),
    47: (causes.TIME_LIMIT, "It was held for passing its allowed_execute_duration."),
}
_EVICTED = "It was evicted from its slot, to run again."


def ask_causes(ends: Sequence[RecordedEnd], patience: float) -> dict[RecordedEnd, Answer]:
    deadline = time.monotonic() + patience
    by_schedd = defaultdict(set)
    for end in ends:
        if found := split_global_id(end.name):
            by_schedd[found.schedd].add(end.name)
    known: dict[str, Mapping[str, Any]] = {}
    for schedd, names in by_schedd.items():
        with suppress(Failure):  # another schedd may still answer
            for name, ad in jobs_of(schedd, names, deadline):
                known[name] = ad
    answers = {end: explain(end, known[end.name]) for end in ends if end.name in known}
    return {end: answer for end, answer in answers.items() if answer}


def jobs_of(schedd: str, names: set[str], deadline: float) -> Iterator[tuple[str, dict[str, Any]]]:
    """By GlobalJobId: from its queue, and then from its history. Raises Failure."""
    address = "" if schedd == proc.node_name() else _address_of(schedd, deadline)
    queue = ("-address", address) if address else ()
    queued = _named(names, deadline, "condor_q", *queue, "-allusers")
    yield from ((name, {**ad, IS_QUEUED: True}) for name, ad in queued.items())
    if gone := names - set(queued):
        history = ("-name", address) if address else ()
        limits = ("-limit", str(len(gone)), "-scanlimit", str(_MOST_SCANNED))
        yield from _named(gone, deadline, "condor_history", *history, *limits).items()


def _address_of(schedd: str, deadline: float) -> str:
    """From the collector, as `-name` refuses a host's name that has no domain."""
    query = ("-schedd", "-constraint", f'Name == "{schedd}"', "-af", "MyAddress")
    if not (addresses := _run(deadline, "condor_status", *query).split()):
        raise Failure(f"the collector knows no schedd {schedd}")
    return addresses[0]


def _run(deadline: float, program: str, *options: str) -> str:
    patience = max(deadline - time.monotonic(), 0)
    return commands.run(commands.beside(HTCONDOR.program, program), *options, patience=patience)


def _named(names: set[str], deadline: float, program: str, *options: str) -> dict[str, Any]:
    constraint = " || ".join(f'GlobalJobId == "{name}"' for name in sorted(names))
    return ads(ATTRIBUTES, deadline, program, *options, "-constraint", constraint)


def ads(attributes: Sequence[str], deadline: float, program: str, *options: str) -> dict[str, Any]:
    """By GlobalJobId."""
    text = _run(deadline, program, *options, "-json", "-attributes", ",".join(attributes))
    try:
        return {ad["GlobalJobId"]: ad for ad in json.loads(text.strip() or "[]")}
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{program}'s answer cannot be read") from None


def explain(end: RecordedEnd, ad: Mapping[str, Any]) -> Answer | None:
    """An ad tells only of the job's latest run, and only until its status changes again."""
    number = {name: value for name, value in ad.items() if isinstance(value, int)}
    began = number.get("JobCurrentStartDate", 0)
    # NumJobStarts reaches the schedd only minutes after a start.
    if number.get("NumShadowStarts", 0) > 1 and began > end.started + 1:
        if end.ordered and began > end.started + _CLOCK_SLACK and not number.get("NumHolds"):
            evidence = "Its schedd has started it again since, and has never held it."
            return Answer(causes.PREEMPTED, _EVICTED, evidence=evidence)
        return None
    if number.get("LastJobStatus") != RUNNING:
        return None
    status = number.get("JobStatus")
    if status == REMOVED:
        return with_reason(causes.DELETED, "It was removed.", ad.get("RemoveReason"))
    if status == HELD:
        hold = _HOLDS.get(number.get("HoldReasonCode", 0), (causes.HELD, "It was put on hold."))
        return with_reason(*hold, ad.get("HoldReason"))
    if status == IDLE and end.ordered and number.get("LastVacateTime", -1) >= began:
        return Answer(causes.PREEMPTED, _EVICTED, evidence="Its schedd lists it as vacated.")
    # A shell's status above that may stand for a command's death.
    if status == COMPLETED and (code := number.get("ExitCode", 128)) < 128:
        text, evidence = f"It exited by itself, with status {code}.", "Its schedd says so."
        return Answer(causes.EXIT, text, evidence=evidence, exit_status=code)
    return None


def with_reason(cause: str, text: str, reason: object) -> Answer:
    who = re.search(r"\(by user ([^\s()]+)\)$", str(reason))
    evidence = f"schedd: {reason}" if reason else ""
    return Answer(cause, text, evidence=evidence, cancelled_by=who[1] if who else "")
