"""HTCondor's adapter, and what hooks read of a job and of this node's wiring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jobreaper.config.policy import EVERY_QUEUE, Wiring
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Event, Job, TrackedJob, mark
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Name
from jobreaper.schedulers.htcondor import NAME
from jobreaper.state import install_notes

_SHAPE = {"mode": install_notes.MODE, "drop_in": str, "starter_log": str}
WRAPPER_NAME = "job_wrapper"
_SCRATCH = "_CONDOR_SCRATCH_DIR"
_FORWARDED = "JOBREAPER_CONDOR_JOB"  # the wrapper sets it to the GlobalJobId


class Notes(NamedTuple):
    mode: str
    drop_in: str
    starter_log: str  # a slot's has its name after a dot


def read_notes() -> Notes | None:
    stored = install_notes.read(NAME, _SHAPE)
    return Notes(*(stored[field] for field in Notes._fields)) if stored else None


def folder_mark(path: str) -> str:
    """Good only while the starter lives: the folder is named after its pid."""
    return mark(_SCRATCH, path.rpartition("/")[2])  # the path above may be spelt through a link


class Details(NamedTuple):
    """What is kept of a tracked job that only HTCondor has."""

    starter: int  # its pid
    slot: str


def details_of(tracked: TrackedJob) -> Details:
    return Details(*tracked.details)


class HTCondor(base.Scheduler):
    name = NAME
    details = Details
    supervisors = ("condor_starter",)
    daemons = (
        *("condor_master", "condor_startd", "condor_procd", "condor_schedd", "condor_shadow"),
        *("condor_collecto", "condor_negotiat", "condor_shared_p"),
    )
    execution_daemons = ("condor_startd",)
    submit_daemons = ("condor_schedd",)
    accounts = ("condor",)
    service_words = ("condor",)
    has_queues = False
    unseen_account = ""  # no job has one
    program = "condor_config_val"
    settings = ("CONDOR_CONFIG",)
    forwarded = (_FORWARDED,)
    variables = (_SCRATCH,)
    lists_every_job = False  # only this node's
    globus_name = "condor"
    globus_id = r"([0-9]{1,18})(\.[0-9]+){0,2}"  # 012.000.000

    def marks_of(self, environment: Mapping[str, str]) -> tuple[str, ...]:
        if name := self.job_named(environment):
            return (name.mark,)
        return (folder_mark(environment[_SCRATCH]),) if environment.get(_SCRATCH) else ()

    def job_named(self, environment: Mapping[str, str]) -> Name | None:
        """Only for a job's ssh logins. Its own processes are known without asking its schedd."""
        from jobreaper.schedulers.htcondor import ad

        global_id = environment.get(_FORWARDED, "")
        if environment.get(_SCRATCH) or not (found := ad.split_global_id(global_id)):
            return None
        return Name(NAME, found.cluster, found.proc, global_id, mark("GlobalJobId", global_id))

    def mark_of(self, job: Job) -> str:
        return mark("GlobalJobId", job.name or job.label)

    def wiring(self) -> Wiring:
        return {EVERY_QUEUE: noted.mode} if (noted := read_notes()) else {}

    def running_jobs(self) -> base.RunningJobs:
        from jobreaper.schedulers.htcondor import running_jobs

        return running_jobs

    def server(self) -> base.Server:
        from jobreaper.schedulers.htcondor import server

        return server

    def installer(self) -> base.Installer:
        from jobreaper.schedulers.htcondor import install

        return install

    def limits(self) -> base.Limits:
        from jobreaper.schedulers.htcondor import limits

        return limits

    def node_names(self) -> set[str]:
        from jobreaper.schedulers.htcondor import server

        return server.node_names()

    def accounting(self) -> base.Accounting:
        from jobreaper.schedulers.htcondor import past_jobs

        return past_jobs

    def history(self) -> base.History:
        from jobreaper.schedulers.htcondor import server

        return server

    def without_hooks(self) -> base.WithoutHooks:
        from jobreaper.schedulers.htcondor import running_jobs

        return running_jobs

    def reviser(self, job: Job, facts: Any) -> base.Revise:
        from jobreaper.schedulers.htcondor import server

        return server.reviser(job, facts)

    def ask_causes(
        self, ends: Sequence[base.RecordedEnd], patience: float
    ) -> dict[base.RecordedEnd, base.Answer]:
        from jobreaper.schedulers.htcondor import schedd

        return schedd.ask_causes(ends, patience)

    def events_of_unseen_end(self, tracked: TrackedJob) -> list[Event]:
        from jobreaper.schedulers.htcondor import running_jobs

        return running_jobs.events_of_unseen_end(tracked)


HTCONDOR = HTCondor()
