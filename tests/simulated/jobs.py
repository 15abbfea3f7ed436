"""Jobs on the node, started and ended as each scheduler and its hooks would."""

import shutil
from contextlib import contextmanager

from jobreaper.lifecycle import job_end, job_start
from jobreaper.model import Job, Tracking
from jobreaper.reaping import current_mode
from jobreaper.reaping.decision import Callers
from jobreaper.schedulers import marks, pbs
from jobreaper.schedulers.base import Ending
from jobreaper.schedulers.htcondor import ad, notices
from jobreaper.schedulers.sge import adapter as sge
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.schedulers.slurm import adapter as slurm
from jobreaper.state import job_files
from tests.simulated import commands
from tests.simulated.node import ANA
from tests.simulated.stand_ins import forget_last_command


class SimulatedJob:
    """Each comes with a bystander of its owner's, which is younger than the job."""

    def __init__(self, node, user, environment):
        self.node = node
        self.user = user
        self.environment = environment
        self.started = node.clock.wall
        self.described = None  # as the library knows it
        self.supervisors = []
        self.files = []  # the scheduler's, for as long as it holds the job
        self.script = None
        self.first_watch = None

    def run(self, program, parent=None, **traits):
        return self.node.start(program, parent or self.script, **traits)

    def leave(self, program="stray", **traits):
        return self.run(program, detached=True, **traits)

    def vanish(self):
        """The scheduler is done with the job, and no end hook has come."""
        self.node.processes.exit(self.script, *self.supervisors)
        for path in self.files:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        self.node.servers.slurm_jobs.get(self.described.id, {})["T"] = "COMPLETED"
        self.node.clock.advance(1)

    def terminate(self):
        forget_last_command()
        job_end.terminate(self.watch, self.node.policy, by="qdel", main=self.script.pid)

    def end(self, **ending):
        end_together(self, **ending)

    def end_part(self):
        """True if its leftovers now wait for the whole job's end."""
        self.node.processes.exit(self.script, *self.supervisors)
        return job_end.end_part(self.watch, self.node.policy, Ending(exit_status=0))

    def terminate_unwatched(self):
        policy = self.node.policy
        job = self.described.tracked_by(supervisors=tuple(each.id for each in self.supervisors))
        watch = job_start.tracked_job_for(job, policy, was_installed=False)
        job_end.terminate_untracked(
            watch, policy, [], main=self.script.pid, callers=Callers(), facts=()
        )

    @contextmanager
    def starting_from_a_draft(self):
        """The start hook is half done for as long as the `with` lasts."""
        policy = self.node.policy
        draft = job_start.tracked_job_for(self.described, policy)._replace(is_draft=True)
        with job_start.enclosing(self.described, self.script.pid, policy, draft) as job:
            yield
            job_start.start(draft._replace(job=job), policy, [])

    def learn_that_tasks_are_tagged(self):
        job_start.note_tasks_tagged(self.watch)

    def close_if_empty(self):
        job_end.close_if_empty([self.watch], self.node.policy)

    def take_snapshot(self):
        job_end.snapshot(self.watch, self.node.policy)

    def note_passed_on(self, signal, processes):
        job_end.note_signal(self.watch, signal, [each.pid for each in processes])

    def note_broken_policy(self, fault):
        job_end.note_newly_broken_policy([self.watch], self.node.policy, fault)

    @property
    def watch(self):
        return job_files.load(self.described.key)

    @property
    def mode(self):
        return current_mode.mode_of(self.watch, self.node.policy)

    @property
    def record(self):
        return commands.records(self.node, self.described.label)[-1]

    @property
    def summary(self):
        return self.record.summary()

    def events(self, *kinds):
        return self.record.of_kind(*kinds)

    def fates(self):
        return {each["name"]: each["fate"] for each in self.record.leftovers()}

    def leftover(self, process):
        return next(each for each in self.record.leftovers() if each["pid"] == process.pid)

    def describe(self, scheduler, job_id, **fields):
        node, user = self.node, self.user
        found = marks.of(self.environment)
        strong = marks.strong(found)
        hints = tuple(each for each in found if each not in strong)
        tracking = {name: fields.pop(name) for name in Tracking._fields if name in fields}
        self.described = Job(
            scheduler,
            job_id,
            user.uid,
            node.boot_id,
            node.clock.ticks,
            job_start.new_attempt(),
            **{"label": job_id, "owner": user.name, "node": node.name, **fields},
            tracking=Tracking(marks=strong, hints=hints, **tracking),
        )

    def begin_record(self, details=None, tree=()):
        installed = commands.is_installed(self.described.scheduler)
        watch = job_start.tracked_job_for(
            self.described, self.node.policy, details, was_installed=installed
        )
        self.first_watch = job_start.start(watch, self.node.policy, [], tree)

    def start_script(self, parent, **traits):
        self.script = self.node.start(
            "script", parent, uid=self.user.uid, environment=self.environment, **traits
        )
        self.script.pgid = self.script.sid = self.script.pid
        self.node.add_bystander(self.user)
        return self


def end_together(*jobs, **ending):
    """One end hook for all of them."""
    forget_last_command()
    node = jobs[0].node
    for job in jobs:
        node.processes.exit(job.script, *job.supervisors[1:])
    node.clock.advance(0.1)
    with job_end.claimed_for_end([_as_ending(job) for job in jobs]) as claimed:
        if claimed:
            job_end.end(claimed, node.policy, Ending(**{"exit_status": 0, **ending}))
    for job in jobs:
        job.vanish()


def _as_ending(job):
    watch = job.watch or job.first_watch  # only root's is saved
    state = job_files.ENDING if watch.state == job_files.RUNNING else watch.state
    until = watch.job.tracking.until or job.node.clock.ticks
    return watch._replace(state=state, job=watch.job.tracked_by(until=until))


def begin_ending(job):
    """Its end hook has come, and has yet to signal."""
    job.node.processes.exit(job.script)
    job_files.save(_as_ending(job))


def sge_job(node, job_id="7", user=ANA, *, queue="batch", nodes=(), part_of=None, hooked=True):
    """With `part_of`, a task of that job, as `qrsh -inherit` starts one."""
    folder = node.disk.folder(f"/var/spool/sge/active_jobs/{job_id}.1/{'1.node1' * bool(part_of)}")
    group = 20000 + node.processes.last_pid
    (folder / "config").write_text(f"job_owner={user.name}\nqueue={queue}\nadd_grp_id={group}\n")
    (folder / "pe_hostfile").write_text("".join(f"{name} 1\n" for name in nodes))
    (folder / "trace").touch()
    node.disk.chown(folder / "trace", user.uid, -1)
    job = SimulatedJob(node, user, {"SGE_JOB_SPOOL_DIR": str(folder), "JOB_ID": job_id})
    job.files = [folder]
    top = node.start("sge_shepherd", node.daemon("sge_execd"), folder=str(folder))
    attempt = part_of.described.attempt if part_of else job_start.new_attempt()
    job.described = JobFolder(str(folder)).job(user.uid, top.start, attempt)
    job.supervisors = [top]
    if hooked:  # the top one is our wrapper
        shepherd = node.start("sge_shepherd", top)
        job.supervisors.append(shepherd)
        described = job.described.tracked_by(supervisors=(top.id, shepherd.id))
        with job_start.enclosing(described, shepherd.pid, node.policy) as job.described:
            job.begin_record(sge.Details(str(folder), took_group_kill=False))
    return job.start_script(job.supervisors[-1], groups=(group,))


def slurm_job(node, job_id="7", user=ANA, *, queue="batch", hooked=True, **fields):
    job = slurm_job_elsewhere(node, job_id, user, queue=queue, nodes=("node1",), **fields)
    spool = node.disk.folder("/var/spool/slurmd")
    job.files = [spool / f"node1_{job_id}.batch"]
    job.files[0].touch()
    if hooked:
        job.described = job_start.tagged_later(job.described)
        job.begin_record(slurm.Details(str(spool), log="", log_from=0, restarts=None, opaque_id=""))
    node.daemon("slurmd")
    job.supervisors = [node.start("slurmstepd", title=f"slurmstepd: [{job_id}.batch]")]
    return job.start_script(job.supervisors[0], tag=job.described.tracking.tag)


def slurm_job_elsewhere(node, job_id="7", user=ANA, *, queue="batch", nodes=("node2",), **fields):
    """Nothing of it is on this node until it logs in."""
    own = dict.fromkeys(("SLURM_JOB_ID", "JOBREAPER_SLURM_JOB"), job_id)
    job = SimulatedJob(node, user, {**own, "SLURMD_NODENAME": nodes[0]})
    job.describe("slurm", job_id, queue=queue, nodes=nodes, **fields)
    node.servers.tell_slurm(job_id, user, "RUNNING", job.started, queue, ",".join(nodes))
    node.add_bystander(user)
    return job


def torque_job(node, job_id="7", user=ANA, *, nodes=("node1",), hooked=True, has_begun=True):
    label, cookie = f"{job_id}.server", f"COOKIE{node.processes.last_pid}"
    mom_priv = node.disk.path("/var/spool/torque/mom_priv")
    job = SimulatedJob(node, user, {"PBS_JOBID": label, "PBS_JOBCOOKIE": cookie})
    is_first = nodes[0] == node.name
    job.describe("torque", job_id, label=label, queue="batch", nodes=nodes, first_node=is_first)
    leader = node.start("pbs_mom", node.daemon("pbs_mom"))
    if hooked:
        job.described = job_start.enclose(job.described, leader.pid)
        job.begin_record(pbs.Details(str(mom_priv), leader.id if has_begun else None))
    if not has_begun:
        node.processes.exit(leader)
        return job
    job.files = [mom_priv / "jobs" / f"{label}.JB"]
    job.files[0].write_text(f"<?xml?>\n  <jobid>{label}</jobid>\n    <cookie>{cookie}</cookie>\n")
    job.start_script(leader)
    node.processes.exit(leader)
    return job


def htcondor_job(node, label="7.0", user=ANA, *, grace=""):
    """No hook sees it start: the next sweep begins its record."""
    cluster, task = label.split(".")
    arguments = ("-job-cluster", cluster, "-job-proc", task)
    starter = node.start("condor_starter", node.daemon("condor_startd"), arguments=arguments)
    starter.folder = str(node.disk.folder(f"/var/lib/condor/dir_{starter.pid}"))
    job = SimulatedJob(node, user, {"_CONDOR_SCRATCH_DIR": starter.folder})
    job.describe("htcondor", cluster, label=label)
    job.supervisors = [starter]
    name = notices.name_for(starter.pid)
    notice = notices.Notice(user.uid, name, starter.pid, node.clock.ticks, ad.Names(label), grace)
    node.disk.users_folder(notices.FOLDER, user.uid)
    notices.leave(notice)
    return job.start_script(starter, tag=notice.tag)


def run_job(node, user=ANA):
    """As `jobreaper run` starts one, below a process that adopts its orphans."""
    job = SimulatedJob(node, user, {})
    keeper = node.start("keeper", node.caller, adopts_orphans=True)
    job.describe("run", "run-1", supervisors=(keeper.id,), anchor=keeper.id)
    job.supervisors = [keeper]
    job.described = job_start.enclose(job.described, keeper.pid)
    job.begin_record()
    return job.start_script(keeper)
