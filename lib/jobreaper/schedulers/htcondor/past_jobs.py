"""The word of this host's schedd on a job that has no record: its queue, and then its history."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from functools import partial

from jobreaper.errors import Failure, UsageError
from jobreaper.light_typing import Any
from jobreaper.schedulers import base, commands, inquiry
from jobreaper.schedulers.base import Accounted, Answer, RecordedEnd
from jobreaper.schedulers.htcondor import NAME, ad, schedd
from jobreaper.spool import causes

_ATTRIBUTES = (
    *schedd.ATTRIBUTES,
    *("ClusterId", "ProcId", "TotalSubmitProcs", "JobBatchName", "Cmd"),
    *("EnteredCurrentStatus", "ExitBySignal", "ExitSignal"),
)
_OVER = (schedd.REMOVED, schedd.COMPLETED, schedd.HELD)
_FAILED = (
    f"JobCurrentStartDate =!= undefined && (JobStatus == {schedd.REMOVED}"
    f" || JobStatus == {schedd.HELD} || (JobStatus == {schedd.COMPLETED} && ExitCode =!= 0))"
)


def find(label: str, job_id: str, task: str, patience: float) -> Accounted | None:
    name = f"{job_id}.{task or 0}"
    if label.partition(".")[2] != task or not re.fullmatch(ad.LABEL, name, re.ASCII):
        return None
    asking = inquiry.Inquiry(patience)
    ads = asking.ask(partial(_ads, ("condor_q", "-allusers", name)), 1 / 2)
    ads = ads or asking.ask(partial(_ads, ("condor_history", "-limit", "1", name)))
    if ads and not task and _number(ads[0], "TotalSubmitProcs") > 1:
        raise UsageError(f"cluster {job_id} has several jobs: name one, such as {name}")
    return asking.latest(map(_job, ads))


def latest_failure(uid: int, since: float, patience: float) -> Accounted | None:
    asking = inquiry.Inquiry(patience)
    owner = re.sub(r'["\\]', r"\\\g<0>", inquiry.name_of(uid))
    failed = ("-constraint", f'Owner == "{owner}" && {_FAILED}')
    recent = ("-limit", "1", "-since", f"EnteredCurrentStatus < {since:.0f}")
    ads = asking.ask(partial(_ads, ("condor_q", "-allusers", *failed)), 1 / 2)
    ads += asking.ask(partial(_ads, ("condor_history", *recent, *failed)))
    return asking.latest(inquiry.failures(map(_job, ads), uid, since))


def _ads(command: tuple[str, ...], patience: float) -> list[dict[str, Any]]:
    try:
        return list(schedd.ads(_ATTRIBUTES, time.monotonic() + patience, *command).values())
    except Failure as failure:
        if "Neither the environment variable CONDOR_CONFIG" in str(failure):
            raise commands.NotInstalled("HTCondor has no config here") from None
        raise


def _number(job: Mapping[str, Any], name: str) -> int:
    value = job.get(name)
    return value if isinstance(value, int) and 0 <= value < 10**10 else 0


def _job(job: Mapping[str, Any]) -> Accounted:
    status, owner = _number(job, "JobStatus"), str(job.get("Owner", ""))
    label = f"{_number(job, 'ClusterId')}.{_number(job, 'ProcId')}"
    name = str(job.get("JobBatchName") or job.get("Cmd", ""))
    found = Accounted(NAME, label, inquiry.uid_of(owner), owner, name, base.WAITING)
    started = _number(job, "JobCurrentStartDate")
    if status == schedd.IDLE or (status == schedd.HELD and not started):
        return found
    slot = str(job.get("RemoteHost") or job.get("LastRemoteHost") or "")
    found = found._replace(nodes=(slot.rpartition("@")[2],) if slot else (), started=started)
    if status not in _OVER:
        return found._replace(state=base.LIVE)
    found = found._replace(state=base.OVER, ended=_number(job, "EnteredCurrentStatus"))
    return found._replace(answer=_answer(found, job))


def _answer(found: Accounted, job: Mapping[str, Any]) -> Answer:
    status, evidence = _number(job, "JobStatus"), "Its schedd says so."
    if status == schedd.COMPLETED and job.get("ExitBySignal"):
        senders = "the kernel's OOM killer, or somebody's `kill`"
        return inquiry.of_signal(_number(job, "ExitSignal"), senders, evidence, None)
    if status == schedd.COMPLETED and "ExitCode" in job:
        return inquiry.of_exit(_number(job, "ExitCode"), evidence)
    end = RecordedEnd("", "", found.uid, found.started, found.ended, None, "")
    if answer := schedd.explain(end, job):
        return answer
    if status == schedd.REMOVED:
        text = "It was removed while it waited or was held."
        return schedd.with_reason(causes.DELETED, text, job.get("RemoveReason"))
    return Answer(causes.UNKNOWN, "Its schedd does not tell what ended its last run.")
