"""Slurm's adapter, and what hooks read of a job and of this node's wiring."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from jobreaper.config.policy import Wiring
from jobreaper.light_typing import TYPE_CHECKING, NamedTuple
from jobreaper.model import Event, Job, Process, TrackedJob, mark
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Name
from jobreaper.schedulers.slurm import NAME, SLURMCTLD, SLURMD
from jobreaper.state import install_notes

if TYPE_CHECKING:
    from jobreaper.schedulers.slurm.conf import Conf

_CONFIGLESS = "/run/slurm/conf/slurm.conf"


def is_id(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) <= 10


def job_mark(job_id: str) -> str:
    return mark("SLURM_JOB", job_id)


class Details(NamedTuple):
    """What is kept of a tracked job that only Slurm has."""

    spool: str  # slurmd's
    log: str
    log_from: int  # the size of that log at the job's start
    restarts: str | None  # as the Prolog was told; None if there was no Prolog
    opaque_id: str


def details_of(tracked: TrackedJob) -> Details:
    return Details(*tracked.details)


def local_conf() -> Conf | None:
    """This host's slurm.conf, if it has one that can be read with its includes."""
    from jobreaper.schedulers.slurm.conf import USUAL_PATHS, Conf

    given = [os.environ.get("SLURM_CONF"), (install_notes.read(NAME) or {}).get("conf")]
    for conf in map(Conf, filter(None, (*given, *USUAL_PATHS, _CONFIGLESS))):
        with suppress(OSError):
            conf.value("ClusterName")
            return conf
    return None


class Slurm(base.Scheduler):
    name = NAME
    details = Details
    supervisors = ("slurmstepd",)
    daemons = (*SLURMD, *SLURMCTLD, "slurmdbd", "slurmrestd", "slurmscriptd", "sackd", "munged")
    execution_daemons = SLURMD
    accounts = ("slurm", "munge")
    service_words = ("slurm",)
    job_cgroups = (r"slurmstepd\.scope/job_(\d+)", r"^freezer:/slurm[^/]*/uid_\d+/job_(\d+)")
    task_clients = ("srun",)
    adopted_logins = "/step_extern"
    program = "scontrol"
    settings = ("SLURM_CONF",)
    # Not Slurm's own: in an ssh session those would change what srun and MPI libraries do.
    forwarded = ("JOBREAPER_SLURM_JOB",)
    hints = ("SLURM_JOB_ID",)
    variables = ("SLURMD_NODENAME", "SLURM_SCRIPT_CONTEXT", "SLURM_JOBID")
    tells_hooks_names = False
    globus_name = "slurm"
    globus_id = r"([0-9]{1,18})"

    def marks_of(self, environment: Mapping[str, str]) -> tuple[str, ...]:
        name = self.job_named(environment)
        return (name.mark,) if name else ()

    def job_named(self, environment: Mapping[str, str]) -> Name | None:
        """Only slurmd sets its node's name. `sbatch` passes ours on from the job that submits."""
        if environment.get("SLURM_SCRIPT_CONTEXT", "").endswith("_slurmd"):
            return None  # a site's Prolog or Epilog has started it
        variable = "SLURM_JOB_ID" if "SLURMD_NODENAME" in environment else self.forwarded[0]
        job_id = environment.get(variable, "")
        # Slurm sets both. A script that keeps a child job's id in one of them is not that job.
        if variable == "SLURM_JOB_ID" and environment.get("SLURM_JOBID", job_id) != job_id:
            return None
        return Name(NAME, job_id, "", job_id, job_mark(job_id)) if is_id(job_id) else None

    def mark_of(self, job: Job) -> str:
        return job_mark(job.id)

    def wiring(self) -> Wiring:
        return install_notes.modes_of(NAME) or {}

    def running_jobs(self) -> base.RunningJobs:
        from jobreaper.schedulers.slurm import running_jobs

        return running_jobs

    def server(self) -> base.Server:
        from jobreaper.schedulers.slurm import server

        return server

    def installer(self) -> base.Installer:
        from jobreaper.schedulers.slurm import install

        return install

    def limits(self) -> base.Limits:
        from jobreaper.schedulers.slurm import limits

        return limits

    def own_config(self) -> base.OwnConfig:
        from jobreaper.schedulers.slurm import install

        return install

    def accounting(self) -> base.Accounting:
        from jobreaper.schedulers.slurm import past_jobs

        return past_jobs

    def history(self) -> base.History:
        from jobreaper.schedulers.slurm import server

        return server

    def drain(self) -> base.Drain:
        from jobreaper.schedulers.slurm import server

        return server

    def hosts_of_nodes(self) -> dict[str, str]:
        from jobreaper.schedulers.slurm import server

        return server.hosts_of_nodes()

    def site_accounts(self) -> list[str]:
        """The controller runs as the SlurmUser."""
        conf = local_conf()
        return [conf.value("SlurmUser", "root")] if conf else []

    def held_up_jobs(self, processes: Sequence[Process], patience: float) -> set[str]:
        from jobreaper.schedulers.slurm import running_jobs

        return running_jobs.held_up(processes, patience)

    def events_of_unseen_end(self, tracked: TrackedJob) -> list[Event]:
        from jobreaper.schedulers.slurm import logs

        return logs.events_of_unseen_end(tracked)

    def ask_causes(
        self, ends: Sequence[base.RecordedEnd], patience: float
    ) -> dict[base.RecordedEnd, base.Answer]:
        from jobreaper.schedulers.slurm import accounting

        return accounting.ask_causes(ends, patience)

    def recorded_labels(self, label: str) -> dict[str, str]:
        if label.isdecimal() and not local_conf():
            return {}  # this is no Slurm cluster, though the commands may be installed
        from jobreaper.schedulers.slurm import arrays

        return arrays.own_ids(label)

    def trial_command(self, name: str, host: str, queue: str) -> list[str]:
        options = f"--parsable -J {name} -o /dev/null -D / -t 2 -w {host.partition('.')[0]}"
        return ["sbatch", *options.split(), *["-p", queue] * bool(queue)]


SLURM = Slurm()
