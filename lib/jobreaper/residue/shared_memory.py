"""The shared memory and IPC that a job leaves, tied to it by who made or held it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import children, ipc, memory, proc, scan
from jobreaper.kernel.ipc import Shared
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Job, Process, ProcessId, TrackedJob, is_jobs_cgroup
from jobreaper.reaping.node import SCHEDULER_DAEMONS, SUPERVISORS
from jobreaper.schedulers import base
from jobreaper.spool import append
from jobreaper.state import job_files

MAX_OBJECTS = 100
_MAX_OLDER = 1000
_MAX_HELD = 2000
_FEW_PROCESSES = 20
_PATIENCE = 3.0


class Others(NamedTuple):
    """What the owner's processes outside the job hold, as `memory.shared` names it."""

    held: set[str]
    by_jobs: set[str]  # those that are in another job
    is_complete: bool
    may_have_job: bool  # another on this node, which goes on


class Survivors:
    """What the owners still run after the stages. It is read once, however many jobs end.

    `ending` are the keys of those jobs. All slow work on mounts and files begins with this reading.
    """

    def __init__(self, ending: Collection[str], before_reading: Callable[[], None]) -> None:
        self._ending = ending
        self._before_reading = before_reading
        self._processes: dict[int, list[Process]] = {}
        self._held: dict[int, dict[ProcessId, list[str]]] = {}

    def of(self, uid: int) -> list[Process]:
        if uid not in self._processes:
            self._before_reading()
            self._processes[uid] = scan.processes({uid})
        return self._processes[uid]

    def outside(self, job: Job, pids: Collection[int]) -> Others:
        callers = proc.own_ancestors()
        hers = [each for each in self.of(job.uid) if each.pid not in callers]
        if job.uid not in self._held:
            self._held[job.uid] = memory.shared(hers)
        held, own = self._held[job.uid], job.tracking
        others = [each for each in hers if each.pid not in pids]
        in_jobs = [
            each
            for each in others
            if each.tag not in (0, own.tag, own.outer_tag)
            or (is_jobs_cgroup(each.cgroup) and each.cgroup != own.cgroup)
        ]
        return Others(
            {name for each in others for name in held.get(each.id, ())},
            {name for each in in_jobs for name in held.get(each.id, ())},
            all(each.id in held or not proc.current(each.id) for each in others),
            self.may_have_job(job.uid),
        )

    def may_have_job(self, uid: int) -> bool:
        found = job_files.find()
        jobs = (each.job for each in found.tracked_jobs if each.state != job_files.ENDED)
        has_tracked = any(job.uid == uid and job.key not in self._ending for job in jobs)
        return bool(found.unreadable) or has_tracked or self._runs_under_scheduler(uid)

    def _runs_under_scheduler(self, uid: int) -> bool:
        """A job in a queue that is not wired has no file of ours, but is a job all the same."""
        callers = proc.own_ancestors()
        above = scan.ancestors([each for each in self.of(uid) if each.pid not in callers])
        return any(each.name in SUPERVISORS | SCHEDULER_DAEMONS for each in above)


def older_than(job: Job) -> tuple[str, ...] | None:
    """What is there at the job's start, if that is known. Any write makes an old file look new."""
    with suppress(OSError):
        if len(older := ipc.of_user(job.uid, 0, complete=True)) <= _MAX_OLDER:
            return tuple(map(_key, older))
    return None


def older_files(job: Job, folders: Collection[str]) -> tuple[str, ...]:
    """Likewise for what `ipc.entries_of` gives. It names each folder that is known in full."""
    noted: list[str] = []
    for folder in folders:
        with suppress(OSError):
            if len(older := ipc.entries_of(job.uid, folder, 0, complete=True)) <= _MAX_OLDER:
                noted += (folder, *map(file_key, older))
    return tuple(noted)


def folders_to_clear(policy: Policy) -> list[str]:
    return [
        each
        for each in ipc.common_folders()
        if (policy.remove_ipc if each == ipc.FILES else policy.remove_tmp)
    ]


def file_key(shared: Shared) -> str:
    return f"{shared.inode} in {shared.name.rpartition('/')[0]}"


def new_files(job: Job) -> list[Shared]:
    """Its owner's, from its time."""
    found = []
    for folder in ipc.common_folders():
        with suppress(OSError):
            found += ipc.entries_of(job.uid, folder, proc.moment_of(job.start)["time"])
    return [each for each in found if not is_schedulers(each.name, job)]


def is_schedulers(path: str, job: Job) -> bool:
    """In a `TMPDIR` that the scheduler makes and removes, such as `/tmp/12.1.all.q`."""
    scheduler = base.find(job.scheduler)
    return scheduler is not None and any(scheduler.is_its_tmpdir(job, n) for n in path.split("/"))


def held_by(job: Job, processes: Sequence[Process]) -> list[str]:
    """Ask before the stages: the dead hold nothing."""
    if not processes:
        return []
    if len(processes) > _FEW_PROCESSES and not (_candidates(job) or new_files(job)):
        return []
    held = {name for names in memory.shared(processes).values() for name in names}
    return sorted(held)[:_MAX_HELD]


def settle(
    tracked: TrackedJob,
    pids: Collection[int],
    held: Collection[str],
    survivors: Survivors,
    *,
    remove: bool,
) -> list[dict[str, Any]]:
    """For the record, once the job's processes are gone. `pids` are those that this hook met."""
    candidates = [
        each
        for each in _candidates(tracked.job)
        if _key(each) in held or each.creator in pids or each.changed <= ended_at(tracked)
    ]
    if not candidates:
        return []
    held = {*held, *tracked.held_ipc}
    others = survivors.outside(tracked.job, pids)

    def judge_all() -> list[dict[str, Any]]:
        known = {*pids, *(each["pid"] for each in recorded_processes(tracked))}
        new = _made_by_no_other_job(tracked, candidates, others) if remove else set()
        judged = (
            _judge(each, known, held, remove and (each.creator in known or each in new))
            for each in candidates
            if each.creator in known
            or _key(each) not in (others.by_jobs if _key(each) in held else others.held)
        )
        # A task or a visit sees too little of the job to speak of what it cannot tie.
        found = [each for each in judged if each and (each["tie"] or not tracked.job.part)]
        return sorted(found, key=lambda each: (not each["tie"], -each["size"]))[:MAX_OBJECTS]

    with suppress(OSError):
        return children.within(_PATIENCE, judge_all)
    return []


def ended_at(tracked: TrackedJob) -> float:
    """In seconds since the epoch; infinity until its record is closed.

    What has changed since then is the job's only while one of its processes holds it.
    """
    if tracked.state != job_files.ENDED:
        return float("inf")
    return proc.moment_of(tracked.job.tracking.until + 1)["time"]  # the end of that tick


def _candidates(job: Job) -> list[Shared]:
    """Its owner's, from its time."""
    with suppress(OSError):
        return ipc.of_user(job.uid, proc.moment_of(job.start)["time"])
    return []


def _key(shared: Shared) -> str:
    return f"{shared.kind} {shared.inode or shared.name}"


def _made_by_no_other_job(
    tracked: TrackedJob, candidates: Collection[Shared], others: Others
) -> set[Shared]:
    """Only a segment names its creator; of the rest, any running job of hers may be the maker."""
    if others.may_have_job or tracked.older_ipc is None:
        return set()
    return {each for each in candidates if _key(each) not in tracked.older_ipc}


def _judge(
    shared: Shared, pids: set[int], held: Collection[str], remove: bool
) -> dict[str, Any] | None:
    users = {pid for pid in (shared.creator, *shared.last_users) if pid}
    is_anothers = any(pid not in pids and proc.basics(pid) for pid in users)
    if shared.creator in pids:
        tie = "creator"
    elif _key(shared) in held:
        tie = "held"
    elif users & pids:
        tie = "last user"
    elif is_anothers or shared.attached:
        return None
    else:
        tie = ""  # hers, and of the job's time: but so may another job's be
    # What anyone unknown has made or used may be meant to outlast the job.
    is_removed = remove and bool(tie) and users <= pids and ipc.remove_if_unused(shared)
    return {
        "kind": shared.kind,
        "name": shared.name,
        "size": shared.size,
        "tie": tie,
        "removed": is_removed,
    }


def recorded_processes(tracked: TrackedJob) -> list[dict[str, Any]]:
    from jobreaper.spool import reading  # most jobs leave nothing that needs it

    with suppress(OSError, Failure):
        record = reading.read(f"{tracked.spool}/{append.record_name(tracked.job)}")
        trees = [
            entry
            for event in record.of_kind("start", "snapshot", "terminate")
            for entry in event["tree"]
        ]
        met = [*trees, *(each for each in record.leftovers() if each["fate"] != "spared")]
        return [entry for entry in met if entry["uid"] == tracked.job.uid]
    return []
