"""Grid Engine's adapter, and what hooks read of a job and of this node's wiring."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, OBSERVE, Wiring
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Event, Job, TrackedJob, mark
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Name
from jobreaper.schedulers.sge import NAME
from jobreaper.state import install_notes
from jobreaper.wiring import hook_files

_SHAPE = {
    "queues": {str: {"observe": bool, "former_method": str, "had_override": bool}},
    "shepherd_override": (str, None),
    "had_host_configuration": bool,
}


class Queue(NamedTuple):
    observe: bool
    former_method: str  # the one in force on this host before, or "NONE"
    had_override: bool  # whether it was set for this host, not inherited


class Notes(NamedTuple):
    queues: dict[str, Queue]
    shepherd_override: str | None = None  # the host's own shepherd_cmd before, if it had one
    had_host_configuration: bool = False

    def to_json(self) -> str:
        queues = {name: noted_queue._asdict() for name, noted_queue in self.queues.items()}
        return install_notes.as_text({**self._asdict(), "queues": queues})

    @classmethod
    def from_json(cls, text: str) -> Notes:
        return cls.from_fields(json.loads(text))

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> Notes:
        queues = {
            name: Queue(*(noted_queue[field] for field in Queue._fields))
            for name, noted_queue in stored["queues"].items()
        }
        return cls(queues, stored["shepherd_override"], stored["had_host_configuration"])


def read_notes() -> Notes | None:
    return Notes.from_fields(stored) if (stored := install_notes.read(NAME, _SHAPE)) else None


def noted_queue(name: str) -> Queue | None:
    """Only an image, which cannot ask for the host's queues, is wired for every queue."""
    queues = noted.queues if (noted := read_notes()) else {}
    return queues.get(name, queues.get(EVERY_QUEUE))


def former_method(queue_name: str) -> str:
    """The site's own terminate_method. One of ours that was wired by hand does not count."""
    noted = noted_queue(queue_name)
    if noted and not hook_files.is_our_command(noted.former_method):
        return noted.former_method
    return "NONE"


def job_mark(job_id: str, task: str) -> str:
    return mark("SGE_JOB_SPOOL_DIR", f"{job_id}.{task or 1}")


class Details(NamedTuple):
    """What is kept of a tracked job that only Grid Engine has."""

    folder: str  # under the execd's `active_jobs`
    took_group_kill: bool  # the wrapper turned the shepherd's off, and stands in for it
    messages_from: int = 0  # the size of the execd's log at the job's start
    former_method: str = ""  # the queue's terminate_method before `install`


def details_of(tracked: TrackedJob) -> Details:
    return Details(*tracked.details)


class GridEngine(base.Scheduler):
    name = NAME
    details = Details
    supervisors = ("sge_shepherd",)
    traced_exits = ('comm == "sge_shepherd"', 'comm == "qrsh_starter"')
    daemons = ("sge_execd", "sge_qmaster", "sge_shadowd")
    execution_daemons = ("sge_execd",)
    # Open Cluster Scheduler's, as ocs-jobs.slice/ocs.12.scope; a parallel job has its own slice.
    job_cgroups = (r"^/\w+\.slice/\w+-jobs\.slice/(?:[^/]+\.slice/)?\w+\.(\d+)[^/]*\.scope",)
    accounts = ("sgeadmin",)
    service_words = ("sge", "gridengine", "ocs", "uge")
    program = "qconf"
    settings = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
    command_variables = {"SGE_SINGLE_LINE": "1"}  # noqa: RUF012
    forwarded = ("SGE_JOB_SPOOL_DIR",)
    hints = ("JOB_ID",)
    variables = ("SGE_TASK_ID",)
    needs_root_ssh = True
    globus_name = "sge"
    globus_id = r"([0-9]{1,18})(\.[0-9]+)?"  # 12.0, or 12.3 for an array's task

    def is_its_tmpdir(self, job: Job, name: str) -> bool:
        return name.startswith(f"{job.id}.") and name.endswith(f".{job.queue}")  # 12.1.all.q

    def marks_of(self, environment: Mapping[str, str]) -> tuple[str, ...]:
        """Each node and task has a folder of its own, under the same job's name."""
        _, is_folder, job = environment.get("SGE_JOB_SPOOL_DIR", "").rpartition("/active_jobs/")
        return (job_mark(*job.partition("/")[0].partition(".")[::2]),) if is_folder else ()

    def job_named(self, environment: Mapping[str, str]) -> Name | None:
        folder = environment.get("SGE_JOB_SPOOL_DIR", "").rpartition("/active_jobs/")[2]
        if not (found := re.fullmatch(r"(\d{1,10})\.(\d{1,10})(/.*)?", folder, re.ASCII)):
            return None
        job_id, task = found[1], found[2]
        is_array = task != "1" or environment.get("SGE_TASK_ID") == "1"
        return Name(
            NAME, job_id, task, f"{job_id}.{task}" if is_array else job_id, job_mark(job_id, task)
        )

    def mark_of(self, job: Job) -> str:
        return job_mark(job.id, job.task)

    def wiring(self) -> Wiring:
        queues = noted.queues if (noted := read_notes()) else {}
        return {name: OBSERVE if queue.observe else ENFORCE for name, queue in queues.items()}

    def running_jobs(self) -> base.RunningJobs:
        from jobreaper.schedulers.sge import running_jobs

        return running_jobs

    def server(self) -> base.Server:
        from jobreaper.schedulers.sge import server

        return server

    def installer(self) -> base.Installer:
        from jobreaper.schedulers.sge import install

        return install

    def limits(self) -> base.Limits:
        from jobreaper.schedulers.sge import limits

        return limits

    def accounting(self) -> base.Accounting:
        from jobreaper.schedulers.sge import past_jobs

        return past_jobs

    def history(self) -> base.History:
        from jobreaper.schedulers.sge import server

        return server

    def drain(self) -> base.Drain:
        from jobreaper.schedulers.sge import server

        return server

    def central_wiring(self) -> base.CentralWiring:
        from jobreaper.schedulers.sge import install

        return install

    def wiring_by_hand(self, tracked: TrackedJob, installed: Wiring) -> Wiring:
        """Each queue has its own `terminate_method`, so `install` may have wired only others."""
        return {tracked.job.queue or EVERY_QUEUE: ENFORCE, **installed}

    def continue_supervisor(self, tracked: TrackedJob) -> str:
        from jobreaper.schedulers.sge import running_jobs

        return running_jobs.continue_shepherd(tracked)

    def reviser(self, job: Job, facts: Any) -> base.Revise:
        from jobreaper.schedulers.sge import server

        return server.reviser(job, facts)

    def events_of_unseen_end(self, tracked: TrackedJob) -> list[Event]:
        from jobreaper.schedulers.sge import logs

        return logs.events_of_unseen_end(tracked)

    def ask_causes(
        self, ends: Sequence[base.RecordedEnd], patience: float
    ) -> dict[base.RecordedEnd, base.Answer]:
        from jobreaper.schedulers.sge import qmaster

        return qmaster.ask_causes(ends, patience)

    def trial_command(self, name: str, host: str, queue: str) -> list[str]:
        options = f"-terse -N {name} -S /bin/sh -wd / -j y -o /dev/null -q {queue or '*'}@{host}"
        return ["qsub", *options.split()]


GRID_ENGINE = GridEngine()
