"""A sweep's work on jobs: start and end them where no hook did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import cgroup, network, proc
from jobreaper.lifecycle import job_end, job_start
from jobreaper.lifecycle.cleanup import Cleanup
from jobreaper.model import ENDED, OBSERVED, STUCK, Job, ProcessId, TrackedJob
from jobreaper.ps import job_states
from jobreaper.ps.table import ROGUE, SPARED
from jobreaper.reaping import logins
from jobreaper.report import job_report, text
from jobreaper.schedulers import base
from jobreaper.spool.writer import RecordWriter
from jobreaper.state import install_notes, job_files
from jobreaper.state.last_sweep import Action
from jobreaper.sweep import Sweep, mended_policy


def start_records(policy: Policy, *, dry_run: bool) -> tuple[list[TrackedJob], list[Action]]:
    """For the schedulers that run no hook as root. Gives the jobs, and any faults."""
    started, faults = [], []
    for name in filter(install_notes.has, base.REGISTERED):
        if not (without_hooks := _without_hooks(name)):
            continue
        try:
            started += without_hooks.start_records(policy, dry_run=dry_run)
        except (Failure, OSError) as error:
            fault = f"not every job of {name}'s has a record: {error}"
            faults.append(Action(None, fault, undone=True))
    return started, faults


def continue_supervisors(sweep: Sweep) -> None:
    """A helper of ours that died may have left one stopped."""
    stopped = [entry.process for entry in sweep.table.entries if entry.process.is_stopped]
    suspects = {pid for process in stopped for pid in (process.pid, process.ppid)}
    for tracked in sweep.table.tracked_jobs:
        job, scheduler = tracked.job, base.find(tracked.job.scheduler)
        is_suspect = not suspects.isdisjoint(each.pid for each in job.tracking.supervisors[1:])
        if not (is_suspect and scheduler and _is_of_this_boot(tracked)):
            continue
        with job_files.claim([job.key]) as claimed:  # a living helper has the claim
            if claimed and sweep.dry_run:
                sweep.tell(job, "would continue a stopped supervisor")
            elif claimed and (done := scheduler.continue_supervisor(tracked)):
                job_start.note_fault(tracked, sweep.policy, "supervisor_continued", done)
                sweep.tell(job, done)


def finish(sweep: Sweep, started: Sequence[TrackedJob]) -> None:
    """Ends the tracked jobs that are over. `started` are those from `start_records`."""
    rogues: dict[str, set[ProcessId]] = defaultdict(set)
    for entry in sweep.table.entries:
        if entry.job and entry.verdict == ROGUE:
            rogues[entry.job.key].add(entry.process.id)
    sparing = {e.job.key for e in sweep.table.entries if e.job and e.verdict == SPARED}
    over = sweep.table.in_state(base.OVER)
    with job_files.claim(tracked.job.key for tracked in over) as claimed:
        # A hook may have come for a job since the table was made.
        unchanged = [t for t in over if t.job.key in claimed and job_files.load(t.job.key) == t]
        unchanged = [mended_policy.applied_to(each, sweep.policy) for each in unchanged]
        unsaved = [tracked for tracked in started if sweep.dry_run and tracked.job.tracking.until]
        due = [
            job_states.lost(t)
            for t in (*unchanged, *unsaved)
            if _needs_finishing(sweep, t, rogues[t.job.key], has_spared=t.job.key in sparing)
        ]
        (_tell_what_would_go if sweep.dry_run else _finish_in_turns)(sweep, due)
        if calls := [each for t in unchanged if (each := _with_nodes_to_call(sweep, t))]:
            _finish_together(sweep, calls)
    for tracked in sweep.table.in_state(base.UNKNOWN):
        doubt = "its supervisor is gone, but the scheduler has not let go of it"
        sweep.tell(tracked.job, doubt, undone=True)


def _tell_what_would_go(sweep: Sweep, due: Sequence[TrackedJob]) -> None:
    """In one look, so that none of these jobs counts as running, and keeps another's server."""
    if not due:
        return
    cleanup = Cleanup(due, sweep.policy, dry_run=True)
    for tracked in due:
        job = tracked.job
        verdicts = [each for each in cleanup.verdicts if each.job.key == job.key]
        if verdicts or not _awaits_sweep(tracked):
            count = sum(not each.objection for each in verdicts)
            processes = text.counted(count, "process", "processes")
            verb = "observe" if cleanup.observes(job) else "reap"
            sweep.tell(job, f"would {verb} {processes}", undone=True)


def _finish_in_turns(sweep: Sweep, due: Sequence[TrackedJob]) -> None:
    by_stages: dict[object, list[TrackedJob]] = defaultdict(list)
    for left in filter(None, (_in_place_of_end_hook(sweep, tracked) for tracked in due)):
        by_stages[left.stages, left.program_stages].append(left)
    for tracked_jobs in sorted(by_stages.values(), key=_turn):
        _finish_together(sweep, tracked_jobs)


def _turn(tracked_jobs: Sequence[TrackedJob]) -> tuple[bool, float]:
    """Open jobs go first, as one that is closed may have handed them a server.

    Among those the shortest stages go first, so that a long grace holds up no job without one.
    """
    return any(each.state == job_files.ENDED for each in tracked_jobs), tracked_jobs[0].longest_end


def _needs_finishing(
    sweep: Sweep, tracked: TrackedJob, rogues: set[ProcessId], *, has_spared: bool
) -> bool:
    """A job whose record is closed needs it only if its processes have changed since."""
    if tracked.state != job_files.ENDED or tracked.unreached or not _is_of_this_boot(tracked):
        return True
    if not rogues:  # a site's daemon may keep the job's cgroup
        return bool(tracked.stuck) or not (
            has_spared or cgroup.members(tracked.job.tracking.cgroup)
        )
    if job_end.observes(tracked, sweep.policy):
        return False
    if rogues == set(tracked.stuck):
        sweep.tell(tracked.job, f"{len(rogues)} still STUCK", undone=True)
        return False
    return True


def _awaits_sweep(tracked: TrackedJob) -> base.WithoutHooks | None:
    """Its scheduler's part, if the job is open and that has no end hook."""
    is_open = tracked.state == job_files.RUNNING and _is_of_this_boot(tracked)
    return _without_hooks(tracked.job.scheduler) if is_open else None


def _in_place_of_end_hook(sweep: Sweep, tracked: TrackedJob) -> TrackedJob | None:
    """Records the end of a job that has no hook for it. None if it left nothing to reap."""
    if not (without_hooks := _awaits_sweep(tracked)):
        return tracked
    ending = without_hooks.ending(tracked)
    writer = RecordWriter(tracked.spool, tracked.job)
    writer.add_stamped(ending.facts)
    writer.flush()
    waits = job_end.end_part(tracked, sweep.policy, ending._replace(facts=()))
    return job_files.load(tracked.job.key) if waits else None


def _with_nodes_to_call(sweep: Sweep, lost: TrackedJob) -> TrackedJob | None:
    """For a job whose first node this is, and which never told the others of its end."""
    job = lost.job
    others = tuple(node for node in job.nodes if not network.is_among(job.node, [node]))
    if lost.has_spread or lost.state not in (job_files.RUNNING, job_files.TERMINATED):
        return None
    if not (others and job.first_node and lost.ssh_timeout and _is_of_this_boot(lost)):
        return None
    if sweep.dry_run or job_end.observes(lost, sweep.policy):
        return None
    # Logins that are younger than the last sign of this attempt may be a later attempt's.
    is_confirmed = sweep.table.known.listings.confirm_end(job)
    last_seen = sweep.table.taken if is_confirmed else sweep.last.swept
    until = max(job.start, int(last_seen * proc.TICKS_PER_SECOND))
    kept = job_files.load(job.key) or lost._replace(state=job_files.ENDED)
    return kept._replace(job=job.tracked_by(group=0, until=until), unreached=others)


def _finish_together(sweep: Sweep, tracked_jobs: Sequence[TrackedJob]) -> None:
    cleanup = Cleanup(tracked_jobs, sweep.policy)
    awaited = {each.job.key for each in sweep.table.tracked_jobs if each.awaits_policy}
    for job in (each.job for each in tracked_jobs if each.job.key in awaited):
        calls_others = job.first_node and len(job.nodes) > 1
        has_work = calls_others or any(each.job.key == job.key for each in cleanup.verdicts)
        if has_work and not cleanup.observes(job):
            cleanup.writers[job.key].add("enforced", reason=mended_policy.REASON)
    retries = [each for each in tracked_jobs if each.unreached and _is_of_this_boot(each)]
    job_end.finish(cleanup, sweep.policy, base.Ending(base.SUPERVISOR_LOST), call_nodes_of=retries)
    for tracked in tracked_jobs:
        kept = job_files.load(tracked.job.key)
        _tell_outcome(sweep, tracked, cleanup.counts(tracked.job), kept.unreached if kept else ())
        if tracked.job.key in cleanup.still_forking:
            sweep.tell(tracked.job, "new processes are still starting", undone=True)
        events = cleanup.writers[tracked.job.key].events
        if detached := sum(m["fate"] == "detached" for e in events for m in e.get("mounts", ())):
            sweep.tell(tracked.job, f"{text.counted(detached, 'mount')} detached")
        if not kept and _has_login_from_elsewhere(tracked.job, cleanup):
            sweep.with_unknown_nodes.append(tracked.job)


def _tell_outcome(
    sweep: Sweep, tracked: TrackedJob, fates: dict[str, int], unreached: Sequence[str]
) -> None:
    was_open = tracked.state != job_files.ENDED
    news = [
        "its end hook never came" if was_open and not _without_hooks(tracked.job.scheduler) else "",
        job_report.outcome(fates) if was_open or fates[ENDED] or fates[STUCK] else "",
        "no longer stuck" if tracked.stuck and not fates[STUCK] else "",
    ]
    if not _is_of_this_boot(tracked):
        news = ["closed: the node has been rebooted"]
    elif tracked.unreached:
        nodes = " ".join(unreached)
        news.append(f"{nodes} still not reached" if unreached else "its other nodes reached")
    if any(news):
        undone = bool(fates[STUCK] or fates[OBSERVED] or unreached)
        sweep.tell(tracked.job, "; ".join(filter(None, news)), undone=undone)


def _has_login_from_elsewhere(job: Job, cleanup: Cleanup) -> bool:
    """The job's start hook may not have been told of all its nodes. The scheduler knows them."""
    return job.scheduler in base.REGISTERED and any(
        fate.verdict.objection == logins.FROM_ELSEWHERE for fate in cleanup.fates[job.key]
    )


def _is_of_this_boot(tracked: TrackedJob) -> bool:
    return tracked.job.boot_id == proc.boot_id()


def _without_hooks(name: str) -> base.WithoutHooks | None:
    return scheduler.without_hooks() if (scheduler := base.find(name)) else None
