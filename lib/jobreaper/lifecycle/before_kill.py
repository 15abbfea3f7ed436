"""A warning and a record for what a scheduler KILLs once a job's script has ended."""

from __future__ import annotations

from collections.abc import Callable

from jobreaper.config.policy import Policy
from jobreaper.kernel import fuse
from jobreaper.lifecycle import job_end
from jobreaper.lifecycle.cleanup import Cleanup
from jobreaper.model import Process, TrackedJob
from jobreaper.reaping.decision import Orders
from jobreaper.reaping.search import Search, own_callers
from jobreaper.spool import entries
from jobreaper.state import job_files

_END_MARGIN = 5.0  # for our KILL, and for the scheduler to see the job's end
_CUT_SHORT = "the grace was cut short by the job's time limit"


def with_users_of_mounts(
    tracked: TrackedJob, policy: Policy, is_doomed: Callable[[Process], bool]
) -> Callable[[Process], bool]:
    """Adds the job's detached processes, if a FUSE mount of theirs would die with the doomed.

    sshfs leaves its ssh in the script's process group. This takes a look of its own at the whole
    job, as the look for the stages passes over what is not due.
    """
    verdicts = Search([tracked.job], Orders(policy, callers=own_callers())).look()
    processes = [each.process for each in verdicts if not each.objection]
    doomed = list(filter(is_doomed, processes))
    if len(doomed) in (0, len(processes)):
        return is_doomed
    if fuse.servers_and_helpers(processes).keys().isdisjoint(each.pid for each in doomed):
        return is_doomed
    sessions = {each.sid for each in doomed}  # the scheduler's own helpers are in these too
    spared = {each.process.id for each in verdicts if each.objection}
    return lambda each: is_doomed(each) or not (each.sid in sessions or each.id in spared)


def warn(
    tracked: TrackedJob,
    policy: Policy,
    is_doomed: Callable[[Process], bool],
    *,
    by: str,
    time_left: Callable[[], float | None],
) -> None:
    """Runs the stages on those of the job's processes that the scheduler is about to KILL.

    The rest waits for `job_end.end`, which also closes the record. The caller must hold no claim
    on the job: a scheduler that loses patience calls its end hook meanwhile.
    The grace ends within `time_left`, so that a job that is done does not pass its time limit.
    """
    job = tracked.job
    is_due = is_doomed if job.part else with_users_of_mounts(tracked, policy, is_doomed)
    callers = own_callers()._replace(also=lambda process: not is_due(process))
    cleanup = Cleanup([tracked], policy, callers, is_doomed=is_doomed)
    if not cleanup.verdicts:
        return
    cleanup.writers[job.key].add("before_kill", by=by, mode=cleanup.modes[job.key])
    held = cleanup.held_by(job)
    seconds = time_left() if any(each.permit for each in cleanup.verdicts) else None
    cleanup.signal(within=float("inf") if seconds is None else max(0.0, seconds - _END_MARGIN))
    entries.note_schedulers_kill(cleanup.writers[job.key].events)
    if cleanup.was_cut_short:
        cleanup.writers[job.key].add("fault", error=_CUT_SHORT, limit="TimeLimit")
    cleanup.flush()
    with job_files.claim([job.key]) as claimed:
        stored = job_files.load(job.key) if claimed else None
        if stored and stored.state == job_files.RUNNING:
            job_files.save(
                stored._replace(
                    held_ipc=(*stored.held_ipc, *held),
                    stuck=cleanup.stuck(job),
                    left_behind=stored.left_behind or cleanup.left_behind(job),
                )
            )
    job_end.tell_admin(job, cleanup, policy, "leftovers_found")
