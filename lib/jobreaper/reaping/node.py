"""What else on the node bears on a decision: its daemons, and who started whom. Pure."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from jobreaper import model
from jobreaper.model import Accounts, Job, Process, ProcessId
from jobreaper.reaping.attribution import Index, Logins, has_tag
from jobreaper.schedulers import base

# Names are as the kernel has them, cut at 15 bytes.
SUPERVISORS = frozenset(base.gathered(lambda each: each.supervisors))
SCHEDULER_DAEMONS = frozenset(base.gathered(lambda each: each.daemons))
SSHD = frozenset(("sshd", "sshd-session", "sshd-auth", "dropbear"))
SERVICE_MANAGERS = frozenset(
    (
        *("systemd", "init", "dbus-daemon", "dbus-broker", "dbus-broker-lau"),
        *("cron", "crond", "anacron", "atd", "inetd", "xinetd"),
        *("supervisord", "runsvdir", "runsv", "s6-svscan", "s6-supervise", "monit"),
        *("dockerd", "containerd", "containerd-shim"),
    )
)
DAEMONS = SUPERVISORS | SCHEDULER_DAEMONS | SSHD | SERVICE_MANAGERS

# A user's own service manager, which runs under her uid.
_USER_MANAGER = ("systemd", "(sd-pam)")
# A system service with one of these words in its name starts jobs or logins, and so holds them.
_STARTS_JOBS = ("ssh", "dropbear", *base.gathered(lambda each: each.service_words))
_LOGINS_CGROUP = f"/{model.CGROUP_PREFIX}login-"
_INHERITED = (model.CGROUP, model.GROUP, model.TAG, model.ANCESTRY)


class Node:
    """`processes` must hold the ancestors of each process that is to be judged.

    `own_cgroups` are those that we ourselves run in. We may run inside a job, as a user's `run`
    does, and then what we started lies in that job's cgroup too.
    """

    def __init__(
        self,
        processes: Sequence[Process],
        jobs: Sequence[Job],
        accounts: Accounts,
        logins: Logins | None = None,
        own_cgroups: Collection[str] = (),
    ) -> None:
        self.accounts = accounts
        self.index = Index(jobs, logins or {})
        self.supervisors = {each for job in jobs for each in job.tracking.supervisors}
        self._processes = processes
        self._own_cgroups = own_cgroups
        self._launchers: dict[int, Process | None] = {}
        self._supervisors_by_job: dict[tuple[str, ...], set[ProcessId]] = defaultdict(set)
        for job in jobs:
            for name in (job.identity, job.identity[:3]):
                self._supervisors_by_job[name].update(job.tracking.supervisors)

    def is_daemon(self, process: Process) -> bool:
        """A user can give her process any name, so the name counts only with a system account."""
        if process.name in _USER_MANAGER and not (
            process.tag or _innermost_job(process) or process.login in self.index.logins
        ):
            return True
        return process.name in DAEMONS and self.accounts.is_system(process.uid)

    def is_jobs_sshd(self, process: Process, job: Job) -> bool:
        """An sshd that the scheduler has started to carry this interactive job, or a fork of it.

        A script of the site's may stand between the supervisor and it, but none of the owner's.
        """
        above: Process | None = process if process.name in SSHD else None
        while above and (above.name in SSHD or self._is_sites_script(above, job)):
            above = self.parent_of(above)
        return above is not None and self.is_supervisor(above, job)

    def is_supervisor(self, process: Process, job: Job) -> bool:
        """The job's shepherd or the like. It may be a fork, or stand below a site's wrapper."""
        names = _supervisor_names(job)
        known = self._supervisors_of(job)
        above: Process | None = process
        while above and above.name in names and self.accounts.is_system(above.uid):
            may_be_its = job.tracking.supervisors_unknown and above.id not in self.supervisors
            if above.id in known or may_be_its:
                return True
            above = self.launcher_of(above)
        return above is not None and above is not process and above.id in known

    def is_started_for(self, job: Job, launcher: Process) -> bool:
        """Whether what `launcher` starts can be this job's, as far as the launcher tells."""
        if launcher.id in self._supervisors_of(job):
            return True
        if _supervisor_names(job):
            return self.is_supervisor(launcher, job) or self.is_jobs_sshd(launcher, job)
        return launcher.name in _daemon_names(job)  # it starts all jobs itself

    def launcher_of(self, process: Process) -> Process | None:
        """The nearest daemon or supervisor above it. Init adopts anybody's orphans, so is none."""
        line = []
        while process.pid not in self._launchers:
            line.append(process.pid)
            self._launchers[process.pid] = None
            if not (parent := self.parent_of(process)):
                break
            if parent.id in self.supervisors or self.is_daemon(parent):
                self._launchers[process.pid] = parent
            else:
                process = parent
        found = self._launchers[process.pid]
        self._launchers.update(dict.fromkeys(line, found))
        return found

    def parent_of(self, process: Process) -> Process | None:
        parent = self._by_pid.get(process.ppid) if process.ppid > 1 else None
        return parent if parent and parent.start <= process.start else None

    def ancestors_of(self, process: Process) -> list[Process]:
        """Up to its launcher, nearest first."""
        launcher, line = self.launcher_of(process), [process]
        while (parent := self.parent_of(line[-1])) and parent != launcher and parent not in line:
            line.append(parent)
        return line[1:]

    def first_daemon_of(self, job: Job) -> int | None:
        """When the job first started a daemon that lives, or was seen at its end, in ticks."""
        living = (each.start for each in self._daemons_of_jobs.get(job.key, ()))
        return min(filter(None, (job.tracking.daemon_since, *living)), default=None)

    def has_restarted_scheduler(self, job: Job) -> bool:
        daemons = self._daemons_of_jobs.get(job.key, ())
        return any(each.name in _daemon_names(job) for each in daemons)

    def first_daemon_in_login_of(self, process: Process) -> int | None:
        """Likewise for its login, whose cgroup or audit session a daemon hands on."""
        return self._first_daemons_in_logins.get(_login_of(process))

    def may_be_daemons_orphan(self, process: Process) -> bool:
        """A subreaper above a daemon adopts its orphans, which are in other sessions."""
        parent = self.parent_of(process)
        if not parent or parent.sid == process.sid:
            return False
        return any(start <= process.start for start in self._daemons_below.get(parent.pid, ()))

    def is_in_other_jobs_cgroup(self, process: Process, job: Job) -> bool:
        """By the cgroup's name, so that the other job need not be known to us."""
        ours = (*self._own_cgroups, job.tracking.outer_cgroup)
        if innermost := _innermost_job(process):
            if innermost == job.tracking.cgroup:
                return False
            is_nested = bool(job.tracking.cgroup) and innermost.startswith(
                f"{job.tracking.cgroup}/"
            )
            if is_nested or not is_around(innermost, ours):
                return True
        paths = [each for each in (process.cgroup, process.freezer) if each not in ours]
        return any(found != (job.scheduler, job.id) for found in _schedulers_jobs(paths))

    def is_in_some_job(self, process: Process) -> bool:
        """By any sign of a job, known to us or not."""
        paths = (process.cgroup, process.freezer)
        if process.tag or _innermost_job(process) or _schedulers_jobs(paths):
            return True
        launcher = self.launcher_of(process)
        return launcher is not None and launcher.name in SUPERVISORS | SCHEDULER_DAEMONS

    @cached_property
    def _by_pid(self) -> dict[int, Process]:
        return {process.pid: process for process in self._processes}

    @cached_property
    def _daemons_of_jobs(self) -> dict[str, list[Process]]:
        """By the job's key: the daemons that it started."""
        started = defaultdict(list)
        for daemon in (each for each in self._processes if each.name in DAEMONS):
            if not self.is_daemon(daemon):
                continue
            for job, evidence in self.index.claims(daemon, {}):
                if evidence in _INHERITED and not self._is_schedulers_own(daemon, job, evidence):
                    started[job.key].append(daemon)
        return started

    @cached_property
    def _first_daemons_in_logins(self) -> dict[str, int]:
        """An sshd does not count: each login that it starts is one of its own."""
        first: dict[str, int] = {}
        for each in self._processes:
            if (login := _login_of(each)) and each.name not in SSHD and self.is_daemon(each):
                first[login] = min(each.start, first.get(login, each.start))
        return first

    @cached_property
    def _daemons_below(self) -> dict[int, list[int]]:
        """By pid: when each daemon below that process started."""
        starts = defaultdict(list)
        for daemon in (each for each in self._processes if each.name in DAEMONS):
            for above in self.ancestors_of(daemon) if self.is_daemon(daemon) else ():
                starts[above.pid].append(daemon.start)
        return starts

    def _is_sites_script(self, process: Process, job: Job) -> bool:
        is_systems = process.uid != job.uid and self.accounts.is_system(process.uid)
        return is_systems and process.id not in self.supervisors and not self.is_daemon(process)

    def _supervisors_of(self, job: Job) -> set[ProcessId]:
        """Those of its attempt. A person who names a running job means whichever attempt runs."""
        is_one_attempt = job.tracking.supervisors or job.tracking.until
        return self._supervisors_by_job[job.identity if is_one_attempt else job.identity[:3]]

    def _is_schedulers_own(self, daemon: Process, job: Job, evidence: str) -> bool:
        """The scheduler itself puts some of its processes into a job."""
        if evidence == model.TAG:  # another job's supervisor may have it, from a restarted daemon
            job = job.tracked_by(supervisors_unknown=False)
        is_in_schedulers_cgroup = evidence == model.CGROUP and not job.has_our_cgroup
        return (
            self.is_supervisor(daemon, job)
            or self.is_jobs_sshd(daemon, job)
            or (is_in_schedulers_cgroup and daemon.name in _supervisor_names(job))
            or (is_in_schedulers_cgroup and _is_adopted_login(daemon, job))
            or (daemon.sid == job.tracking.session and daemon.name in _daemon_names(job))
        )


def is_around(cgroup: str, others: Collection[str]) -> bool:
    """Whether it is one of the others, or holds one."""
    return any(f"{each}/".startswith(f"{cgroup}/") for each in others)


def is_in_service(process: Process) -> bool:
    """Whether systemd counts it as part of a service, other than one that starts jobs or logins."""
    slices, _, unit = process.service.rpartition("/")
    is_users = "/user@" in slices or unit.startswith("user@")
    return is_users or (bool(unit) and not any(word in unit.lower() for word in _STARTS_JOBS))


def _is_adopted_login(daemon: Process, job: Job) -> bool:
    scheduler = base.find(job.scheduler)
    place = scheduler.adopted_logins if scheduler else ""
    is_there = place != "" and (place in daemon.cgroup or place in daemon.freezer)
    return is_there and daemon.name in SSHD and not has_tag(daemon, job)


def _login_of(process: Process) -> str:
    """A hook reads the login of the owner's processes only, but the cgroup of all."""
    return process.cgroup if _LOGINS_CGROUP in process.cgroup else process.login


def _innermost_job(process: Process) -> str:
    """The innermost of the cgroups that we have made for jobs, of those that hold the process."""
    path = process.cgroup if model.CGROUP_PREFIX in process.cgroup else ""
    while path and not model.is_jobs_cgroup(path):
        path = path.rpartition("/")[0]
    return path


def _schedulers_jobs(paths: Collection[str]) -> list[tuple[str, str]]:
    """The scheduler and the id of each job that a scheduler has named one of these cgroups for."""
    return [
        (scheduler.name, found[1])
        for scheduler in base.every()
        for pattern in scheduler.job_cgroups
        for path in paths
        if "job" in path and (found := re.search(pattern, path))
    ]


def _supervisor_names(job: Job) -> tuple[str, ...]:
    return scheduler.supervisors if (scheduler := base.find(job.scheduler)) else ()


def _daemon_names(job: Job) -> tuple[str, ...]:
    return scheduler.daemons if (scheduler := base.find(job.scheduler)) else ()
