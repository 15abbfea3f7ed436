"""Which of Slurm's jobs are on this node, for `ps` and `sweep`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from jobreaper.kernel import memory, proc, scan
from jobreaper.model import Job, Process, TrackedJob
from jobreaper.schedulers.base import LIVE, UNKNOWN, Listed
from jobreaper.schedulers.slurm import NAME, adapter, node, task_notes
from jobreaper.state import job_files


def state_of(tracked: TrackedJob) -> str:
    """A job that has no step here just now may still hold the node: only the controller knows."""
    return LIVE if any(node.steps(adapter.details_of(tracked).spool, tracked.job.id)) else UNKNOWN


def lost(tracked: TrackedJob) -> TrackedJob:
    """Its id and its cgroup's name pass to any later attempt."""
    job = tracked.job
    attempts = job_files.of_job(NAME, job.id, "", skip_unreadable=True)
    later = [each.job.start for each in attempts if each.job.start > job.start]
    if later:
        return tracked._replace(job=job.tracked_by(until=later[0], marks=(), hints=()))
    own = node.cgroup_of(job.id, job.uid, adapter.details_of(tracked).opaque_id)
    now = proc.now_ticks()
    return tracked._replace(job=job.tracked_by(until=now, cgroup=own, cgroup_until=now))


def untracked(processes: Sequence[Process]) -> Iterator[Job]:
    """Each running step, as its job. A job's file cannot name its steps, as they come and go."""
    daemons = [each for each in processes if each.name == "slurmstepd" and each.uid == 0]
    titles = memory.commands(daemons)
    tasks = defaultdict(list)
    for process in scan.once() if daemons else ():
        tasks[process.ppid].append(process)
    known = {
        each.job.id: each.job
        for each in job_files.load_all(f"{NAME}_")
        if each.state == job_files.RUNNING
    }
    for daemon in daemons:
        # It forks to start a task, and for a moment the fork has its title.
        title = re.match(r"slurmstepd: \[(\d+)\.", titles.get(daemon.id, ""))
        if title and (job := known.get(title[1]) or _job_of(title[1], daemon, tasks[daemon.pid])):
            paths = (path for each in tasks[daemon.pid] for path in (each.cgroup, each.freezer))
            yield job.tracked_by(
                anchor=daemon.id, supervisors=(daemon.id,), cgroup=node.cgroup_above(paths)
            )
    # A rerun that had no Prolog may be between two steps, or its tasks may have detached.
    spares = {spare.tag: job_id for job_id, spare in task_notes.spares().items()}
    holders = {each.tag: each.uid for each in scan.once() if each.tag in spares} if spares else {}
    for number, uid in holders.items():
        yield _found(spares[number], uid)._replace(attempt="rerun").tracked_by(tag=number)
    if any(each.id not in titles and proc.current(each.id) for each in daemons):
        raise OSError("the title of a slurmstepd could not be read")


def held_up(processes: Sequence[Process], patience: float) -> set[str]:
    """Slurm runs no Epilog while a leftover that it cannot find holds a step's output open."""
    daemons = [each for each in processes if each.name == "slurmstepd" and each.uid == 0]
    parents = {process.ppid for process in processes}
    if all(daemon.pid in parents for daemon in daemons):
        return set()
    titles = memory.commands(daemons)
    idle, busy = set(), set()
    for daemon in daemons:
        if not (title := re.match(r"slurmstepd: \[(\d+)\.", titles.get(daemon.id, ""))):
            if daemon.pid in parents:  # its tasks may be any job's
                return set()
        elif daemon.pid in parents:
            busy.add(title[1])
        else:
            idle.add(title[1])
    if not idle - busy:
        return set()
    from jobreaper.schedulers.slurm import progress

    return (idle - busy) & progress.ending_jobs(patience)


def _job_of(job_id: str, daemon: Process, tasks: Sequence[Process]) -> Job | None:
    uid = next((task.uid for task in tasks if task.uid), 0 if tasks else None)
    if uid is None:
        return None
    spare = task_notes.spare_of(job_id)
    return _found(job_id, uid).tracked_by(
        tag=spare.tag if spare else 0,
        outer_tag=daemon.tag,
        marks=(adapter.job_mark(job_id),),
        trust_marks=True,
    )


def _found(job_id: str, uid: int) -> Job:
    """No hook saw it start, so any process may be young enough to be its."""
    return Job(NAME, job_id, uid, proc.boot_id(), start=0, label=job_id, node=proc.node_name())


def listing(patience: float) -> dict[str, Listed]:
    """By `mark_of`. One question to the controller."""
    from jobreaper.schedulers.slurm import server

    jobs = server.on_nodes(patience)
    return {adapter.job_mark(job_id): Listed(job_id, tuple(jobs[job_id])) for job_id in jobs}
