"""Slurm's word on a job that has no record: the controller's, and then the accounting's."""

from __future__ import annotations

import re
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from jobreaper.errors import Failure, UsageError
from jobreaper.schedulers import base, inquiry
from jobreaper.schedulers.base import Accounted, Answer, RecordedEnd
from jobreaper.schedulers.slurm import NAME, accounting, adapter, arrays, server, statuses
from jobreaper.schedulers.slurm.accounting import Run, seconds
from jobreaper.spool import causes

_OF_A_PAST_RUN = ("REQUEUED", *server.ENDED)  # as the accounting lists them
_FAILED = ",".join(state for state in _OF_A_PAST_RUN if state != "COMPLETED")
_KILLED_COMMAND = (" or 137", " or 143")  # by KILL or TERM
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")


def find(label: str, job_id: str, task: str, patience: float) -> Accounted | None:
    if task or not re.fullmatch(arrays.LABEL, job_id):
        return None
    asking = inquiry.Inquiry(patience)
    listed = asking.ask(lambda left: accounting.listed(left, "-j", job_id), 1 / 2)
    run = _latest(job_id, listed)
    # Only the accounting says who cancelled.
    if not run or run.cause == causes.DELETED:
        accounted = asking.ask(lambda left: accounting.accounted(left, "-j", job_id))
        run = _with_canceller(run, accounted) if run else _latest(job_id, accounted)
    return asking.latest([_with_first_node(_job(run), run, asking)] if run else [])


def latest_failure(uid: int, since: float, patience: float) -> Accounted | None:
    asking = inquiry.Inquiry(patience)
    period = ("-S", time.strftime(accounting.TIME_FORMAT, time.localtime(since)), "-E", "now")
    listed = asking.ask(lambda left: accounting.listed(left, "-u", str(uid)), 1 / 2)
    accounted = asking.ask(
        lambda left: accounting.accounted(left, "-u", str(uid), "-s", _FAILED, *period)
    )
    # The controller's comes first, as it has the exact status.
    for run in sorted((*listed, *accounted), key=lambda run: seconds(run.end), reverse=True):
        if _is_over(run) and run.state != "COMPLETED":
            job = _job(_with_canceller(run, accounted))
            if any(inquiry.failures([job], uid, since)):
                return asking.latest([_with_first_node(job, run, asking)])
    return asking.latest([])


def _latest(label: str, runs: Sequence[Run]) -> Run | None:
    """Ids come round again, and a requeued job has a run for each attempt."""
    own = [run for run in runs if label in (run.id, run.label, re.split("[_+]", run.label)[0])]
    # The accounting lists a job's runs in their order, which decides within one second.
    run = max(reversed(own), key=_last_news, default=None)
    if run and run.label.startswith((f"{label}_", f"{label}+")):
        raise UsageError(f"job {label} is an array, or has parts: name one, such as {run.label}")
    return run


def _last_news(run: Run) -> float:
    return (seconds(run.end) if _is_over(run) else seconds(run.start)) or time.time()


def _is_over(run: Run) -> bool:
    states = server.ENDED if run.source == "squeue" else _OF_A_PAST_RUN
    return run.state.partition(" ")[0] in states


def _with_canceller(run: Run, accounted: Sequence[Run]) -> Run:
    for other in accounted if run.cause == causes.DELETED else ():
        if (other.id, other.end, other.cause) == (run.id, run.end, run.cause):
            return other._replace(code=run.code)
    return run


def _job(run: Run) -> Accounted:
    if not adapter.is_id(run.uid):
        raise Failure(f"{run.source} gave a job with no owner")
    uid = int(run.uid)
    job = Accounted(NAME, run.label, uid, inquiry.name_of(uid), run.name, base.WAITING)
    if not _is_over(run) and run.state in _WAITING:
        return job
    if run.nodes not in accounting.NO_NODES:
        job = job._replace(nodes=tuple(server.hosts(run.nodes)), started=seconds(run.start))
    if not _is_over(run):
        return job._replace(state=base.LIVE)
    job = job._replace(state=base.OVER, ended=seconds(run.end))
    return job._replace(answer=_answer(job, run))


def _answer(job: Accounted, run: Run) -> Answer:
    end = RecordedEnd(run.id, "", job.uid, job.started, job.ended, None, causes.UNKNOWN)
    answer = accounting.explain(end, run, adapter.local_conf() if job.nodes else None)
    evidence, status = f"{run.source} lists it as {run.state}.", statuses.of_text(run.code)
    if run.state == "DEADLINE" and not job.nodes:
        return Answer(causes.UNKNOWN, "It could not start before its `--deadline`.", "", evidence)
    if answer.cause == causes.EXIT and answer.exit_status is not None:
        answer = inquiry.of_exit(answer.exit_status, evidence)
    if answer.cause == causes.EXIT and run.state == "FAILED":
        # Slurm lists the status of a TaskProlog that failed as the script's.
        number = answer.exit_status or f"{run.code}: sacct lists both alike"
        text = f"Its script, or a TaskProlog before it, exited with status {number}."
        answer = answer._replace(text=text)
    if answer.cause == causes.EXIT and run.code.endswith(_KILLED_COMMAND):
        text = f"{answer.text} A shell gives the second if its command was killed."
        return Answer(causes.UNKNOWN, text, "Read the job's output.", evidence)
    if run.state == "FAILED" and status.signal == "KILL":
        senders = "a limit on memory, the kernel's OOM killer, or somebody's `kill`"
        return inquiry.of_signal(signal.SIGKILL, senders, evidence, status.number)
    if not answer.cause:
        return Answer(causes.UNKNOWN, "Slurm does not tell what ended it.", evidence=evidence)
    return answer


def _with_first_node(job: Accounted, run: Run, asking: inquiry.Inquiry) -> Accounted:
    """Slurm sorts a job's nodes, and `--batch` may have its script run on any of them."""

    def batch_host(left: float) -> list[str]:
        question = ["sacct", "-nP", "-o", "NodeList", "-j", f"{run.id}.batch"]
        if run.source == "squeue":
            question = ["squeue", "-h", "-a", "-t", "all", "-O", "BatchHost:", "-j", run.id]
        with suppress(Failure):  # the order is then Slurm's
            return server.ask(*question, patience=left).split()[-1:]
        return []

    first = asking.ask(batch_host) if len(job.nodes) > 1 else []
    return job._replace(nodes=tuple(sorted(job.nodes, key=lambda node: node not in first)))
