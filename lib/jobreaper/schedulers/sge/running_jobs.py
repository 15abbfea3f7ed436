"""Which of Grid Engine's jobs are on this node, for `ps` and `sweep`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobreaper.kernel import proc, signals
from jobreaper.model import Job, Process, TrackedJob
from jobreaper.schedulers.base import LIVE, OVER, UNKNOWN, Listed
from jobreaper.schedulers.sge import adapter, server
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.state import job_files


def state_of(tracked: TrackedJob) -> str:
    """For a job whose wrapper has gone. The execd removes the folder once it has done with it."""
    spool, found, name = adapter.details_of(tracked).folder.rpartition("/active_jobs/")
    if not os.path.isdir(spool + found):
        return UNKNOWN
    try:
        os.stat(spool + found + (name.partition("/")[0] if tracked.job.part else name))
    except FileNotFoundError:
        return OVER
    # Its shepherd may run on, and after a restart the execd goes by that.
    has_shepherd = any(map(proc.current, tracked.job.tracking.supervisors[1:]))
    return LIVE if has_shepherd or tracked.state == job_files.WAITING else UNKNOWN


def lost(tracked: TrackedJob) -> TrackedJob:
    """Nobody saw when it ended, so its group id and its marks may be a later job's."""
    job = tracked.job.tracked_by(
        until=tracked.job.tracking.until or tracked.job.start, marks=(), hints=()
    )
    return tracked._replace(job=job)


def continue_shepherd(tracked: TrackedJob) -> str:
    """A shepherd that is stopped ends no job. Call it only while no helper is at work."""
    pids = {each.pid for each in tracked.job.tracking.supervisors[1:]}
    with suppress(OSError):  # a site's wrapper may stand between ours and the shepherd
        pids.update(child for pid in list(pids) for child in proc.children_of(pid))
    for process in filter(None, map(proc.read, sorted(pids))):
        is_shepherd = process.id in tracked.job.tracking.supervisors or (
            process.name == "sge_shepherd"
            and process.uid == 0
            and proc.current(tracked.job.tracking.supervisors[-1])
        )
        if is_shepherd and process.is_stopped and signals.let_go(process.id):
            return f"continued its shepherd, pid {process.pid}, which was left stopped"
    return ""


def untracked(processes: Sequence[Process]) -> Iterator[Job]:
    """The jobs under shepherds that have no wrapper. May block; only root sees any."""
    for process in processes:
        if process.name == "sge_shepherd" and process.uid == 0:
            with suppress(OSError, KeyError, ValueError):
                folder = JobFolder(proc.working_folder(process.pid))
                job = folder.job(os.stat(f"{folder.path}/trace").st_uid, process.start, "")
                yield job.tracked_by(
                    anchor=process.id,
                    supervisors=(process.id,),
                    outer_tag=process.tag,
                    marks=(folder.mark,),
                    trust_marks=True,
                )


def listing(patience: float) -> dict[str, Listed]:
    """By `mark_of`. One question to the qmaster."""
    jobs: dict[str, Listed] = {}
    for entry in server.running(patience):
        key = adapter.job_mark(entry["jobnumber"], entry["taskid"])
        label = ".".join(filter(None, (entry["jobnumber"], entry["taskid"])))
        jobs[key] = Listed(label, (*jobs.get(key, Listed("", ())).nodes, entry["hostname"]))
    return jobs
