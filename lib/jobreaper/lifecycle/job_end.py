"""A job's end, for the hooks of every scheduler and for the commands.

The steps are: look, decide, signal, clean up, record, tell. A `Cleanup` takes the first three.
`end` makes one, and `finish` leads through the rest. Below those are the other ways in.
"""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from jobreaper import files, state
from jobreaper.config.policy import OBSERVE, Policy
from jobreaper.kernel import cgroup, children, memory, proc
from jobreaper.lifecycle import job_start
from jobreaper.lifecycle.cleanup import Cleanup
from jobreaper.lifecycle.job_start import Forwarding
from jobreaper.light_typing import Any
from jobreaper.model import OBSERVED, RULE, STUCK, Event, Job, Process, TrackedJob
from jobreaper.reaping import current_mode
from jobreaper.reaping.decision import Callers
from jobreaper.reaping.search import own_callers
from jobreaper.report import log
from jobreaper.schedulers.base import EXITED, STALE, SUPERVISOR_LOST, TERMINATED, Ending
from jobreaper.spool import entries
from jobreaper.spool.writer import RecordWriter
from jobreaper.state import job_files

# In these states the job's record has no end yet.
_OPEN = (job_files.RUNNING, job_files.TERMINATED, job_files.ENDING)
_MANY_PROCESSES = 100
_RETRY_TICKS = 86400 * proc.TICKS_PER_SECOND  # a node that is away longer has been rebooted
_PLAIN_EXIT = Ending()


@children.waiting_later()
def end(
    tracked_jobs: Sequence[TrackedJob],
    policy: Policy,
    ending: Ending = _PLAIN_EXIT,
    skip: Callable[[Process], bool] | None = None,
    *,
    unchecked: Mapping[str, str] | None = None,
    own: Callable[[Sequence[Process]], Sequence[int]] | None = None,
    has_had_term: Callable[[Process], bool] | None = None,
) -> Cleanup:
    """Reaps what is left of jobs that are over, in one run of the stages; closes their records.

    A process for which `skip` is true is passed over. No adapter of ours needs that.
    `unchecked` says, by a job's key, why the scheduler may have killed processes that no hook saw.
    `own` gives the pids of those that were still the job's own when the scheduler ended it.
    A process that `has_had_term` from the scheduler gets no second one.
    """
    in_cgroups = [pid for each in tracked_jobs for pid in cgroup.members(each.job.tracking.cgroup)]
    ahead = None
    if len(in_cgroups) > _MANY_PROCESSES:
        # Both work during the look, as the dying processes will need every CPU.
        ahead = memory.CommandsAhead(in_cgroups[: entries.MAX_LEFTOVERS])
        log.get_ready()
    cleanup = Cleanup(tracked_jobs, policy, own_callers()._replace(also=skip), ahead=ahead)
    if own and cleanup.verdicts:
        cleanup.own = own([each.process for each in cleanup.verdicts if each.is_the_jobs])
    if has_had_term:
        cleanup.had_term = [v.process.id for v in cleanup.verdicts if has_had_term(v.process)]
    for key, reason in (unchecked or {}).items():
        if reason:
            cleanup.writers[key].add("unchecked", reason=reason)
    uncalled = [each for each in tracked_jobs[-1:] if not each.has_spread and ending.how != STALE]
    finish(cleanup, policy, ending, call_nodes_of=uncalled)
    return cleanup


def finish(
    cleanup: Cleanup,
    policy: Policy,
    ending: Ending = _PLAIN_EXIT,
    *,
    call_nodes_of: Sequence[TrackedJob] = (),
    log_finds: bool = True,
) -> None:
    """All that follows the look and the decision. `sweep` may bring a job here more than once.

    Without `log_finds` only trouble is logged, as the job's first node logs the rest.
    """
    of_this_boot = [each for each in cleanup.tracked_jobs if not _is_from_before_boot(each)]
    closing = [each for each in of_this_boot if each.state != job_files.ENDED]
    with_files = [t for t in of_this_boot if t.state != job_files.ENDED or _has_kept_files(t)]

    # The stages would destroy what these read.
    for tracked in (each for each in closing if each.state in _OPEN):
        _note_cause(tracked, cleanup, ending)
    mounts = {t.job.key: {*t.held_ipc, *cleanup.mounts_of(t.job)} for t in of_this_boot}
    held = {each.job.key: cleanup.shared_memory_of(each.job) for each in with_files}

    if cleanup.verdicts and log_finds:
        log.get_ready()
    cleanup.signal(call_nodes_of=call_nodes_of)

    for tracked in of_this_boot:  # first, as a mount keeps the folder that it lies in
        cleanup.clear_mounts(tracked, mounts[tracked.job.key])
    for tracked in with_files:
        cleanup.clear_files(tracked, policy, held[tracked.job.key], ending.top_pid)

    for tracked in cleanup.tracked_jobs:
        _record(tracked, cleanup, ending)
        with suppress(OSError):  # on a full disk its earlier file stays, for `sweep`
            _keep_or_forget(tracked, cleanup, policy)
        _discard_scratch(tracked)  # only now, when this part no longer counts as running
        _tell(tracked, cleanup, policy, log_finds)

    owners = tuple(f"{each.job.uid}_" for each in closing)
    if any(name.startswith(owners) for name in files.names_in(state.HANDOVERS_FOLDER)):
        from jobreaper.lifecycle import handed_servers

        handed_servers.end_unused(cleanup.tracked_jobs, policy, partial(finish, policy=policy))


def _has_kept_files(tracked: TrackedJob) -> bool:
    """Its end removed none, as the policy was broken, or a process was spared or handed on."""
    from jobreaper.state import handovers  # a clean job has no use for it

    if tracked.awaits_policy or tracked.spared:
        return True
    return handovers.load(tracked.job) != handovers.Handover()


def _is_from_before_boot(tracked: TrackedJob) -> bool:
    """Such a job has no process left, and only its record is to be closed."""
    return tracked.job.boot_id != proc.boot_id()


def _note_cause(tracked: TrackedJob, cleanup: Cleanup, ending: Ending) -> None:
    job, writer = tracked.job, cleanup.writers[tracked.job.key]
    writer.lost_start = partial(job_start.late_start, tracked, (), job.start or job.tracking.until)
    if ending.facts or ending.exit_status or ending.how == SUPERVISOR_LOST:
        from jobreaper.lifecycle import kernel_events  # a job that exits 0 has no use for it

        writer.add_stamped([*ending.facts, *kernel_events.gather(tracked, ending.top_pid)])


def _record(tracked: TrackedJob, cleanup: Cleanup, ending: Ending) -> None:
    writer = cleanup.writers[tracked.job.key]
    no_longer_stuck = [each for each in tracked.stuck if not proc.current(each)]
    if no_longer_stuck and not _is_from_before_boot(tracked):
        writer.add("cleared", processes=no_longer_stuck)
    if tracked.state in _OPEN:
        writer.add("end", **_end_fields(tracked, ending))
    _write(tracked, writer)


def _end_fields(tracked: TrackedJob, ending: Ending) -> dict[str, Any]:
    if _is_from_before_boot(tracked):
        return {"how": STALE, "exit_status": None, "rebooted": True}
    was_terminated = tracked.state == job_files.TERMINATED and ending.how == EXITED
    return {
        "how": TERMINATED if was_terminated else ending.how,
        "exit_status": ending.exit_status,
        "signal": ending.signal,
        "supervisor_signal": ending.supervisor_signal,
    }


def _write(tracked: TrackedJob, writer: RecordWriter) -> None:
    """An end that the spool refuses is kept for `sweep` to write."""
    writer.flush()
    if writer.fault and writer.events[-1]["event"] == "end":
        from jobreaper.state import refused_ends

        refused_ends.keep(tracked, writer.events[-1])


def _keep_or_forget(tracked: TrackedJob, cleanup: Cleanup, policy: Policy) -> None:
    """The job's file stays for as long as `sweep` has something to look at again."""
    if _is_from_before_boot(tracked):
        job_files.forget(tracked)
        return
    job, tracking = tracked.job, tracked.job.tracking
    tracked = current_mode.with_mode(tracked, cleanup.modes[job.key], policy)
    cgroup_stays = job.has_our_cgroup and not cgroup.remove(tracking.cgroup)
    unreached = cleanup.unreached.get(job.key, tracked.unreached)
    mounts = cleanup.waiting_mounts.get(job.key, ())
    awaits_mounts = bool(mounts) and not cleanup.observes(job)
    awaits_removal = tracked.awaits_policy and job.key in cleanup.kept_files
    kept_files = cleanup.kept_files[job.key] if awaits_removal else ()
    if tracked.awaits_policy and cleanup.may_have_another_job(job):
        # What is new may be that job's, which a later look could no longer tell.
        tracked = tracked._replace(older_ipc=None, older_files=())
    if tracking.until and proc.now_ticks() - tracking.until > _RETRY_TICKS:
        unreached, awaits_mounts = (), False
    # Each sweep finds anew the processes that break a rule.
    observed = cleanup.counts(job)[OBSERVED] and tracking.named_by != RULE
    observed = observed or (tracked.awaits_policy and len(job.nodes) > 1)  # perhaps on another
    if not (cleanup.may_have_survivors(job) or observed or unreached or cgroup_stays):
        may_have_missed = cleanup.search.logins_met.unread and tracking.trust_marks
        looks_again = may_have_missed and tracked.state != job_files.ENDED
        if not (awaits_mounts or awaits_removal or looks_again):
            job_files.forget(tracked)
            return
        # `sweep` tries the mounts and files, and once more the unread environments. Other evidence
        # might tie a later attempt.
        job = job.tracked_by(cgroup="", group=0, tag=0)
    if since := cleanup.search.daemon_since.get(job.key):
        job = job.tracked_by(daemon_since=since)  # what that daemon starts may outlive it
    job_files.save(
        tracked._replace(
            job=_as_over(job),
            state=job_files.ENDED,
            stuck=cleanup.stuck(job),
            left_behind=False,
            held_ipc=(*mounts, *kept_files),
            unreached=unreached,
            spared=cleanup.spared(job),
        )
    )


def _as_over(job: Job) -> Job:
    """From now on the scheduler may give the job's group id, or its name, to another."""
    return job.tracked_by(until=job.tracking.until or proc.now_ticks())


def _discard_scratch(tracked: TrackedJob) -> None:
    if tracked.scratch and tracked.state != job_files.ENDED:
        from jobreaper.residue import scratch_folders

        scratch_folders.discard(tracked.job)


def _tell(tracked: TrackedJob, cleanup: Cleanup, policy: Policy, log_finds: bool) -> None:
    job, writer = tracked.job, cleanup.writers[tracked.job.key]
    if writer.events and (log_finds or cleanup.stuck(job) or writer.fault):
        tell_admin(job, cleanup, policy, "leftovers_found")
    _tell_owner(tracked, cleanup, policy, wait=False)


def tell_admin(job: Job, cleanup: Cleanup, policy: Policy, event: str) -> None:
    writer = cleanup.writers[job.key]
    if counts := Counter(fate.outcome for fate in cleanup.fates[job.key]):
        log.write(policy.log, "warning" if counts[STUCK] else "info", event, job, **counts)
    for nodes in (each for each in writer.events if each["event"] == "nodes"):
        reached = nodes["reached"]
        if found := {n["node"]: n["fates"] for n in reached if any(n["fates"].values())}:
            log.write(policy.log, "info", "other_nodes_reaped", job, nodes=found)
        if nodes["unreached"]:
            log.write(policy.log, "warning", "nodes_not_reached", job, nodes=nodes["unreached"])
    for mount in (m for each in writer.events for m in each.get("mounts", ())):
        if mount["fate"] in ("detached", "dead"):
            log.write(policy.log, "info", f"mount_{mount['fate']}", job, path=mount["path"])
    job_start.log_lost_events(writer, job, policy)


def _tell_owner(tracked: TrackedJob, cleanup: Cleanup, policy: Policy, *, wait: bool) -> None:
    job, writer = tracked.job, cleanup.writers[tracked.job.key]
    left_behind = tracked.left_behind or cleanup.left_behind(job)
    # A job whose record is closed comes here again only if it has left something.
    has_grown = tracked.state == job_files.ENDED and bool(writer.events)
    is_due = left_behind or has_grown or entries.concern_owner(writer.events)
    if is_due and policy.for_queue(job.queue).owner_report:
        from jobreaper.lifecycle import owner_report

        awaited = writer.events[-1] if writer.is_late else None
        owner_report.leave_report(
            tracked.spool, job, wait=wait, copy_only=not left_behind, awaited=awaited
        )


# For an end hook, before or in place of `end`.


@contextmanager
def claimed_for_end(
    tracked_jobs: Sequence[TrackedJob], held: Collection[str] = ()
) -> Iterator[list[TrackedJob]]:
    """Gives the jobs that nobody else is ending, and sets the calling process's deadline.

    `held` are the keys that the caller has claimed already.
    """
    with job_files.claim({each.job.key for each in tracked_jobs}.difference(held)) as claimed:
        ours = [tracked for tracked in tracked_jobs if tracked.job.key in {*held, *claimed}]
        for tracked in ours:
            with suppress(OSError):  # a full disk must stop no reap
                job_files.save(tracked)
            signal.alarm(int(job_start.deadline(tracked)))
        yield ours


def note_newly_broken_policy(
    tracked_jobs: Sequence[TrackedJob], policy: Policy, fault: str
) -> None:
    """A job that started under a broken policy is observed, and its record says so already."""
    for tracked in tracked_jobs:
        if fault and tracked.mode != OBSERVE:
            job_start.note_fault(tracked, policy, "policy_broken", fault)


def end_part(tracked: TrackedJob, policy: Policy, ending: Ending) -> bool:
    """Closes one task of a job that runs on. True if its leftovers now wait for the job's end."""
    cleanup = Cleanup([tracked], policy, dry_run=True)
    has_leftovers = any(verdict.is_the_jobs for verdict in cleanup.verdicts)
    # A scratch folder is the whole job's, and so must wait too.
    if not (tracked.scratch or (has_leftovers and tracked.state == job_files.RUNNING)):
        end([tracked], policy, ending)
        return False
    waiting = tracked._replace(job=_as_over(tracked.job), state=job_files.WAITING)
    writer = cleanup.writers[tracked.job.key]
    writer.add("end", **_end_fields(tracked, ending))
    _write(tracked, writer)  # first, as nobody writes an end for a part that waits
    job_files.save(waiting)
    job_start.log_lost_events(writer, tracked.job, policy)
    return True


def close_if_empty(tracked_jobs: Sequence[TrackedJob], policy: Policy) -> None:
    """For attempts that got no end hook. One that still has processes waits for the next hook."""
    for tracked in tracked_jobs:
        cleanup = Cleanup([tracked], policy, dry_run=True)
        if not cleanup.verdicts:
            finish(cleanup, policy, Ending(STALE))


# For a job that still runs.


def terminate(
    tracked: TrackedJob,
    policy: Policy,
    *,
    by: str,
    main: int,
    callers: Callers | None = None,
    is_doomed: Callable[[Process], bool] | None = None,
) -> TrackedJob:
    """Runs the stages, and leaves the record open for `end`.

    `main` is the top of the job's tree. The `callers` get no signal before `end`.
    `is_doomed` tells what the scheduler will then kill, where that is more than this tree.
    """
    job = tracked.job
    cleanup = Cleanup([tracked], policy, callers, main=main, is_doomed=is_doomed)
    cleanup.add_tree("terminate", by=by, mode=cleanup.modes[job.key])
    held = (*tracked.held_ipc, *cleanup.held_by(job))
    # In observe mode we must not delay the scheduler's kill, so the other nodes wait for the end.
    called = [] if cleanup.observes(job) else [tracked]
    cleanup.signal(main=main, launchers_elsewhere=not job.first_node, call_nodes_of=called)
    if is_doomed:
        entries.note_schedulers_kill(cleanup.writers[job.key].events)
    cleanup.flush()
    tracked = tracked._replace(
        state=job_files.TERMINATED,
        held_ipc=held,
        has_spread=bool(called),
        unreached=cleanup.unreached.get(job.key, ()),
        stuck=cleanup.stuck(job),
        left_behind=cleanup.left_behind(job),
    )
    with suppress(OSError):  # its end must come even on a full disk
        job_files.save(tracked)
    tell_admin(job, cleanup, policy, "job_terminated")
    return tracked


def terminate_untracked(
    tracked: TrackedJob,
    policy: Policy,
    forwarding: Forwarding,
    *,
    main: int,
    callers: Callers,
    facts: Sequence[Event],
) -> None:
    """Start, termination and end in one, for a hook that is the first and last to see a job."""
    job = tracked.job
    cleanup = Cleanup([tracked], policy, callers, write_as_it_goes=False, main=main)
    cleanup.add_start(tracked, at=job.start, forwarding=forwarding)
    cleanup.add_tree("terminate", by="terminate_method", mode=cleanup.modes[job.key])
    cleanup.signal(main=main, launchers_elsewhere=not job.first_node)
    cleanup.writers[job.key].add_stamped(facts)
    cleanup.writers[job.key].add("end", how=TERMINATED, exit_status=None)
    cleanup.flush()
    tell_admin(job, cleanup, policy, "job_terminated")
    _tell_owner(tracked, cleanup, policy, wait=True)


def observes(tracked: TrackedJob, policy: Policy) -> bool:
    return current_mode.mode_of(tracked, policy) == OBSERVE


def snapshot(tracked: TrackedJob, policy: Policy) -> None:
    cleanup = Cleanup([tracked], policy, dry_run=True)
    cleanup.add_tree("snapshot")
    cleanup.flush()


def note_signal(tracked: TrackedJob, name: str, pids: list[int]) -> None:
    """Records a signal that was passed on to detached processes in the scheduler's place."""
    if pids:
        writer = RecordWriter(tracked.spool, tracked.job)
        writer.add("signal", **entries.signal(name, "detached", pids, sent=True))
        writer.flush()
