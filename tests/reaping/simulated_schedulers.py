"""How each scheduler starts and ends a job, and the Job that our hooks make of it.

`node` is the `History` in which all this happens.
"""

from __future__ import annotations

from jobreaper.kernel import tag
from jobreaper.model import CGROUP_PREFIX, FREEZER, Job, ProcessId, mark
from jobreaper.schedulers import pbs
from jobreaper.schedulers.sge import adapter as sge

JOBS_HOST, OTHER_HOST = "10.0.0.1", "10.0.0.99"
GROUP_IDS = (20000, 20001, 20002)  # Grid Engine's `gid_range`
_OUTSIDE_JOBS = ("a person's login", "cron", "a user's service")


def identity(task):
    return ProcessId(task.pid, task.start)


class Run:
    """One attempt of a job. `job` is what the hooks know of it; the rest is the truth."""

    daemon = ""
    id_variable = ""
    has_queues = True

    def __init__(self, node, job_id, uid, queue, *, is_tracked):
        self.node, self.kernel, self.uid, self.queue = node, node.kernel, uid, queue
        self.id = self.label = job_id
        self.is_tracked = is_tracked  # its queue was wired when it started
        self.is_over = self.is_lost = False
        self.supervisors = []
        self.group = 0
        self.path = ""  # of a cgroup that the scheduler made
        self.has_cgroup = self.has_tag = False
        self.hook_parent = None  # the hook runs in its cgroup
        self.job = Job(
            self.scheduler,
            job_id,
            uid,
            "boot",
            self.kernel.now,
            attempt=f"a{len(node.runs)}",
            owner=node.names[uid],
            queue=queue,
        )

    def end(self, *, is_lost):
        """With `is_lost` no end hook ran, and `sweep` finds that out later."""
        self.is_over, self.is_lost = True, is_lost
        self.kernel.exit(self.script)
        for each in self.supervisors:
            self.kernel.exit(each)
        self.kernel.now += 1
        if not is_lost:
            self._note(until=self.kernel.now)

    def as_found_by_sweep(self):
        """As the adapter's `running_jobs.lost`."""
        return self.job.tracked_by(until=self.kernel.now, marks=(), hints=())

    def as_seen_unwatched(self):
        return None

    def holds(self, task):
        """Whether it is in the cgroup that the scheduler names after this job's id."""
        return bool(self.path) and (task.freezer or task.cgroup).startswith(f"{self.path}/")

    def shares_id_with(self, other):
        return other is not self and (other.scheduler, other.id) == (self.scheduler, self.id)

    def _note(self, **fields):
        self.job = self.job.tracked_by(**fields)

    def _start_script(self, parent, env, **changed):
        self.script = self.kernel.fork_session(
            parent, "sh", uid=self.uid, groups=(self.group,) if self.group else (), env=env
        )
        vars(self.script).update(changed, origin="a job", works_for=(self,), changes=frozenset())
        self.script.descends_from += (self,)

    def _tag(self, task):
        self.has_tag = self.node.has_tags and not task.tag
        if self.has_tag:
            task.tag = tag.for_key(self.job.key)
        self._note(**{"tag" if self.has_tag else "outer_tag": task.tag})

    def _enclose(self, task, *, nested):
        if self.node.has_cgroups:
            above = task.cgroup if nested else task.cgroup.partition(f"/{CGROUP_PREFIX}")[0]
            task.cgroup = f"{above.rstrip('/')}/{CGROUP_PREFIX}{self.job.key}"
            self.has_cgroup = True
            self._note(cgroup=task.cgroup)

    def _site_prolog(self, parent, env):
        """It leaves a daemon, such as a GPU's, which runs as root or as the job's owner."""
        if self.node.has_site_prolog and self.node.chance(0.6):
            uid = self.node.pick((0, self.uid))
            truth = {"origin": "a site's prolog", "works_for": (), "changes": frozenset()}
            left = self.kernel.daemonize(parent, "monitor", uid=uid, groups=(), env=env, **truth)
            left.descends_from += (self,)
            self.node.workers.append(left)


class GridEngine(Run):
    scheduler, daemon, id_variable = "sge", "sge_execd", "JOB_ID"

    def start(self, execd, env):
        node, kernel = self.node, self.kernel
        taken = {run.group for run in node.runs if not run.is_over}
        self.group = next((each for each in GROUP_IDS if each not in taken), 20100 + len(node.runs))
        env = {**env, "JOB_ID": self.id, "SGE_JOB_SPOOL_DIR": f"/s/active_jobs/{self.id}.1"}
        above = kernel.fork(execd, "shepherd_cmd") if self.is_tracked else execd
        shepherd = kernel.fork(above, "sge_shepherd")
        self.supervisors = [above, shepherd] if self.is_tracked else [shepherd]
        if self.is_tracked:
            self._enclose(shepherd, nested=node.nests_cgroups)
            self._tag(shepherd)
            self._note(
                group=self.group,
                supervisors=(identity(above), identity(shepherd)),
                marks=(sge.job_mark(self.id, "1"),),
                hints=(mark("JOB_ID", self.id),),
                shared_with_site_hooks=node.has_site_prolog,
            )
        self._site_prolog(shepherd, env)
        self._start_script(shepherd, env)

    def as_found_by_sweep(self):
        return super().as_found_by_sweep().tracked_by(until=self.job.start)


class Torque(Run):
    scheduler, daemon, id_variable = "torque", "pbs_mom", "PBS_JOBID"

    def start(self, mom, env):
        node = self.node
        self.label = f"{self.id}.server"
        cookie = f"cookie-{len(node.runs)}"
        self._site_prolog(mom, {"PBS_JOBID": self.label})
        # The MOM's fork runs the prologue, and then becomes the job's shell.
        self._start_script(mom, {**env, "PBS_JOBID": self.label, "PBS_JOBCOOKIE": cookie})
        if not self.is_tracked:
            return
        has_starter, is_first_node = node.chance(0.6), node.chance(0.6)
        if is_first_node:
            self._enclose(self.script, nested=node.nests_cgroups)
            self._note(session=self.script.pid)
        if is_first_node or has_starter:
            self._tag(self.script)
        if not is_first_node:
            self._note(tag=tag.for_key(self.job.key))
        self._note(
            outer_tag=mom.tag,
            marks=(pbs.job_mark(self.label), mark("PBS_JOBCOOKIE", cookie)),
            hints=(mark("PBS_JOBID", self.label),),
            trust_marks=not (has_starter and self.has_tag),
        )

    def as_found_by_sweep(self):
        return super().as_found_by_sweep().tracked_by(marks=self.job.tracking.marks[1:])


class Slurm(Run):
    scheduler, daemon, id_variable = "slurm", "slurmd", "SLURM_JOB_ID"

    def start(self, slurmd, env):
        node, kernel = self.node, self.kernel
        own = {"SLURM_JOB_ID": self.id, "SLURM_JOBID": self.id, "SLURMD_NODENAME": "n1"}
        self._site_prolog(slurmd, {**own, "SLURM_SCRIPT_CONTEXT": "prolog_slurmd"})
        stepd = kernel.daemonize(slurmd, "slurmstepd")
        self.supervisors, inside = [stepd], {}
        if node.proctrack == "cgroup" and node.has_cgroups:
            self.path = f"/system.slice/n1_slurmstepd.scope/job_{self.id}"
            stepd.cgroup, stepd.service = f"{self.path}/step_batch/slurm", ""
            inside = {"cgroup": f"{self.path}/step_batch/user/task_0"}
        elif node.proctrack == "cgroup":
            self.path = f"{FREEZER}/slurm_n1/uid_{self.uid}/job_{self.id}"
            inside = {"freezer": f"{self.path}/step_batch"}
        self.has_cgroup = bool(self.path)
        self._start_script(stepd, {**env, **own, "JOBREAPER_SLURM_JOB": self.id}, **inside)
        self._note(
            marks=(mark("SLURM_JOB", self.id),),
            hints=(mark("SLURM_JOB_ID", self.id),),
            outer_tag=slurmd.tag,
            trust_marks=True,
        )
        if self.is_tracked:
            number = tag.for_key(self.job.key)
            # The TaskProlog runs as the owner, who may lower a limit but not raise it.
            may_set = not slurmd.tag or number < slurmd.tag or self.uid == 0
            self.has_tag = node.has_tags and may_set
            self.script.tag = number if self.has_tag else slurmd.tag
            self._note(tag=number, trust_marks=not node.has_tags or bool(slurmd.tag))

    def end(self, *, is_lost):
        """Slurm kills what it tracks before the Epilog, unless its slurmstepd was killed."""
        if self.node.chance(0.5):
            for each in list(self.kernel.tasks.values()):
                is_below = not self.path and self.supervisors[0] in each.ancestors()
                if is_below or self.holds(each):
                    self.kernel.exit(each)
        super().end(is_lost=is_lost)
        if not is_lost:
            self._note(cgroup=self._cgroup(), cgroup_until=self.kernel.now + 1)

    def as_found_by_sweep(self):
        runs = self.node.runs
        later = [
            each.job.start
            for each in runs[runs.index(self) + 1 :]
            if each.is_tracked and each.shares_id_with(self)
        ]
        if later:
            return self.job.tracked_by(until=later[0], marks=(), hints=())
        now = self.kernel.now
        return self.job.tracked_by(until=now, cgroup=self._cgroup(), cgroup_until=now)

    def as_seen_unwatched(self):
        stepd = identity(self.supervisors[0])
        return self.job.tracked_by(anchor=stepd, supervisors=(stepd,), cgroup=self.path)

    def _cgroup(self):
        return self.path if any(map(self.holds, self.kernel.tasks.values())) else ""


class HTCondor(Run):
    scheduler, daemon, has_queues = "htcondor", "condor_startd", False

    def start(self, startd, env):
        starter = self.kernel.fork(startd, "condor_starter")
        self.supervisors, folder = [starter], f"dir_{starter.pid}"
        self._start_script(starter, {**env, "_CONDOR_SCRATCH_DIR": f"/execute/{folder}"})
        if self.is_tracked:
            self._tag(self.script)
        self._note(
            anchor=identity(starter),
            supervisors=(identity(starter),),
            outer_tag=starter.tag,
            marks=(mark("_CONDOR_SCRATCH_DIR", folder),),
            trust_marks=not self.has_tag,
        )

    def end(self, *, is_lost):
        super().end(is_lost=True)  # it has no end hook

    def as_seen_unwatched(self):
        return self.job


class Standalone(Run):
    """`jobreaper run`. Its keeper adopts the command's orphans, and stays until they are ended."""

    scheduler, has_queues = "run", False

    def start(self, caller, env):
        self.is_outside_jobs = (
            not (caller.daemons_above or caller.changes)
            and caller.origin in _OUTSIDE_JOBS
            and not env.get("SSH_CONNECTION", "").startswith(f"{JOBS_HOST} ")
        )
        command = self.kernel.fork(caller, "jobreaper")
        self.keeper = self.kernel.fork(command, "jobreaper", is_subreaper=True)
        self.supervisors = [command, self.keeper]
        self.script = self.kernel.fork(self.keeper, "sh", works_for=(*caller.works_for, self))
        self.script.origin, self.script.changes = "a job", frozenset()
        self.script.descends_from += (self,)
        self._tag(self.script)
        if self.uid == 0:
            self._enclose(self.script, nested=True)
        self._note(
            anchor=identity(self.keeper), supervisors=(identity(command), identity(self.keeper))
        )

    def end(self, *, is_lost):
        if is_lost:
            super().end(is_lost=True)
        else:
            self.is_over = True
            self.kernel.exit(self.script)


SCHEDULERS = (GridEngine, Torque, Slurm, HTCondor)
