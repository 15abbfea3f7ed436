"""A node's seeded history: what its admin has set up, and what its users and jobs then do.

Nothing here asks the gate anything. Whose a process is follows from who started it for whom.
"""

from __future__ import annotations

from random import Random

from jobreaper.model import CGROUP_PREFIX, Accounts
from jobreaper.schedulers import marks
from jobreaper.state.login_claims import Claim
from tests.reaping.simulated_kernel import Kernel
from tests.reaping.simulated_schedulers import (
    JOBS_HOST,
    OTHER_HOST,
    SCHEDULERS,
    GridEngine,
    Slurm,
    Standalone,
    Torque,
)

ROOT, BACKUP, SLURM, ANA, BEN, LARGE_UID, SMALL_UID = 0, 34, 64030, 1000, 1001, 1_500_000_123, 512
NAMES = {
    ROOT: "root",
    BACKUP: "backup",
    SLURM: "slurm",
    ANA: "ana",
    BEN: "ben",
    LARGE_UID: "cleo",
    SMALL_UID: "dev",
}
SYSTEM_UIDS = (ROOT, BACKUP, SLURM)
PEOPLE = (ANA, BEN, LARGE_UID, SMALL_UID)  # the last two are from a directory
SUBORDINATE = {ANA: (range(100_000, 165_536),), BEN: (range(165_536, 231_072),)}
ACCOUNTS = Accounts(
    local=frozenset((*SYSTEM_UIDS, ANA, BEN)),
    of_schedulers=frozenset((SLURM,)),
    subordinate=SUBORDINATE,
)
QUEUES = ("short", "long", "test")

_UNITS = {"sge_execd": "gridengine-exec", "condor_startd": "condor", "sshd": "ssh"}


class History:
    names = NAMES

    def __init__(self, seed):
        self.random = Random(seed)
        self.kernel = Kernel(self.random)
        chance, pick = self.chance, self.pick
        self.has_cgroups = chance(0.6)
        self.has_tags = chance(0.7)  # not where the site has set that limit
        self.has_systemd = chance(0.5)
        self.has_audit = chance(0.6)
        self.has_pam_hook = self.has_cgroups and chance(0.4)
        self.has_site_prolog = chance(0.25)
        self.nests_cgroups = chance(0.3)  # as releases up to 0.2 did, below a restarted daemon
        self.proctrack = pick(("linuxproc", "cgroup"))
        self.schedulers = [pick((*SCHEDULERS, GridEngine, Torque, Slurm))]
        if chance(0.1):
            self.schedulers.append(pick(SCHEDULERS))
        self.wired_queues = [queue for queue in (*QUEUES, "") if chance(0.75)]
        # Mostly one user, as it is her own other work that is hard to tell from her job.
        usual = pick((*PEOPLE, ANA, ANA, ROOT, ROOT, pick(SYSTEM_UIDS)))
        self._users = (usual, usual, usual, pick(PEOPLE), pick((*PEOPLE, ROOT)))
        self.runs = []
        self.workers = []  # the processes that may do something next
        self.claims = {}  # by uid and login, as sshrc notes them
        self.claimants = {}  # by login: the job run that opened it
        self.daemons = {}
        self.restarted = []
        self._managers = {}
        self._last_id = 0
        for name in dict.fromkeys(("sshd", "cron", "atd", *(e.daemon for e in self.schedulers))):
            self._start_service(name)
        self._submit(None)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return choices[int(self.random.random() * len(choices))]

    def go_on(self, steps):
        for _ in range(steps):
            self.kernel.wait()
            self.workers = [each for each in self.workers if self.kernel.lives(each)]
            if self.workers:
                self.pick(_EVENTS)(self, self.pick(self.workers))
            else:
                self._submit(None)

    def login_of(self, task):
        """As kernel/sessions.py names it."""
        _, found, rest = task.cgroup.rpartition(f"/{CGROUP_PREFIX}login-")
        if found:
            return f"cgroup-{rest.partition('/')[0]}"
        if task.audit and task.audit[0] == task.uid:
            return f"audit-{task.audit[1]}"
        client = task.env.get("SSH_CONNECTION", "").split()[:2]
        return "from-" + "-".join(client) if client else ""

    # What any process may do.

    def _fork(self, task):
        self.workers.append(self.kernel.fork(task, "work"))

    def _detach(self, task):
        self.workers.append(self.kernel.daemonize(task, "stray"))

    def _exit(self, task):
        if all(task is not run.script for run in self.runs):
            self.kernel.exit(task)

    def _clear_variables(self, task):
        self._start(task, "work", "cleared its variables", env={})

    def _take_daemons_name(self, task):
        """Her own sshd or supervisord serves only her."""
        if task.uid in PEOPLE:
            self._start(task, self.pick(("sshd", "supervisord", "slurmd")), "took a daemon's name")

    def _start_container(self, task):
        if task.uid in SUBORDINATE:
            uid = SUBORDINATE[task.uid][0][4]
            self._start(task, "sleep", "took a subordinate uid", uid=uid, groups=(), env={})

    def _run_setuid_program(self, task):
        groups = self.pick((task.groups, ()))
        if task.uid in PEOPLE:
            self._start(task, "fusermount", "became root", uid=ROOT, groups=groups)

    def _become_another_person(self, task):
        """By sudo. The design counts what she then runs as that person's."""
        uid = self.pick(PEOPLE)
        if uid != task.uid and task.uid in NAMES and not task.works_for[1:]:
            sudo = self.kernel.fork(task, "sudo", uid=ROOT)
            sudo.note("became root")
            self._start(sudo, "work", "became another person", uid=uid, groups=(), env={})

    def _enter_scope(self, task):
        """`systemd-run --user --scope`, as podman and tmux do."""
        if self.has_systemd and task.uid in PEOPLE:
            path = f"{self._manager(task.uid).service}/app.slice/run-{self.kernel.now}.scope"
            self._start(task, "work", "left its cgroup", **self._in_unit(path))

    def _start(self, parent, name, change, **changed):
        start = self.pick((self.kernel.fork, self.kernel.daemonize))
        child = start(parent, name, **changed)
        child.note(change)
        self.workers.append(child)

    # Jobs.

    def _submit(self, task):
        self._start_job(self.pick(self.schedulers), self.pick(self._users), {})

    def _submit_with_variables(self, task):
        """`qsub -V`, and what `sbatch` does by default."""
        if task.uid in NAMES:
            kind = self.pick(self.schedulers)
            self._start_job(kind, task.uid, task.env, change="was submitted with variables")

    def _keep_childs_id(self, task):
        """`SLURM_JOB_ID=$(sbatch --parsable ...)`, in a script that works on."""
        if task.uid in NAMES:
            run = self._start_job(self.pick(self.schedulers), task.uid, {})
            env = {**task.env, run.id_variable: run.label}
            self._start(task, "work", "kept a child job's id", env=env)

    def _rerun(self, task):
        """A requeue, or an id that has come round."""
        old = self.pick(self.runs)
        is_free = all(run.is_over for run in self.runs if run.id == old.id)
        if is_free and old.daemon:
            self._start_job(type(old), old.uid, {}, old.id, "has a reused job id")

    def _follow_job(self, task):
        """Her next job may get the same group id, while what the last one left goes on forking."""
        run = task.works_for[0] if task.works_for else None
        if run and run.daemon and task is not run.script:
            if not run.is_over:
                run.end(is_lost=False)
            self.kernel.wait()
            self._start_job(type(run), run.uid, {})
            if self.kernel.lives(task):
                self.pick((self._fork, self._detach))(task)

    def _end_job(self, task):
        run = self.pick(self.runs)
        if not run.is_over:
            run.end(is_lost=self.chance(0.25))

    def _start_job(self, kind, uid, env, job_id="", change=""):
        self._last_id += 1
        queue = self.pick(QUEUES) if kind.has_queues else ""
        job_id = job_id or str(self._last_id)
        run = kind(self, job_id, uid, queue, is_tracked=queue in self.wired_queues)
        run.hook_parent = self._daemon(kind.daemon)
        run.start(run.hook_parent, env)
        if change:
            run.script.note(change)
        return self._add(run)

    def _run_standalone(self, task):
        if task.uid in NAMES:
            run = Standalone(self, f"run-{len(self.runs)}", task.uid, "", is_tracked=True)
            run.start(task, task.env)
            run.hook_parent = run.keeper
            self._add(run)

    def _add(self, run):
        self.runs.append(run)
        self.workers.append(run.script)
        if self.chance(0.6):
            self._detach(run.script)
        return run

    # Daemons, and what they start.

    def _restart_daemon(self, task):
        """By its init script, as root or through sudo. It inherits all that sudo leaves."""
        if task.uid not in NAMES or (task.uid != ROOT and self.chance(0.4)):
            return
        name = self.pick((*self.daemons, self.schedulers[0].daemon))
        self.kernel.exit(self.daemons[name])
        if self.chance(0.2):
            self._start_service(name)  # by the service manager, which passes nothing on
            return
        through_sudo = {} if task.uid == ROOT else {"uid": ROOT, "groups": (), "env": {}}
        daemon = self.kernel.daemonize(task, name, **through_sudo)
        self.restarted.append(daemon)
        daemon.origin, daemon.works_for = "a restarted daemon", ()
        daemon.daemons_above += (daemon,)
        self.daemons[name] = daemon
        uses = {"sshd": self._log_in, "cron": self._run_cron_job, "atd": self._hand_to_atd}
        self.kernel.wait()
        uses.get(name, self._submit)(task)

    def _start_service(self, name):
        unit = self._in_unit(f"/system.slice/{_UNITS.get(name, name)}.service")
        self.daemons[name] = self.kernel.fork_session(self.kernel.init, name, **unit)

    def _daemon(self, name):
        if not self.kernel.lives(self.daemons[name]):
            self._start_service(name)
        return self.daemons[name]

    def _in_unit(self, path):
        if not self.has_systemd:
            return {}
        service = path if path.endswith(".service") else ""
        return {"service": service, "cgroup": path if self.has_cgroups else "/"}

    def _serve(self, daemon, uid, origin, env, **changed):
        """The daemon forks, opens a PAM session, and starts a shell as the user."""
        kernel = self.kernel
        carrier = kernel.fork_session(self._daemon(daemon), daemon, **changed)
        if self.has_audit:
            carrier.audit = kernel.new_audit_session(uid)
        shell = kernel.fork_session(carrier, "sh", uid=uid, groups=(), env=env)
        shell.origin, shell.changes = origin, frozenset()
        return carrier, shell

    def _stay_or_detach(self, carrier, shell):
        if self.chance(0.5):
            self.workers.append(shell)
        else:
            self._detach(shell)
            self.kernel.exit(shell)
            self.kernel.exit(carrier)

    def _run_cron_job(self, task):
        self._stay_or_detach(*self._serve("cron", self.pick(self._users), "cron", {}))

    def _hand_to_atd(self, task):
        if task.uid in NAMES:
            self._stay_or_detach(*self._serve("atd", task.uid, "at", task.env))

    def _start_user_service(self, task):
        """After `dbus-update-activation-environment --systemd --all`."""
        if self.has_systemd and task.uid in PEOPLE:
            manager = self._manager(task.uid)
            unit = self._in_unit(f"{manager.service}/app.slice/app-{self.kernel.now}.service")
            service = self.kernel.fork_session(manager, "work", env=task.env, **unit)
            service.origin = "a user's service"
            self.workers.append(service)

    def _manager(self, uid):
        if uid not in self._managers:
            unit = self._in_unit(f"/user.slice/user-{uid}.slice/user@{uid}.service")
            audit = self.kernel.new_audit_session(uid) if self.has_audit else None
            self._managers[uid] = self.kernel.fork_session(
                self.kernel.init, "systemd", uid=uid, audit=audit, is_subreaper=True, **unit
            )
        return self._managers[uid]

    def _open_login(self, uid, source, forwarded):
        port = self.kernel.now
        env = {**forwarded, "SSH_CONNECTION": f"{source} {port} 10.0.0.2 22"}
        place = self._in_unit(f"/user.slice/user-{uid}.slice/session-{port}.scope")
        if self.has_pam_hook:
            above = place.get("cgroup", self._daemon("sshd").cgroup)
            place["cgroup"] = f"{above.rstrip('/')}/{CGROUP_PREFIX}login-{port}"
        carrier, shell = self._serve("sshd", uid, "a person's login", env, **place)
        login = self.login_of(shell)
        claim = Claim(login, shell.start, source, marks.strong(marks.of(env)))
        self.claims.setdefault((uid, login), []).append(claim)
        return carrier, shell

    def _log_in(self, task):
        source = self.pick((JOBS_HOST, OTHER_HOST))
        self._stay_or_detach(*self._open_login(self.pick(self._users), source, {}))

    def _log_in_and_export(self, task):
        """To debug a job she exports its id, or reads in all its variables."""
        run = self.pick(self.runs)
        carrier, shell = self._open_login(run.uid, OTHER_HOST, {})
        exported = self.pick(({run.id_variable: run.label}, run.script.env))
        command = self.kernel.fork(shell, "work", env={**exported, **shell.env})
        command.origin = "an export in a login"
        self.workers.append(command)
        if self.chance(0.5):
            self.kernel.exit(shell)
            self.kernel.exit(carrier)

    def _ssh_from_job(self, task):
        run = self.pick(self.runs)
        if run.is_over or not run.id_variable:
            return
        forwarded = {name: run.script.env[name] for name in _FORWARDED[run.scheduler]}
        carrier, shell = self._open_login(run.uid, JOBS_HOST, forwarded)
        shell.origin, shell.works_for = "a job's login", (run,)
        shell.descends_from += (run,)
        self.claimants[self.login_of(shell)] = run
        self._stay_or_detach(carrier, shell)


_FORWARDED = {
    "sge": ("SGE_JOB_SPOOL_DIR",),
    "torque": ("PBS_JOBID", "PBS_JOBCOOKIE"),
    "slurm": ("JOBREAPER_SLURM_JOB",),
}
_EVENTS = (
    *[History._fork, History._detach, History._end_job] * 3,
    *[History._exit, History._restart_daemon, History._rerun, History._ssh_from_job] * 2,
    History._clear_variables,
    History._take_daemons_name,
    History._start_container,
    History._run_setuid_program,
    History._become_another_person,
    History._enter_scope,
    History._submit,
    History._follow_job,
    History._follow_job,
    History._submit_with_variables,
    History._keep_childs_id,
    History._run_standalone,
    History._run_cron_job,
    History._hand_to_atd,
    History._start_user_service,
    History._log_in,
    History._log_in_and_export,
)
