"""Torque's adapter, and what hooks read of a job and of this node's wiring."""

from __future__ import annotations

from collections.abc import Sequence

from jobreaper.config.policy import POLICY_ALONE, Wiring
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Job, TrackedJob
from jobreaper.schedulers import base, pbs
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


class Torque(pbs.Pbs):
    name = NAME
    title = "Torque"
    traced_exits = (
        *('comm == "job_starter"', 'comm == "pbs_mom"'),
        *('(COMM == "bash" && comm == "bash")', 'COMM ~ "*.SC"'),  # its shells
    )
    details = pbs.Details
    daemons = ("pbs_mom", "pbs_server", "pbs_sched", "pbs_comm", "trqauthd", "maui", "moab")
    service_words = ("pbs", "torque")
    program = "pbsnodes"
    program_of_heir = pbs.OPENPBS_PROGRAM
    settings = ("PBS_HOME", "PBS_DEFAULT")
    lists_every_job = False  # not those that are suspended
    globus_name = "pbs"
    globus_id = r"([0-9]{1,18})(\[[0-9]*\])?(\.[\w.-]+)?"  # 12.server
    ids_name_server = True

    def is_its_tmpdir(self, job: Job, name: str) -> bool:
        return name == job.label

    def homes(self) -> list[str]:
        from jobreaper.schedulers.torque import mom

        return mom.homes()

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
        from jobreaper.schedulers.torque.past_jobs import PAST_JOBS

        return PAST_JOBS

    def history(self) -> base.History:
        from jobreaper.schedulers.torque import server

        return server

    def drain(self) -> base.Drain:
        from jobreaper.schedulers.torque import server

        return server

    def wiring_by_hand(self, tracked: TrackedJob, installed: Wiring) -> Wiring:
        """Such hooks serve every queue, until `install` or `uninstall` takes them away."""
        if tracked.details:
            mom_priv = pbs.details_of(tracked).mom_priv
            hooks = (f"{mom_priv}/{name}" for name in ("epilogue", "epilogue.parallel"))
            if not any(map(hook_files.is_our_command, hooks)):
                return installed
        return installed or POLICY_ALONE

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
