"""A job's start: track it, and begin its record. A start hook loads nothing of job_end.py."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from jobreaper.config.policy import OBSERVE, Policy
from jobreaper.kernel import cgroup, children, proc, scan, tag
from jobreaper.light_typing import Any
from jobreaper.model import CGROUP_PREFIX, Event, Job, Process, TrackedJob, Tracking
from jobreaper.reaping import current_mode
from jobreaper.report import log
from jobreaper.spool import append, entries
from jobreaper.spool.writer import RecordWriter
from jobreaper.state import job_files

# What a hook may take beyond its stages' waits: looking, reading, writing.
_SLACK = 15.0
_MOVE_PATIENCE = 3.0
_MOST_ASKED = 40  # characters of JOBREAPER_GRACE in the record
_REPEATED = "its start hook died or hung, and was run again"

Forwarding = Sequence[dict[str, Any]]


def new_attempt(time_ns: int = 0) -> str:
    now = (time_ns or time.time_ns()) // 1_000_000
    return time.strftime(f"%Y%m%dT%H%M%S.{now % 1000:03}", time.gmtime(now // 1000))


def job_without_scheduler(kind: str, suffix: str, uid: int, start: int) -> Job:
    """For `run` and for rules. `kind` stands where a scheduler's name would."""
    label = f"{kind}-{suffix}"
    attempt, node = new_attempt(), proc.node_name()
    return Job(kind, label, uid, proc.boot_id(), start, attempt, label=label, node=node)


def deadline(tracked: TrackedJob) -> float:
    """Seconds after which a run of the stages has surely hung."""
    once = tracked.longest_end + tracked.ssh_timeout + _SLACK
    return once * (2 if len(tracked.job.nodes) > 1 else 1)  # other nodes may be called twice


def enclose(job: Job, pid: int) -> Job:
    """Tags the process that the job will descend from, and gives it a cgroup if it has none.

    A `run` inside a job is part of that job, and so its cgroup lies inside that job's.
    """
    job = _tagged(job, pid)
    if not job.tracking.cgroup and os.geteuid() == 0:
        job = job.tracked_by(cgroup=cgroup.enclose(pid, CGROUP_PREFIX + job.key))
    return job


@contextmanager
def enclosing(job: Job, pid: int, policy: Policy, draft: TrackedJob | None = None) -> Iterator[Job]:
    """As `enclose`, but the slow move goes on while the caller begins the record.

    A `draft` is saved first, for a job that would start even if the caller died: a tag that no
    tracked job explains passes for another job's. It must have `is_draft` set.
    """
    path = (
        "" if job.tracking.cgroup else cgroup.make_below(pid, CGROUP_PREFIX + job.key, nested=False)
    )
    job = job.tracked_by(cgroup=job.tracking.cgroup or path)
    moves = []
    try:
        if draft:
            job_files.save(draft._replace(job=job.tracked_by(tag=tag.for_key(job.key))))
        job = _tagged(job, pid, replacing=True)
        if path:
            moves.append(children.Background(lambda: [cgroup.move(pid, path)], _MOVE_PATIENCE))
        yield job
    except OSError:
        if path and not job_files.load(job.key):  # no later hook would remove it
            all(map(_has_moved, moves))
            cgroup.undo(pid, path)
        raise
    if not all(map(_has_moved, moves)) and cgroup.remove(path):
        note_no_cgroup(job, policy)


def _has_moved(move: children.Background[bool]) -> bool:
    with suppress(OSError):
        return all(list(move.results(_MOVE_PATIENCE)))
    return False


def note_no_cgroup(job: Job, policy: Policy) -> None:
    """Its file and its record were begun before the move had failed, and must be corrected."""
    if tracked := job_files.load(job.key):
        tracked = tracked._replace(job=tracked.job.tracked_by(cgroup=""))
        job_files.save(tracked)
    tracking = entries.tracking(job.tracked_by(cgroup=""))
    note_fault(
        tracked, policy, "hook_failed", "it could not be put in its cgroup", tracking=tracking
    )


def _tagged(job: Job, pid: int, *, replacing: bool = False) -> Job:
    job, wanted = job.tracked_by(boot_time=scan.boot_time()), tag.for_key(job.key)
    if tag.apply(pid, wanted, replacing=replacing):
        return job.tracked_by(tag=wanted)
    process = proc.read(pid)
    return job.tracked_by(outer_tag=process.tag) if process else job


def own_tag_and_cgroup() -> Tracking:
    """They are another job's if that has restarted the scheduler. This hook's job inherits them."""
    me = proc.read(os.getpid())
    return Tracking(outer_tag=me.tag, outer_cgroup=me.cgroup) if me else Tracking()


def tagged_later(job: Job) -> Job:
    """For a job whose tasks will tag themselves."""
    return job.tracked_by(tag=tag.for_key(job.key), boot_time=scan.boot_time())


def tracked_job_for(
    job: Job, policy: Policy, details: Any = None, *, was_installed: bool = True
) -> TrackedJob:
    """A job keeps the stages that it started with."""
    own = policy.for_queue(job.queue)
    spool = own.spool if os.geteuid() == 0 else append.home_spool()
    ssh_timeout = own.ssh_timeout if own.other_nodes else 0.0
    tracked = TrackedJob(
        job,
        OBSERVE,
        own.stages,
        own.launchers,
        spool,
        ssh_timeout,
        details=details,
        was_installed=was_installed,
        program_stages=own.program_stages,
        max_grace=own.max_grace,
    )
    return tracked._replace(
        mode=current_mode.mode_at_start(tracked, policy),
        awaits_policy=policy.is_broken and current_mode.mode_at_start(tracked, Policy()) != OBSERVE,
    )


def note_tasks_tagged(tracked: TrackedJob) -> None:
    """Every task of the job will carry its tag, so its variables alone no longer allow a signal."""
    job = tracked.job.tracked_by(trust_marks=False)
    if job.has_our_cgroup and not cgroup.exists(job.tracking.cgroup):  # the move has failed
        job = job.tracked_by(cgroup="")
    job_files.save(tracked._replace(job=job))


def start(
    tracked: TrackedJob,
    policy: Policy,
    forwarding: Forwarding,
    tree: Sequence[Process] = (),
    asked_grace: str = "",
    *,
    is_repeat: bool = False,
) -> TrackedJob:
    """Begins the record. Raises OSError if later hooks could not know of the job.

    `is_repeat` says that a start of this same attempt has died, at any point.
    """
    was_draft = tracked.is_draft
    tracked, faults = _baseline(tracked._replace(is_draft=False), policy, tree)
    if was_draft and not _is_still_a_draft(tracked.job):
        return tracked  # this hook is so late that the job has ended
    tracked, asking = with_grace(tracked, asked_grace)
    try:
        job_files.save(tracked)
    except OSError as error:
        if not tracked.job.tracking.anchor:  # `run` stays with its job, and needs no file
            raise
        faults.append(f"`ps` and `sweep` do not know of it: {error}")
    writer = RecordWriter(tracked.spool, tracked.job)
    began = append.stamped("start", **_start_fields(tracked, forwarding, tree))
    if is_repeat:
        writer.lost_start = lambda: began
        writer.add("fault", error=_REPEATED)
    else:
        writer.add_stamped([began])
    writer.add_stamped(asking)
    writer.flush()
    log_lost_events(writer, tracked.job, policy)
    for fault in faults:
        note_fault(tracked, policy, "hook_failed", fault)
    return tracked


def with_grace(tracked: TrackedJob, asked: str) -> tuple[TrackedJob, list[Event]]:
    """`asked` is the job's JOBREAPER_GRACE, if it has one. Gives what its record is to say too."""
    if not asked:
        return tracked, []
    from jobreaper.config import grace  # few jobs ask

    tracked, reason = grace.granted(tracked, asked)
    fields = {"asked": asked[:_MOST_ASKED], "seconds": grace.of(tracked.stages), "reason": reason}
    return tracked, [append.stamped("grace", **fields)]


def note_grace(tracked: TrackedJob, asked: str) -> TrackedJob:
    """As `with_grace`, for a scheduler whose start hook is not told the job's variables."""
    tracked, asking = with_grace(tracked, asked)
    if asking:
        writer = RecordWriter(tracked.spool, tracked.job)
        writer.lost_start = lambda: late_start(tracked, (), tracked.job.start)
        writer.add_stamped(asking)
        writer.flush()
    return tracked


def _is_still_a_draft(job: Job) -> bool:
    stored = job_files.load(job.key)
    return stored is not None and stored.state == job_files.RUNNING and stored.is_draft


def _baseline(
    tracked: TrackedJob, policy: Policy, tree: Sequence[Process]
) -> tuple[TrackedJob, list[str]]:
    """Notes what the end will compare with. Only what the policy asks for is loaded.

    Gives the faults too, as the record that is to hold them has not begun.
    """
    job, policy = tracked.job, policy.for_queue(tracked.job.queue)
    mounts = tuple(each.key for each in proc.fuse_mounts(job.uid))
    tracked = tracked._replace(oom_kills=proc.oom_kills(), older_mounts=mounts)
    faults = []
    if policy.signal_witness and os.geteuid() == 0:
        from jobreaper.lifecycle import kernel_events

        top = next((each.id for each in tree[-1:] if each.id not in job.tracking.supervisors), None)
        try:
            pids = kernel_events.witness_pids(job, top if job.first_node else None)
            tracked = tracked._replace(witness=pids)
        except OSError as error:
            faults.append(f"no signal witness: {error}")
    if policy.scratch and os.geteuid() == 0:
        from jobreaper.residue import scratch_folders

        try:
            folder = scratch_folders.make(policy.scratch, job)
            tracked = tracked._replace(scratch=folder, scratch_is_tmpdir=policy.scratch_tmpdir)
        except OSError as error:
            faults.append(f"no scratch in {policy.scratch}: {error}")
    if tracked.awaits_policy:  # the mended one may ask for either
        policy = policy._replace(remove_ipc=True, remove_tmp=True)
    if policy.remove_ipc or policy.remove_tmp:
        from jobreaper.residue import shared_memory

        tracked = tracked._replace(
            older_ipc=shared_memory.older_than(job) if policy.remove_ipc else None,
            older_files=shared_memory.older_files(job, shared_memory.folders_to_clear(policy)),
        )
    return tracked, faults


def late_start(tracked: TrackedJob, forwarding: Forwarding, at: int) -> Event:
    """The start event of a job whose record no hook began. `at` is in ticks."""
    event = append.stamped("start", **_start_fields(tracked, forwarding, ()))
    return {**event, **proc.moment_of(at)}


def _start_fields(
    tracked: TrackedJob, forwarding: Forwarding, tree: Sequence[Process]
) -> dict[str, Any]:
    return {
        "mode": tracked.mode,
        "nodes": tracked.job.nodes,
        "first_node": tracked.job.first_node,
        "tracking": entries.tracking(tracked.job),
        "supervisors": tracked.job.tracking.supervisors,
        "stages": [stage._asdict() for stage in tracked.stages],
        "forwarding": forwarding,
        "scratch": tracked.scratch,
        "account": tracked.job.account,
        **entries.tree(list({p.id: p for p in [*supervising(tracked.job), *tree]}.values()), {}),
    }


def supervising(job: Job) -> list[Process]:
    """The job's supervisors that live, and the daemon above them."""
    living = [identity for identity in job.tracking.supervisors if proc.current(identity)]
    found = proc.lineage(living[0].pid, 2) if living else []
    return found + [process for each in living[1:] if (process := proc.read(each.pid))]


def note_broken_policy(tracked: TrackedJob, policy: Policy, fault: str) -> None:
    """`fault` is what `config.load_for_hook` gave, and is empty for a sound policy."""
    if fault:
        note_fault(tracked, policy, "policy_broken", fault)


def note_fault(
    tracked: TrackedJob | None, policy: Policy, event: str, error: str, **fields: Any
) -> None:
    """A fault of ours, or of the policy, goes to the log and to the job's record."""
    log.write(policy.log, "error", event, tracked.job if tracked else None, error=error)
    if tracked:
        writer = RecordWriter(tracked.spool, tracked.job)
        writer.add("fault", error=error, **fields)
        writer.flush()


def log_lost_events(writer: RecordWriter, job: Job, policy: Policy) -> None:
    if writer.fault:
        fields = {"error": writer.fault, "lost": writer.has_lost}
        log.write(policy.log, "error", "record_not_written", job, **fields)
