"""Torque's adapter, and what hooks read of a job and of this node's wiring."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from jobreaper.config.policy import POLICY_ALONE, Wiring
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Job, TrackedJob, mark
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Name
from jobreaper.schedulers.torque import NAME
from jobreaper.state import install_notes
from jobreaper.wiring import hook_files

_SHAPE = {"mom_priv": str, "modes": {str: install_notes.MODE}, "links": {str: str}}


class Notes(NamedTuple):
    mom_priv: str
    modes: dict[str, str]  # by queue
    links: dict[str, str]  # where the site's hooks that were links pointed


def read_notes() -> Notes | None:
    stored = install_notes.read(NAME, _SHAPE)
    return Notes(*(stored[field] for field in Notes._fields)) if stored else None


def cookie_mark(cookie: str) -> str:
    return mark("PBS_JOBCOOKIE", cookie)


def job_mark(label: str) -> str:
    """For a process that has the job's id and any cookie. We may not know the job's own cookie."""
    return mark("PBS_JOB", label)


class Details(NamedTuple):
    """What is kept of a tracked job that only Torque has."""

    mom_priv: str
    leader: Sequence[int] | None  # pid and start of the MOM's fork that became the job


def details_of(tracked: TrackedJob) -> Details:
    return Details(*tracked.details)


class Torque(base.Scheduler):
    name = NAME
    traced_exits = (
        *('comm == "job_starter"', 'comm == "pbs_mom"'),
        *('(COMM == "bash" && comm == "bash")', 'COMM ~ "*.SC"'),  # its shells
    )
    details = Details
    daemons = ("pbs_mom", "pbs_server", "pbs_sched", "pbs_comm", "trqauthd", "maui", "moab")
    execution_daemons = ("pbs_mom",)
    service_words = ("pbs", "torque")
    program = "pbsnodes"
    settings = ("PBS_HOME", "PBS_DEFAULT")
    forwarded = ("PBS_JOBCOOKIE", "PBS_JOBID")
    hints = ("PBS_JOBID",)
    run_variables = ("PBS_JOBCOOKIE",)
    lists_every_job = False  # not those that are suspended
    needs_root_ssh = True
    globus_name = "pbs"
    globus_id = r"([0-9]{1,18})(\[[0-9]*\])?(\.[\w.-]+)?"  # 12.server
    ids_name_server = True

    def is_its_tmpdir(self, job: Job, name: str) -> bool:
        return name == job.label

    def marks_of(self, environment: Mapping[str, str]) -> tuple[str, ...]:
        if not (cookie := environment.get("PBS_JOBCOOKIE")):
            return ()
        label = environment.get("PBS_JOBID")
        return (cookie_mark(cookie), *([job_mark(label)] if label else []))

    def job_named(self, environment: Mapping[str, str]) -> Name | None:
        label = environment.get("PBS_JOBID", "") if environment.get("PBS_JOBCOOKIE") else ""
        found = re.fullmatch(r"(\d[\w-]{0,20})(?:\[(\d{1,10})\])?\.[\w.-]{1,200}", label, re.ASCII)
        return Name(NAME, found[1], found[2] or "", label, job_mark(label)) if found else None

    def mark_of(self, job: Job) -> str:
        return job_mark(job.label)

    def wiring(self) -> Wiring:
        return noted.modes if (noted := read_notes()) else {}

    def running_jobs(self) -> base.RunningJobs:
        from jobreaper.schedulers.torque import running_jobs

        return running_jobs

    def server(self) -> base.Server:
        from jobreaper.schedulers.torque import server

        return server

    def installer(self) -> base.Installer:
        from jobreaper.schedulers.torque import install

        return install

    def limits(self) -> base.Limits:
        from jobreaper.schedulers.torque import limits

        return limits

    def accounting(self) -> base.Accounting:
        from jobreaper.schedulers.torque import past_jobs

        return past_jobs

    def history(self) -> base.History:
        from jobreaper.schedulers.torque import server

        return server

    def drain(self) -> base.Drain:
        from jobreaper.schedulers.torque import server

        return server

    def hints_of(self, job: Job) -> tuple[str, ...]:
        return (mark("PBS_JOBID", job.label),)

    def wiring_by_hand(self, tracked: TrackedJob, installed: Wiring) -> Wiring:
        """Such hooks serve every queue, until `install` or `uninstall` takes them away."""
        if tracked.details:
            mom_priv = details_of(tracked).mom_priv
            hooks = (f"{mom_priv}/{name}" for name in ("epilogue", "epilogue.parallel"))
            if not any(map(hook_files.is_our_command, hooks)):
                return installed
        return installed or POLICY_ALONE

    def has_files_of(self, name: Name) -> bool:
        from jobreaper.schedulers.torque import running_jobs

        return running_jobs.has_files_of(name)

    def holds_attempt(self, tracked: TrackedJob, ended: Job) -> bool:
        from jobreaper.schedulers.torque import running_jobs

        return running_jobs.holds_attempt(tracked, ended)

    def ask_causes(
        self, ends: Sequence[base.RecordedEnd], patience: float
    ) -> dict[base.RecordedEnd, base.Answer]:
        from jobreaper.schedulers.torque import requests

        return requests.ask_causes(ends, patience)

    def trial_command(self, name: str, host: str, queue: str) -> list[str]:
        options = f"-N {name} -j oe -o /dev/null -d / -l nodes={host},walltime=120"
        return ["qsub", *options.split(), *["-q", queue] * bool(queue)]


TORQUE = Torque()
