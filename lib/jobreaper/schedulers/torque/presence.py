"""Which of Torque's jobs are on this node, for `ps` and `sweep`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.kernel import proc, scan
from jobreaper.marks import Name
from jobreaper.model import Job, Process, ProcessId
from jobreaper.policy import ENFORCE
from jobreaper.schedulers import commands, queue_modes
from jobreaper.schedulers.standing import LIVE, OVER, STARTING, Listed
from jobreaper.schedulers.torque import NAME, marks, mom, site
from jobreaper.spool.live import Watch

LISTS_EVERY_JOB = False  # not those that are suspended

# A job's files may be missing for as long as its prologues run, which `$prologalarm` bounds.
_LONGEST_START = 600 * proc.TICKS_PER_SECOND


def standing(watch: Watch) -> str:
    """The MOM removes the files of a job that it has done with, or was told to drop."""
    if mom.has_files(watch.notes["mom_priv"], watch.job.label):
        return LIVE
    is_young = proc.now_ticks() < watch.job.start + _LONGEST_START
    return STARTING if is_young and not _has_begun(watch) else OVER


def lost(watch: Watch) -> Watch:
    """Its id may be running again by now; its cookie is its own."""
    job = watch.job
    own = tuple(each for each in job.marks if each != mark_of(job))
    return watch._replace(
        job=job._replace(until=job.until or proc.now_ticks(), marks=own, hints=())
    )


def holds_attempt(watch: Watch, job: Job) -> bool:
    """A sister that could not be told of a job's end keeps its files, with that run's cookie."""
    cookie = mom.job_file(watch.notes["mom_priv"], watch.job.label).cookie
    return bool(cookie) and marks.of_cookie(cookie) in job.marks


def enforces(watch: Watch) -> bool:
    """As its epilogue would. Hooks copied in by hand have no notes; `uninstall` leaves none."""
    as_wired = mode_of if watch.notes.get("installed", True) else site.mode_of
    return as_wired(watch.job.queue) == ENFORCE


def mend(watch: Watch) -> str:
    return ""


def unwatched(processes: Sequence[Process]) -> Iterator[Job]:
    """Torque keeps no supervisor by which to know a job; its processes' marks must do."""
    return iter(())


def mark_of(job: Job) -> str:
    return marks.of_job(job.label)


def listing(patience: float) -> dict[str, Listed]:
    """By `mark_of`. One question; not by `qstat`, whose silence may mean no job or no answer."""
    text = commands.run(commands.beside("pbsnodes", "pbsnodes"), "-x", patience=patience)
    if "<Node>" not in text or not text.rstrip().endswith("</Data>"):
        raise Failure("pbsnodes gave no list of nodes")
    jobs: dict[str, Listed] = {}
    for node in text.split("<Node>")[1:]:
        name = re.search("<name>([^<]*)<", node)
        slots = re.search("<jobs>([^<]*)<", node)
        for label in set(re.findall(r"/([^,\s]+)", slots[1])) if name and slots else ():
            key = marks.of_job(label)
            jobs[key] = Listed(
                label, (*jobs.get(key, Listed("", ())).nodes, name[1] if name else "")
            )
    return jobs


def is_here(name: Name) -> bool:
    for home in mom.homes():
        with suppress(OSError):
            return mom.has_files(f"{home}/mom_priv", name.label)
    return False


def modes() -> list[str]:
    """Of each queue that is wired here."""
    return queue_modes.in_force(queue_modes.read(NAME))


def mode_of(queue: str) -> str | None:
    return site.mode_of(queue) if os.path.exists(site.NOTES) else None


def _has_begun(watch: Watch) -> bool:
    """Whether the prologues are over, so that the job's files must have been there."""
    if watch.notes["leader"]:
        leader = proc.current(ProcessId(*watch.notes["leader"]))
        return not leader or leader.name != "pbs_mom"
    return any(each.tag == watch.job.tag for each in scan.once() if watch.job.tag)
