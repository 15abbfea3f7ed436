"""Torque's word on a job that has no record."""

from __future__ import annotations

from collections.abc import Mapping

from jobreaper.errors import Failure
from jobreaper.schedulers import commands, inquiry, pbs
from jobreaper.schedulers.base import Answer
from jobreaper.schedulers.pbs.past_jobs import ASK_THE_SERVER, PastJobs, of_unexplained_exit
from jobreaper.schedulers.torque import logs, server
from jobreaper.schedulers.torque.adapter import TORQUE
from jobreaper.spool import causes


def _statuses(patience: float, name: str) -> list[dict[str, str]]:
    """It has a completed job for as long as `keep_completed` says."""
    qstat = commands.beside("pbsnodes", "qstat")
    text = commands.run(qstat, "-x", name or "-t", empty_if=".*Unknown Job Id.*", patience=patience)
    if text and "<Data>" not in text and "<Job>" not in text:
        raise Failure("qstat's answer is no list of jobs")
    return [server.from_status(entry) for entry in text.split("<Job>")[1:]]


def _answer(fields: Mapping[str, str]) -> Answer:
    """A deleted job may end with any status, so only the MOM's own and a crash tell a cause."""
    if (status := inquiry.number(fields["exit_status"])) is None:
        return Answer(causes.UNKNOWN, "Torque has no exit status for it.", ASK_THE_SERVER)
    evidence = f"Torque gives it the exit status {status}."
    if order := logs.by_status(status):
        return Answer(order["cause"], order["text"], order["advice"], evidence, exit_status=status)
    if status > pbs.BY_SIGNAL:
        senders = "qdel, qsig or somebody's `kill`"
        return inquiry.of_signal(status - pbs.BY_SIGNAL, senders, evidence, status)
    return of_unexplained_exit(status, evidence)


PAST_JOBS = PastJobs(TORQUE, _statuses, _answer)
