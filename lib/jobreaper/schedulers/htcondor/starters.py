"""The jobs on this node that have no watch: under a starter, or known only by a notice."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobreaper.kernel import proc, scan
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Job, Process
from jobreaper.schedulers.htcondor import NAME, SUPERVISORS, ad, marks, notices, site
from jobreaper.schedulers.htcondor.naming import Naming
from jobreaper.schedulers.htcondor.notices import Notice
from jobreaper.spool import live
from jobreaper.spool.live import Watch


class Run(NamedTuple):
    job: Job  # with `until` set if its starter has gone
    starter: int  # its pid
    slot: str
    is_starting: bool = False  # too soon for a record: its wrapper may yet tag it


def watches() -> list[Watch]:
    return [watch for watch in live.load_all(f"{NAME}_") if watch.job.boot_id == proc.boot_id()]


def runs(job: Job) -> bool:
    return any(proc.current(each) or proc.is_hidden(each.pid) for each in job.supervisors)


def unwatched() -> Iterator[Run]:
    """May block."""
    processes = scan.once()
    # After the pass, so that each tag that it met has its notice, or by now its watch.
    noticed = list(notices.read_all())
    watched = [watch.job for watch in watches()]
    tags = {job.tag for job in watched}
    unclaimed = {notice.tag: notice for notice in noticed if notice.tag not in tags}
    supervisors = {each for job in watched for each in job.supervisors}

    daemons = {p.pid: p for p in processes if p.name in SUPERVISORS and p.uid == 0}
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
            over = job._replace(tag=notice.tag, until=proc.now_ticks())
            yield Run(over, notice.starter, notice.names.slot)
    naming = Naming(starters)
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
    starter: Process, children: Sequence[Process], notice: Notice | None, naming: Naming
) -> Run:
    uid = notice.uid if notice else children[0].uid
    folder = _folder_of(starter)
    names = (
        naming.of(starter, folder, uid)
        or (notice and notice.names)
        or ad.Names(f"starter-{starter.pid}")
    )
    job = _job(names, uid, starter.start, starter.pid)._replace(
        anchor=starter.id,
        supervisors=(starter.id,),
        tag=notice.tag if notice else 0,
        outer_tag=starter.tag if notice else children[0].tag,
        marks=(marks.of_folder(f"dir_{starter.pid}"),),
        trust_marks=not notice,
    )
    is_starting = not notice and children[0].name in (*SUPERVISORS, site.WRAPPER_NAME)
    return Run(job, starter.pid, names.slot, is_starting)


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
