"""A job's start: track it, and begin its record. Apart from `lifecycle`, so as to load fast."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from jobreaper import log
from jobreaper.kernel import births, cgroup, children, proc, tag
from jobreaper.light_typing import Any
from jobreaper.model import CGROUP_PREFIX, Job, Process
from jobreaper.policy import Policy
from jobreaper.spool import entries, layout, live
from jobreaper.spool.journal import Journal
from jobreaper.spool.live import Watch

# What a hook may take beyond its stages' waits: looking, reading, writing.
_SLACK = 15.0
_MOVE_PATIENCE = 3.0
DRAFT = "draft"  # in the notes of a watch that `start` has yet to complete

Forwarding = Sequence[dict[str, Any]]


def new_attempt() -> str:
    now = time.time_ns() // 1_000_000
    return time.strftime(f"%Y%m%dT%H%M%S.{now % 1000:03}", time.gmtime(now // 1000))


def deadline(watch: Watch) -> float:
    """Seconds after which a run of the stages has surely hung."""
    once = sum(stage.wait for stage in watch.stages) + watch.ssh_timeout + _SLACK
    return once * (2 if len(watch.job.nodes) > 1 else 1)  # other nodes may be called twice


def enclose(job: Job, pid: int) -> Job:
    """Tags the process that the job will descend from, and gives it a cgroup if it has none."""
    job = _tagged(job, pid)
    if not job.cgroup and os.geteuid() == 0:
        job = job._replace(cgroup=cgroup.enclose(pid, CGROUP_PREFIX + job.key))
    return job


@contextmanager
def enclosing(job: Job, pid: int, policy: Policy, draft: Watch | None = None) -> Iterator[Job]:
    """As `enclose`, but the slow move goes on while the caller begins the record.

    A `draft` is saved first, for a job that would start even if the caller died: a tag that no
    watch explains passes for another job's. Its notes must hold DRAFT.
    """
    path = "" if job.cgroup else cgroup.make_below(pid, CGROUP_PREFIX + job.key)
    job = job._replace(cgroup=job.cgroup or path)
    if draft:
        live.save(draft._replace(job=job._replace(tag=tag.for_key(job.key))))
    job = _tagged(job, pid)
    if not path:
        yield job
        return
    moving = children.Errand(lambda: [cgroup.move(pid, path)], _MOVE_PATIENCE)
    yield job
    with suppress(OSError):
        if all(list(moving.results(_MOVE_PATIENCE))):
            return
    note_fault(live.load(job.key), policy, "hook_failed", "it could not be put in its cgroup")


def _tagged(job: Job, pid: int) -> Job:
    job, wanted = job._replace(boot_time=births.note()), tag.for_key(job.key)
    if tag.apply(pid, wanted):
        return job._replace(tag=wanted)
    process = proc.read(pid)
    return job._replace(outer_tag=process.tag) if process else job


def tagged_later(job: Job) -> Job:
    """For a job whose tasks will tag themselves."""
    return job._replace(tag=tag.for_key(job.key), boot_time=births.note())


def watch_for(job: Job, policy: Policy, **notes: Any) -> Watch:
    """A job keeps the stages that it started with."""
    policy = policy.for_queue(job.queue)
    spool = policy.spool if os.geteuid() == 0 else layout.home_spool()
    ssh_timeout = policy.ssh_timeout if policy.other_nodes else 0.0
    return Watch(job, policy.mode, policy.stages, policy.launchers, spool, notes, ssh_timeout)


def start(
    watch: Watch, policy: Policy, forwarding: Forwarding, tree: Sequence[Process] = ()
) -> Watch:
    """Begins the record. Raises OSError if later hooks could not know of the job."""
    baseline, faults = _baseline(watch.job, policy.for_queue(watch.job.queue), tree)
    watch = watch._replace(notes={**watch.notes, **baseline})
    if watch.notes.pop(DRAFT, False) and not _is_still_a_draft(watch.job):
        return watch  # so late that the job's end has been seen to
    live.save(watch)
    journal = Journal(watch.spool, watch.job)
    journal.add("start", **start_fields(watch, forwarding, tree))
    journal.flush()
    log_lost_events(journal, watch.job, policy)
    for fault in faults:
        note_fault(watch, policy, "hook_failed", fault)
    return watch


def _is_still_a_draft(job: Job) -> bool:
    stored = live.load(job.key)
    return stored is not None and stored.state == live.RUNNING and DRAFT in stored.notes


def _baseline(
    job: Job, policy: Policy, tree: Sequence[Process]
) -> tuple[dict[str, Any], list[str]]:
    """What the end compares with, and any faults. Only what the policy asks for is loaded."""
    notes: dict[str, Any] = {"oom_kills": proc.oom_kills()}
    faults = []
    if policy.signal_witness and os.geteuid() == 0:
        from jobreaper.causes import inquest

        top = next((each.id for each in tree[-1:] if each.id not in job.supervisors), None)
        notes.update(inquest.baseline(job, top if job.first_node else None, witnessed=True))
        if "witness_fault" in notes:
            faults.append(f"no signal witness: {notes['witness_fault']}")
    if policy.scratch and os.geteuid() == 0:
        from jobreaper.residue import scratch

        try:
            notes["scratch"] = scratch.make(policy.scratch, job)
        except OSError as error:
            faults.append(f"no scratch in {policy.scratch}: {error}")
    if policy.remove_ipc:
        from jobreaper.residue import shared

        notes.update(shared.baseline(job))
    return notes, faults


def start_fields(watch: Watch, forwarding: Forwarding, tree: Sequence[Process]) -> dict[str, Any]:
    return {
        "mode": watch.mode,
        "nodes": watch.job.nodes,
        "first_node": watch.job.first_node,
        "tracking": entries.tracking(watch.job),
        "supervisors": watch.job.supervisors,
        "stages": [stage._asdict() for stage in watch.stages],
        "forwarding": forwarding,
        "scratch": watch.notes.get("scratch", ""),
        **entries.tree(list({p.id: p for p in [*supervising(watch.job), *tree]}.values()), {}),
    }


def supervising(job: Job) -> list[Process]:
    """The job's supervisors that live, and the daemon above them."""
    living = [identity for identity in job.supervisors if proc.current(identity)]
    found = proc.lineage(living[0].pid, 2) if living else []
    return found + [process for each in living[1:] if (process := proc.read(each.pid))]


def note_fault(watch: Watch | None, policy: Policy, event: str, error: str) -> None:
    """A fault of ours, or of the policy, goes to the log and to the job's record."""
    log.write(policy.log, "error", event, watch.job if watch else None, error=error)
    if watch:
        journal = Journal(watch.spool, watch.job)
        journal.add("fault", error=error)
        journal.flush()


def log_lost_events(journal: Journal, job: Job, policy: Policy) -> None:
    if journal.fault:
        log.write(policy.log, "error", "record_not_written", job, error=journal.fault)
