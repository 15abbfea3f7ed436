"""Which of Slurm's jobs are on this node, for `ps` and `sweep`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from jobreaper.kernel import memory, proc, scan
from jobreaper.marks import Name
from jobreaper.model import Job, Process
from jobreaper.policy import OBSERVE
from jobreaper.schedulers import queue_modes
from jobreaper.schedulers.slurm import NAME, marks, node, task_notes
from jobreaper.schedulers.standing import LIVE, UNKNOWN, Listed
from jobreaper.spool import live
from jobreaper.spool.live import Watch

LISTS_EVERY_JOB = True


def standing(watch: Watch) -> str:
    """A job that has no step here just now may still hold the node: only the controller knows."""
    return LIVE if any(node.steps(watch.notes["spool"], watch.job.id)) else UNKNOWN


def lost(watch: Watch) -> Watch:
    """Its id and its cgroup's name pass to any later attempt."""
    job = watch.job
    if watch.notes["installed"] and mode_of(job.queue) is None:
        watch = watch._replace(mode=OBSERVE)  # an `uninstall` has taken its Epilog away
    later = [w.job.start for w in live.of_job(NAME, job.id, "") if w.job.start > job.start]
    if later:
        return watch._replace(job=job._replace(until=later[0], marks=(), hints=()))
    own = node.cgroup_of(job.id, job.uid, watch.notes["opaque_id"])
    return watch._replace(job=job._replace(until=proc.now_ticks(), cgroup=own))


def mend(watch: Watch) -> str:
    return ""


def unwatched(processes: Sequence[Process]) -> Iterator[Job]:
    """Each running step, as its job. No watch can name these, as steps come and go."""
    daemons = [each for each in processes if each.name == "slurmstepd" and each.uid == 0]
    titles = memory.commands(daemons)
    tasks = defaultdict(list)
    for process in scan.once() if daemons else ():
        tasks[process.ppid].append(process)
    watched = {w.job.id: w.job for w in live.load_all(f"{NAME}_") if w.state == live.RUNNING}
    for daemon in daemons:
        # It forks to start a task, and for a moment the fork has its title.
        title = re.match(r"slurmstepd: \[(\d+)\.", titles.get(daemon.id, ""))
        if title and (job := watched.get(title[1]) or _job_of(title[1], daemon, tasks[daemon.pid])):
            paths = (path for each in tasks[daemon.pid] for path in (each.cgroup, each.freezer))
            yield job._replace(
                anchor=daemon.id, supervisors=(daemon.id,), cgroup=node.cgroup_above(paths)
            )
    # A rerun that had no Prolog may be between two steps, or its tasks may have detached.
    spares = {spare.tag: job_id for job_id, spare in task_notes.spares().items()}
    holders = {each.tag: each.uid for each in scan.once() if each.tag in spares} if spares else {}
    for number, uid in holders.items():
        rerun = Job(NAME, spares[number], uid, proc.boot_id(), 0, attempt="rerun", tag=number)
        yield rerun._replace(label=rerun.id, node=proc.node_name())


def _job_of(job_id: str, daemon: Process, tasks: Sequence[Process]) -> Job | None:
    uid = next((task.uid for task in tasks if task.uid), 0 if tasks else None)
    if uid is None:
        return None
    spare = task_notes.spare_of(job_id)
    return Job(
        NAME,
        job_id,
        uid,
        proc.boot_id(),
        0,
        label=job_id,
        node=proc.node_name(),
        tag=spare.tag if spare else 0,
        outer_tag=daemon.tag,
        marks=(marks.of_job(job_id),),
        trust_marks=True,
    )


def mark_of(job: Job) -> str:
    return marks.of_job(job.id)


def listing(patience: float) -> dict[str, Listed]:
    """By `mark_of`. One question to the controller."""
    from jobreaper.schedulers.slurm import controller

    jobs = controller.on_nodes(patience)
    return {marks.of_job(job_id): Listed(job_id, tuple(jobs[job_id])) for job_id in jobs}


def is_here(name: Name) -> bool:
    """A slurmstepd of it would have been found."""
    return False


def modes() -> list[str]:
    return queue_modes.in_force(queue_modes.read(NAME))


def mode_of(queue: str) -> str | None:
    noted = queue_modes.read(NAME)
    return None if noted is None else queue_modes.mode_of(noted, queue)
