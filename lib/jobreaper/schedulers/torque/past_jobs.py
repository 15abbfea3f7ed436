"""Torque's word on a job that has no record: from `qstat`, and from the server's files."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping

from jobreaper.errors import Failure, UsageError
from jobreaper.schedulers import base, commands, inquiry
from jobreaper.schedulers.base import Accounted, Answer, RecordedEnd
from jobreaper.schedulers.torque import NAME, accounting, logs, mom, requests, server
from jobreaper.spool import causes

_STATES = {"C": base.OVER, **dict.fromkeys("QHWT", base.WAITING)}
_ASK_THE_SERVER = "On the server's host, `tracejob` shows a deletion and who asked for it."


def find(label: str, job_id: str, task: str, patience: float) -> Accounted | None:
    if not (named := re.fullmatch(r"[0-9]{1,18}(\[[0-9]*\])?(?:\.([^\W\d][\w.-]*))?", label)):
        return None
    array = UsageError(f"job {job_id} is an array: name one task, as in {job_id}[1]")
    if named[1] == "[]":
        raise array
    name = f"{job_id}[{task}]" if task else job_id
    asking = inquiry.Inquiry(patience)
    jobs = asking.ask(lambda left: _listed(left, name), 1 / 2)
    job = _explained(jobs[0] if jobs else None, name, asking)
    if not job and not task and asking.ask(lambda left: _listed(left, f"{job_id}[]")):
        raise array
    # Another server counts its jobs for itself.
    if job and named[2] and job.label.split(".")[1:2] != named[2].split(".")[:1]:
        return None
    return job or asking.latest([])


def latest_failure(uid: int, since: float, patience: float) -> Accounted | None:
    def accounted(left: float) -> Iterator[Accounted]:
        for entry in accounting.entries(f";user={inquiry.name_of(uid)} ", time.monotonic() + left):
            if entry.kind == accounting.ENDED:
                job = _job(entry.fields())
                if 0 < job.ended < since:
                    return
                if any(inquiry.failures([job], uid, since)):
                    yield job
                    return

    asking = inquiry.Inquiry(patience)
    listed = asking.ask(lambda left: _listed(left, "-t"), 1 / 2)
    ran = (job for job in listed if job.nodes)
    job = asking.latest([*inquiry.failures(ran, uid, since), *asking.ask(accounted, 1 / 2)])
    return job and _explained(job, job.label.partition(".")[0], asking)


def _listed(patience: float, choice: str) -> list[Accounted]:
    """It has a completed job for as long as `keep_completed` says."""
    qstat = commands.beside("pbsnodes", "qstat")
    text = commands.run(qstat, "-x", choice, empty_if=".*Unknown Job Id.*", patience=patience)
    if text and "<Data>" not in text and "<Job>" not in text:
        raise Failure("qstat's answer is no list of jobs")
    return [_job(server.from_status(entry)) for entry in text.split("<Job>")[1:]]


def _job(fields: Mapping[str, str]) -> Accounted:
    user, state = fields["euser"], _STATES.get(fields["job_state"], base.LIVE)
    job = Accounted(NAME, fields["Job_Id"], inquiry.uid_of(user), user, fields["Job_Name"], state)
    if state == base.WAITING:
        return job
    started, ended, status = (
        inquiry.number(fields[name]) for name in ("start_time", "comp_time", "exit_status")
    )
    job = job._replace(nodes=mom.hosts(fields["exec_host"]), started=started or 0)
    if state == base.LIVE:
        return job
    answer = _by_status(status) if job.nodes else Answer(causes.UNKNOWN, "It never started.")
    return job._replace(ended=ended or 0, answer=answer)


def _explained(job: Accounted | None, name: str, asking: inquiry.Inquiry) -> Accounted | None:
    """With what the server's files add to a status."""
    if job and job.state != base.OVER:
        return job
    run = dict(
        asking.ask(lambda left: accounting.of_last_run(name, time.monotonic() + left).items())
    )
    if not job and accounting.ENDED in run:
        job = _job(run[accounting.ENDED].fields())
    if not job:
        return None
    status = job.answer.exit_status
    if job.answer.cause != causes.UNKNOWN:
        answer = job.answer
    elif deletion := run.get(accounting.DELETED):
        who = re.match(r"requestor=([^@\s]+)@", deletion.text)
        evidence = f"The accounting has a request to delete it: {deletion.text}"
        answer = Answer(
            causes.DELETED, "It was deleted.", "", evidence, who[1] if who else "", status
        )
    elif accounting.ENDED in run and status and 0 < status < logs.BY_SIGNAL:
        answer = inquiry.of_exit(status, "The accounting has no request to delete it.")
    else:
        answer = _by_servers_log(job, name) or job.answer
    return asking.latest([job._replace(answer=answer)])


def _by_servers_log(job: Accounted, name: str) -> Answer | None:
    """Any user of the server's host can read that. Its times are finer than a job's."""
    status = job.answer.exit_status
    end = RecordedEnd(name, "", job.uid, job.started, job.ended + 1, status, "")
    [answer] = requests.by_files([end], mom.homes()) if job.started else [None]
    return (
        answer._replace(exit_status=status) if answer and answer.cause == causes.DELETED else None
    )


def _by_status(status: int | None) -> Answer:
    """A deleted job may end with any status, so only the MOM's own and a crash tell a cause."""
    if status is None:
        return Answer(causes.UNKNOWN, "Torque has no exit status for it.", _ASK_THE_SERVER)
    evidence = f"Torque gives it the exit status {status}."
    if order := logs.by_status(status):
        return Answer(order["cause"], order["text"], order["advice"], evidence, exit_status=status)
    if status > logs.BY_SIGNAL:
        senders = "qdel, qsig or somebody's `kill`"
        return inquiry.of_signal(status - logs.BY_SIGNAL, senders, evidence, status)
    if status == 0:
        text = "It ended with status 0, which a restarted MOM also gives for any other end."
        return Answer(causes.UNKNOWN, text, "", evidence, exit_status=0)
    text = f"It ended with status {status}; only the server's files show whether it was deleted."
    return Answer(causes.UNKNOWN, text, _ASK_THE_SERVER, evidence, exit_status=status)
