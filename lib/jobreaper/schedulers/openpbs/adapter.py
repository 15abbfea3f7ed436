"""OpenPBS's adapter, and what hooks read of a job and of this node's wiring."""

from __future__ import annotations

from collections.abc import Sequence

from jobreaper.config.policy import Wiring
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Job, TrackedJob
from jobreaper.schedulers import base, pbs
from jobreaper.schedulers.openpbs import NAME
from jobreaper.state import install_notes


class Details(NamedTuple):
    """The first two are those of `pbs.Details`."""

    mom_priv: str
    leader: Sequence[int] | None
    walltime: int | None = None  # its limit at its start, in seconds
    deleted: float = 0.0  # when the server asked for that, in seconds since the epoch


def details_of(tracked: TrackedJob) -> Details:
    return Details(*tracked.details)


def mom_priv() -> str:
    settings = pbs.openpbs_settings()
    return f"{settings.get('PBS_MOM_HOME') or settings.get('PBS_HOME', '/var/spool/pbs')}/mom_priv"


class OpenPbs(pbs.Pbs):
    name = NAME
    title = "OpenPBS"
    details = Details
    traced_exits = ('comm == "job_starter"', 'comm == "pbs_mom"')
    daemons = ("pbs_mom", "pbs_server.bin", "pbs_sched", "pbs_comm", "pbs_ds_monitor")
    service_words = ("pbs",)
    program = pbs.OPENPBS_PROGRAM
    replaces = "torque"
    settings = ("PBS_CONF_FILE", "PBS_SERVER", "PBS_DEFAULT")
    lists_every_job = False  # not those that are suspended

    def homes(self) -> list[str]:
        settings = pbs.openpbs_settings()
        return list(filter(None, (settings.get("PBS_MOM_HOME"), settings.get("PBS_HOME"))))

    def is_its_tmpdir(self, job: Job, name: str) -> bool:
        return name == f"pbs.{job.label}"

    def wiring(self) -> Wiring:
        return install_notes.modes_of(NAME) or {}

    def running_jobs(self) -> base.RunningJobs:
        from jobreaper.schedulers.openpbs import running_jobs

        return running_jobs

    def server(self) -> base.Server:
        from jobreaper.schedulers.openpbs import server

        return server

    def installer(self) -> base.Installer:
        from jobreaper.schedulers.openpbs import install

        return install

    def central_wiring(self) -> base.CentralWiring:
        from jobreaper.schedulers.openpbs import server_hook

        return server_hook

    def limits(self) -> base.Limits:
        from jobreaper.schedulers.openpbs import limits

        return limits

    def accounting(self) -> base.Accounting:
        from jobreaper.schedulers.openpbs.past_jobs import PAST_JOBS

        return PAST_JOBS

    def history(self) -> base.History:
        from jobreaper.schedulers.openpbs import past_jobs

        return past_jobs

    def drain(self) -> base.Drain:
        from jobreaper.schedulers.openpbs import server

        return server

    def holds_attempt(self, tracked: TrackedJob, ended: Job) -> bool:
        from jobreaper.schedulers.openpbs import running_jobs

        return running_jobs.holds_attempt(tracked, ended)

    def ask_causes(
        self, ends: Sequence[base.RecordedEnd], patience: float
    ) -> dict[base.RecordedEnd, base.Answer]:
        from jobreaper.schedulers.openpbs import past_jobs

        return past_jobs.ask_causes(ends, patience)

    def trial_command(self, name: str, host: str, queue: str) -> list[str]:
        place = f"select=1:host={host.partition('.')[0]}"
        options = f"-f -N {name} -j oe -o /dev/null -l {place} -l walltime=120"
        return ["qsub", *options.split(), *["-q", queue] * bool(queue)]


OPENPBS = OpenPbs()
