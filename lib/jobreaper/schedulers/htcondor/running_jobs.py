"""Which of HTCondor's jobs are on this node, for `ps` and `sweep`, which starts their records.

Until a sweep has seen it, a job is known only by its starter, or by the wrapper's notice.
"""

from __future__ import annotations

import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import accounts, children, memory, proc, scan
from jobreaper.lifecycle import job_start
from jobreaper.lifecycle.cleanup import Cleanup
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Event, Job, Process, TrackedJob
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import OVER, Ending, Listed
from jobreaper.schedulers.htcondor import NAME, ad, adapter, notices
from jobreaper.schedulers.htcondor.adapter import HTCONDOR
from jobreaper.schedulers.htcondor.notices import Notice
from jobreaper.spool import append
from jobreaper.state import job_files

_PATIENCE = 5.0
_STARTD_PATIENCE = 1.0
_CLOCK_SLACK = 1.0
_LONGEST_START = 30


class Run(NamedTuple):
    job: Job  # with `until` set if its starter has gone
    starter: int  # its pid
    slot: str
    is_starting: bool = False  # too soon for a record: its wrapper may yet tag it
    asked_grace: str = ""  # its owner's word


def state_of(tracked: TrackedJob) -> str:
    """For a job whose starter has gone. No other starter takes a running job over."""
    return OVER


def lost(tracked: TrackedJob) -> TrackedJob:
    """Its starter's pid, and so its folder's name, may be a later job's by now."""
    job = tracked.job
    return tracked._replace(
        job=job.tracked_by(until=job.tracking.until or proc.now_ticks(), marks=())
    )


def untracked(processes: Sequence[Process]) -> Iterator[Job]:
    """May block."""
    return (run.job for run in _find_runs())


def listing(patience: float) -> dict[str, Listed]:
    """By `mark_of`: those with a starter here. No schedd knows another's jobs."""
    return {HTCONDOR.mark_of(job): Listed(job.label, job.nodes) for job in jobs_here() if runs(job)}


def untracked_runs() -> Iterator[Run]:
    """With their owners' names. Raises OSError, after those that were found, if one blocks."""

    def find() -> Iterator[tuple[Any, ...]]:
        for run in _find_runs():
            yield (run.job.to_json(), *run[1:])

    owners: dict[int, str] = {}
    for stored, *rest in children.stream(_PATIENCE, find):
        job = Job.from_json(stored)
        if job.uid not in owners:
            owners[job.uid] = accounts.name_of(job.uid)
        yield Run(job._replace(owner=owners[job.uid]), *rest)


def jobs_here() -> list[Job]:
    return [
        *(tracked.job for tracked in _tracked_jobs()),
        *(run.job for run in untracked_runs()),
    ]


def start_records(policy: Policy, *, dry_run: bool) -> list[TrackedJob]:
    """Not by `job_start.start`: it is too late for a scratch folder, or a baseline."""
    begun, found = [], job_files.find()
    try:
        for run in untracked_runs():
            if not (run.is_starting or found.is_in_doubt(run.job.key)):
                details = adapter.Details(run.starter, run.slot)
                tracked = job_start.tracked_job_for(run.job, policy, details)
                begun.append(job_start.with_grace(tracked, run.asked_grace))
    finally:
        if not dry_run:
            _begin(begun, policy)
            _retire_notices()
    return [tracked for tracked, _ in begun]


def _begin(begun: list[tuple[TrackedJob, list[Event]]], policy: Policy) -> None:
    """Each job comes with what its record is to say of the grace that it asks for."""
    cleanup = Cleanup([tracked for tracked, _ in begun], policy, dry_run=True)
    for tracked, asking in begun:
        job_files.save(tracked)
        cleanup.add_start(tracked, at=tracked.job.start)
        cleanup.writers[tracked.job.key].add_stamped(asking)
    cleanup.flush()


def _retire_notices() -> None:
    tags = {tracked.job.tracking.tag for tracked in _tracked_jobs()}
    for notice in list(notices.read_all()):
        if notice.tag in tags:
            notices.remove(notice)
    notices.prune()
    notices.reclaim_folders()


def ending(tracked: TrackedJob) -> Ending:
    from jobreaper.schedulers.htcondor import logs  # which `ps` has no use for

    return logs.ending(tracked)


def events_of_unseen_end(tracked: TrackedJob) -> list[Event]:
    """For a job that has ended since the last sweep."""
    if runs(tracked.job):
        return []
    found = ending(tracked)
    end = append.stamped("end", how=found.how, exit_status=found.exit_status, signal=found.signal)
    return [*found.facts, end]


def _tracked_jobs() -> list[TrackedJob]:
    return [
        tracked
        for tracked in job_files.load_all(f"{NAME}_")
        if tracked.job.boot_id == proc.boot_id()
    ]


def runs(job: Job) -> bool:
    return any(proc.current(each) or proc.is_hidden(each.pid) for each in job.tracking.supervisors)


def _find_runs() -> Iterator[Run]:
    """The jobs that no sweep has seen yet. May block."""
    processes = scan.once()
    # After the pass, so that each tag that it met has its notice, or by now its job's file.
    noticed = list(notices.read_all())
    known = [tracked.job for tracked in _tracked_jobs()]
    tags = {job.tracking.tag for job in known}
    unclaimed = {notice.tag: notice for notice in noticed if notice.tag not in tags}
    supervisors = {each for job in known for each in job.tracking.supervisors}

    daemons = {p.pid: p for p in processes if p.name in HTCONDOR.supervisors and p.uid == 0}
    below: dict[int, list[Process]] = defaultdict(list)
    for process in sorted(processes, key=lambda process: process.start):
        if process.ppid in daemons and process.uid != 0:
            below[process.ppid].append(process)
    # One with no process of a user's is transferring files, or is a starter's fork for that.
    starters = [p for p in daemons.values() if below[p.pid] and p.id not in supervisors]
    claimed = {p.pid: _claim(p, below[p.pid], unclaimed) for p in starters}
    for notice in unclaimed.values():
        if not _may_run(notice):
            job = _job(notice.names, notice.uid, notice.ticks, notice.starter)
            over = job.tracked_by(tag=notice.tag, until=proc.now_ticks())
            yield Run(over, notice.starter, notice.names.slot, asked_grace=notice.asked_grace)
    naming = _Naming(starters)
    for starter in starters:
        run = _under(starter, below[starter.pid], claimed[starter.pid], naming)
        # A fork's transfer plugin is the job's, but the fork's end is not the job's end.
        yield run._replace(is_starting=True) if starter.ppid in daemons else run


def _claim(
    starter: Process, children: Sequence[Process], unclaimed: dict[int, Notice]
) -> Notice | None:
    """Takes the starter's notice: by its top process's tag, or until that is set by its pid."""
    tagged = (child.tag for child in children if child.tag in unclaimed)
    named = (
        tag
        for tag, notice in unclaimed.items()
        if (notice.starter, notice.uid) == (starter.pid, children[0].uid)
        and notice.ticks >= starter.start
    )
    return unclaimed.pop(next(tagged, 0) or next(named, 0), None)


def _under(
    starter: Process, children: Sequence[Process], notice: Notice | None, naming: _Naming
) -> Run:
    uid = notice.uid if notice else children[0].uid
    folder = _folder_of(starter)
    names = (
        naming.of(starter, folder, uid)
        or (notice and notice.names)
        or ad.Names(f"starter-{starter.pid}")
    )
    job = _job(names, uid, starter.start, starter.pid).tracked_by(
        anchor=starter.id,
        supervisors=(starter.id,),
        tag=notice.tag if notice else 0,
        outer_tag=starter.tag if notice else children[0].tag,
        marks=(adapter.folder_mark(f"dir_{starter.pid}"),),
        trust_marks=not notice,
    )
    is_starting = not notice and _may_be_wrapper(children[0])
    return Run(job, starter.pid, names.slot, is_starting, notice.asked_grace if notice else "")


def _may_be_wrapper(top: Process) -> bool:
    """While its Python starts, the wrapper goes by that program's name."""
    is_young = proc.now_ticks() - top.start < _LONGEST_START * proc.TICKS_PER_SECOND
    is_python = top.name == os.path.basename(sys.executable)[:15]
    return top.name in (*HTCONDOR.supervisors, adapter.WRAPPER_NAME) or (is_python and is_young)


def _job(names: ad.Names, uid: int, start: int, starter: int) -> Job:
    began = time.strftime("%Y%m%dT%H%M%S", time.gmtime(proc.moment_of(start)["time"]))
    cluster, _, task = names.label.partition(".")
    return Job(
        NAME,
        cluster,
        uid,
        proc.boot_id(),
        start,
        attempt=f"{began}-{starter}-{uid}",  # so that no notice can name another user's record
        task=task,
        label=names.label,
        name=names.global_id,
        node=proc.node_name(),
        nodes=(proc.node_name(),),
    )


def _may_run(notice: Notice) -> bool:
    """Its starter may be younger than our pass, or hidden from us."""
    holder = proc.basics(notice.starter)
    if not holder:
        return proc.is_hidden(notice.starter)
    return holder.alive and holder.start <= notice.ticks


def _folder_of(starter: Process) -> str:
    """Only root can tell."""
    with suppress(OSError):
        return proc.working_folder(starter.pid)
    return ""


class _Naming:
    """Finds a job's names by its starter's arguments, by its ad, or from the startd."""

    def __init__(self, starters: Sequence[Process]) -> None:
        self._commands = memory.commands(starters)

    def of(self, starter: Process, folder: str, uid: int) -> ad.Names | None:
        """May block on the job's folder."""
        command = self._commands.get(starter.id, "")
        written, is_starters = _ad_in(folder, starter, uid)
        if local := re.search(r" -job-cluster (\d+) -job-proc (\d+)", command):
            label = f"{local[1]}.{local[2]}"
            return ad.Names(label, written.global_id if written and written.label == label else "")
        found = re.search(rf" -a ({ad.SLOT})(?: |$)", command)
        slot = found[1] if found else ""
        if written and is_starters and written.slot == slot:
            return written
        return self._by_slot.get(slot) if command and proc.current(starter.id) else None

    @cached_property
    def _by_slot(self) -> dict[str, ad.Names]:
        """From the startd, which needs neither schedd nor collector for it."""
        found: dict[str, list[ad.Names]] = {}
        with suppress(Failure, OSError):
            who = commands.beside(HTCONDOR.program, "condor_who")
            text = commands.run(
                who, "-af", "Name", "JobId", "GlobalJobId", patience=_STARTD_PATIENCE
            )
            row = rf"^(?:({ad.SLOT})@)?\S+ ({ad.LABEL}) ({ad.GLOBAL_ID})$"
            for slot, label, global_id in re.findall(row, text, re.ASCII | re.MULTILINE):
                # With several startds on a host, a slot's name does not tell whose it is.
                found.setdefault(slot, []).append(ad.Names(label, global_id, slot))
        return {slot: names[0] for slot, names in found.items() if len(names) == 1}


def _ad_in(folder: str, starter: Process, uid: int) -> tuple[ad.Names | None, bool]:
    """The job's owner can put an ad of her own in the folder, or that of an earlier job."""
    if not folder:
        return None, False
    path = f"{folder}/.job.ad"
    try:
        before, names, after = os.lstat(path), ad.read(path), os.lstat(path)
    except OSError:
        return None, False
    is_recent = before.st_mtime >= proc.moment_of(starter.start)["time"] - _CLOCK_SLACK
    is_same = (before.st_ino, before.st_ctime_ns) == (after.st_ino, after.st_ctime_ns)
    return names, before.st_uid != uid and is_recent and is_same
