"""The shared memory and IPC that a job leaves, tied to it by who made or held it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.kernel import children, ipc, memory, proc
from jobreaper.kernel.ipc import Shared
from jobreaper.light_typing import Any
from jobreaper.model import Job, Process
from jobreaper.spool import layout, live
from jobreaper.spool.live import Watch

MAX_OBJECTS = 100
_MAX_OLDER = 1000
_PATIENCE = 2.0


def baseline(job: Job) -> dict[str, list[str]]:
    """For the job's notes: what is there at its start. Any write makes an old file look new."""
    with suppress(OSError):
        if len(older := ipc.of_user(job.uid, 0, complete=True)) <= _MAX_OLDER:
            return {"older_ipc": [_key(each) for each in older]}
    return {}


def held_by(job: Job, processes: Sequence[Process]) -> list[str]:
    """Ask before the stages: the dead hold nothing."""
    if not processes or not _candidates(job):
        return []
    return sorted({name for names in memory.shared(processes).values() for name in names})


def settle(
    watch: Watch, pids: Collection[int], held: Collection[str], *, remove: bool
) -> list[dict[str, Any]]:
    """For the record, once the job's processes are gone. `pids` are those that this hook met."""
    if not (candidates := _candidates(watch.job)):
        return []

    def judge_all() -> list[dict[str, Any]]:
        known = {*pids, *_recorded_pids(watch)}
        new = _made_by_no_other_job(watch, candidates) if remove else set()
        judged = (
            _judge(each, known, held, remove and (each.creator in known or each in new))
            for each in candidates
        )
        # A task or a visit sees too little of the job to speak of what it cannot tie.
        found = [each for each in judged if each and (each["tie"] or not watch.job.part)]
        return sorted(found, key=lambda each: (not each["tie"], -each["size"]))[:MAX_OBJECTS]

    with suppress(OSError):
        return children.within(_PATIENCE, judge_all)
    return []


def _candidates(job: Job) -> list[Shared]:
    """Its owner's, from its time."""
    with suppress(OSError):
        return ipc.of_user(job.uid, proc.moment_of(job.start)["time"])
    return []


def _key(shared: Shared) -> str:
    return f"{shared.kind} {shared.inode or shared.name}"


def _made_by_no_other_job(watch: Watch, candidates: Collection[Shared]) -> set[Shared]:
    """Only a segment names its creator; of the rest, any running job of hers may be the maker."""
    has_company = any(
        other.job.uid == watch.job.uid
        and other.job.key != watch.job.key
        and other.state != live.ENDED
        for other in live.load_all()
    )
    if has_company or "older_ipc" not in watch.notes:
        return set()
    return {each for each in candidates if _key(each) not in watch.notes["older_ipc"]}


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


def _recorded_pids(watch: Watch) -> set[int]:
    from jobreaper.spool import find  # most jobs leave nothing that needs it

    with suppress(OSError, Failure):
        record = find.read(f"{watch.spool}/{layout.record_name(watch.job)}")
        trees = [
            entry
            for event in record.of_kind("start", "snapshot", "terminate")
            for entry in event["tree"]
        ]
        met = [*trees, *(each for each in record.leftovers() if each["fate"] != "spared")]
        return {entry["pid"] for entry in met if entry["uid"] == watch.job.uid}
    return set()
