"""Which of Grid Engine's jobs are on this node, for `ps` and `sweep`."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobreaper.kernel import proc, signals
from jobreaper.marks import Name
from jobreaper.model import Job, Process
from jobreaper.policy import ENFORCE, OBSERVE
from jobreaper.schedulers.sge import history, marks, site
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.schedulers.standing import LIVE, OVER, UNKNOWN, Listed
from jobreaper.spool import live
from jobreaper.spool.live import Watch

LISTS_EVERY_JOB = True


def standing(watch: Watch) -> str:
    """For a job whose wrapper has gone. The execd removes the folder once it has done with it."""
    spool, found, name = watch.notes["folder"].rpartition("/active_jobs/")
    if not os.path.isdir(spool + found):
        return UNKNOWN
    try:
        os.stat(spool + found + (name.partition("/")[0] if watch.job.part else name))
    except FileNotFoundError:
        return OVER
    # Its shepherd may run on, and after a restart the execd goes by that.
    has_shepherd = any(map(proc.current, watch.job.supervisors[1:]))
    return LIVE if has_shepherd or watch.state == live.WAITING else UNKNOWN


def lost(watch: Watch) -> Watch:
    """Nobody saw when it ended, so its group id and its marks may be a later job's."""
    job = watch.job._replace(until=watch.job.until or watch.job.start, marks=(), hints=())
    return watch._replace(job=job)


def mend(watch: Watch) -> str:
    """A shepherd that is stopped ends no job. Call it only while no helper is at work."""
    pids = {each.pid for each in watch.job.supervisors[1:]}
    with suppress(OSError):  # a site's wrapper may stand between ours and the shepherd
        pids.update(child for pid in list(pids) for child in proc.children_of(pid))
    for process in filter(None, map(proc.read, sorted(pids))):
        is_shepherd = process.id in watch.job.supervisors or (
            process.name == "sge_shepherd"
            and process.uid == 0
            and proc.current(watch.job.supervisors[-1])
        )
        if is_shepherd and process.state == "T" and signals.send(process.id, signal.SIGCONT):
            return f"continued its shepherd, pid {process.pid}, which was left stopped"
    return ""


def unwatched(processes: Sequence[Process]) -> Iterator[Job]:
    """The jobs under shepherds that have no wrapper. May block; only root sees any."""
    for process in processes:
        if process.name == "sge_shepherd" and process.uid == 0:
            with suppress(OSError, KeyError, ValueError):
                folder = JobFolder(proc.working_folder(process.pid))
                job = folder.job(os.stat(f"{folder.path}/trace").st_uid, process.start, "")
                whole = marks.of({"SGE_JOB_SPOOL_DIR": folder.path})
                yield job._replace(
                    anchor=process.id,
                    supervisors=(process.id,),
                    outer_tag=process.tag,
                    marks=whole,
                    trust_marks=True,
                )


def mark_of(job: Job) -> str:
    return marks.of_job(job.id, job.task)


def listing(patience: float) -> dict[str, Listed]:
    """By `mark_of`. One question to the qmaster."""
    jobs: dict[str, Listed] = {}
    for entry in history.running(patience):
        key = marks.of_job(entry["jobnumber"], entry["taskid"])
        label = ".".join(filter(None, (entry["jobnumber"], entry["taskid"])))
        jobs[key] = Listed(label, (*jobs.get(key, Listed("", ())).nodes, entry["hostname"]))
    return jobs


def is_here(name: Name) -> bool:
    """A shepherd of it would have been found."""
    return False


def modes() -> list[str]:
    """Of each queue that is wired here."""
    notes = site.read()
    return (
        [OBSERVE if queue.observe else ENFORCE for queue in notes.queues.values()] if notes else []
    )


def mode_of(queue: str) -> str | None:
    noted = site.queue(queue)
    return noted and (OBSERVE if noted.observe else ENFORCE)
