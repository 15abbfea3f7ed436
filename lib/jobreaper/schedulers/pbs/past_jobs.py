"""The server's word on a job that has no record: from `qstat`, and from its files."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Mapping

from jobreaper.errors import UsageError
from jobreaper.schedulers import base, inquiry, pbs
from jobreaper.schedulers.base import Accounted, Answer, RecordedEnd
from jobreaper.schedulers.pbs import accounting, moms, requests
from jobreaper.spool import causes

_STATES = {"C": base.OVER, **dict.fromkeys("QHWT", base.WAITING)}
ASK_THE_SERVER = "On the server's host, `tracejob` shows a deletion and who asked for it."


def of_unexplained_exit(status: int, evidence: str) -> Answer:
    if status == 0:
        text = "It ended with status 0, which a restarted MOM also gives for any other end."
        return Answer(causes.UNKNOWN, text, "", evidence, exit_status=0)
    text = f"It ended with status {status}; only the server's files show whether it was deleted."
    return Answer(causes.UNKNOWN, text, ASK_THE_SERVER, evidence, exit_status=status)


class PastJobs:
    """`statuses` asks the server for the job of that name, or with no name for all.

    It names a job's fields as `accounting.Entry.fields` does. `answer` explains an end by them.
    """

    def __init__(
        self,
        scheduler: pbs.Pbs,
        statuses: Callable[[float, str], list[dict[str, str]]],
        answer: Callable[[Mapping[str, str]], Answer],
    ) -> None:
        self._scheduler = scheduler
        self._statuses = statuses
        self._answer = answer

    def find(self, label: str, job_id: str, task: str, patience: float) -> Accounted | None:
        if not (named := re.fullmatch(r"[0-9]{1,18}(\[[0-9]*\])?(?:\.([^\W\d][\w.-]*))?", label)):
            return None
        array = UsageError(f"job {job_id} is an array: name one task, as in {job_id}[1]")
        if named[1] == "[]":
            raise array
        name = f"{job_id}[{task}]" if task else job_id
        asking = inquiry.Inquiry(patience)
        jobs = asking.ask(lambda left: self._listed(left, name), 1 / 2)
        job = self._explained(jobs[0] if jobs else None, name, asking)
        if not job and not task and asking.ask(lambda left: self._listed(left, f"{job_id}[]")):
            raise array
        # Another server counts its jobs for itself.
        if job and named[2] and job.label.split(".")[1:2] != named[2].split(".")[:1]:
            return None
        return job or asking.latest([])

    def latest_failure(self, uid: int, since: float, patience: float) -> Accounted | None:
        def accounted(left: float) -> Iterator[Accounted]:
            for entry in accounting.entries(
                self._scheduler, f";user={inquiry.name_of(uid)} ", time.monotonic() + left
            ):
                if entry.kind == accounting.ENDED:
                    job = self._job(entry.fields())
                    if 0 < job.ended < since:
                        return
                    if any(inquiry.failures([job], uid, since)):
                        yield job
                        return

        asking = inquiry.Inquiry(patience)
        listed = asking.ask(lambda left: self._listed(left, ""), 1 / 2)
        ran = (job for job in listed if job.nodes)
        job = asking.latest([*inquiry.failures(ran, uid, since), *asking.ask(accounted, 1 / 2)])
        return job and self._explained(job, job.label.partition(".")[0], asking)

    def _job(self, fields: Mapping[str, str]) -> Accounted:
        user, state = fields["euser"], _STATES.get(fields["job_state"], base.LIVE)
        job = Accounted(
            self._scheduler.name,
            fields["Job_Id"],
            inquiry.uid_of(user),
            user,
            fields["Job_Name"],
            state,
        )
        if state == base.WAITING:
            return job
        started, ended = (inquiry.number(fields[name]) for name in ("start_time", "comp_time"))
        job = job._replace(nodes=moms.hosts(fields["exec_host"]), started=started or 0)
        if state == base.LIVE:
            return job
        answer = self._answer(fields) if job.nodes else Answer(causes.UNKNOWN, "It never started.")
        return job._replace(ended=ended or 0, answer=answer)

    def _explained(
        self, job: Accounted | None, name: str, asking: inquiry.Inquiry
    ) -> Accounted | None:
        """With what the server's files add to a status."""
        if job and job.state != base.OVER:
            return job
        run = dict(
            asking.ask(
                lambda left: accounting.of_last_run(
                    self._scheduler, name, time.monotonic() + left
                ).items()
            )
        )
        if not job and accounting.ENDED in run:
            job = self._job(run[accounting.ENDED].fields())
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
        elif accounting.ENDED in run and status and 0 < status < pbs.BY_SIGNAL:
            answer = inquiry.of_exit(status, "The accounting has no request to delete it.")
        else:
            answer = self._by_servers_log(job, name) or job.answer
        return asking.latest([job._replace(answer=answer)])

    def _by_servers_log(self, job: Accounted, name: str) -> Answer | None:
        """Any user of the server's host can read that. Its times are finer than a job's."""
        status = job.answer.exit_status
        end = RecordedEnd(name, "", job.uid, job.started, job.ended + 1, status, "")
        [answer] = requests.by_files([end], self._scheduler.homes()) if job.started else [None]
        return (
            answer._replace(exit_status=status)
            if answer and answer.cause == causes.DELETED
            else None
        )

    def _listed(self, patience: float, name: str) -> list[Accounted]:
        return [self._job(fields) for fields in self._statuses(patience, name)]
