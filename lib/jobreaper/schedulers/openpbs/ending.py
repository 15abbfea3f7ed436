"""The events at a job's end. The first of them to come runs the stages.

On a sister that is `preterm`, just before the MOM's KILL. On the first node it is `epilogue` where
the hook takes that, to come before pbs_cgroups, and else `end`.
"""

from __future__ import annotations

import signal

from jobreaper.config.policy import Policy
from jobreaper.kernel import proc
from jobreaper.lifecycle import job_end, job_start
from jobreaper.model import TrackedJob
from jobreaper.schedulers import base, pbs
from jobreaper.schedulers.openpbs import NAME, adapter, exits, starting
from jobreaper.schedulers.openpbs.adapter import OPENPBS
from jobreaper.schedulers.openpbs.event import Answers, Event
from jobreaper.schedulers.pbs import moms, unseen_kills
from jobreaper.spool import reading
from jobreaper.spool.entries import guarded
from jobreaper.state import job_files

# A sister's MOM serves nobody during its preterm and its epilogue.
_LONGEST_IN_MAIN_MOM = 20.0
_RELEASED = "the hook could not wait for the whole grace, so OpenPBS may have sent its KILL earlier"


def end_job(event: Event, answers: Answers, policy: Policy, fault: str) -> None:
    here = job_files.of_job(NAME, *moms.split_label(event.label))
    begun = starting.attempts(event) if here else _track_after_the_fact(event, policy)
    being_ended = [each for each in here if each.state == job_files.ENDING]
    needed = max(map(job_start.deadline, (*begun, *being_ended)), default=event.patience)
    holds_mom = not event.first_node and event.kind != "end"
    patience = min(needed, _LONGEST_IN_MAIN_MOM if holds_mom else event.longest_wait)
    answers.send(patience=patience)
    released = int((event.called + patience) * proc.TICKS_PER_SECOND)
    with job_end.claimed_for_end([_ending(each, event, released) for each in begun]) as ending:
        if ending:
            job_end.note_newly_broken_policy(ending, policy, fault)
            unchecked = {t.job.key: unseen_kills.take_reason(t.job, OPENPBS.title) for t in ending}
            job_end.end(ending, policy, _how_it_ended(ending[-1], event), unchecked=unchecked)
            if proc.now_ticks() > released:
                job_start.note_fault(ending[-1], policy, "grace_cut_short", _RELEASED)
    if being_ended and event.kind == "end":  # the node stays the job's until the stages are over
        signal.alarm(int(patience) + 1)
        with job_files.claim([each.job.key for each in being_ended], patience):
            pass


def _ending(tracked: TrackedJob, event: Event, released: int) -> TrackedJob:
    job = starting.with_cookie(tracked.job).tracked_by(until=event.ticks)
    return tracked._replace(job=job, state=job_files.ENDING, released=released)


def _track_after_the_fact(event: Event, policy: Policy) -> list[TrackedJob]:
    """For a job that no hook saw start. A second event finds its record, and stops."""
    start = proc.ticks_at(event.started - 1) if event.started else event.ticks
    tracked = starting.new_attempt(event, policy, min(start, event.ticks))
    if not tracked or reading.attempt_since(tracked.spool, tracked.job, event.started):
        return []
    return [job_start.start(tracked, policy, [], asked_grace=event.asked_grace)]


def _how_it_ended(tracked: TrackedJob, event: Event) -> base.Ending:
    """A sister is told nothing."""
    status = event.exit_status
    if not event.first_node or status is None:
        return base.Ending()
    details = adapter.details_of(tracked)
    main = moms.main_process(details.mom_priv)
    # A MOM that was started after the job is not its parent, and gives 0 for any end. So it does
    # for a job that the server has it drop.
    if status == 0 and (event.is_running or (main and main.start > tracked.job.start)):
        return base.Ending(base.UNSEEN, facts=guarded(lambda: exits.examine(tracked, None)))
    if status == 0 and not details.deleted:
        return base.Ending(base.EXITED, 0)
    how = base.EXITED if 0 <= status < pbs.BY_SIGNAL else base.TERMINATED
    facts = guarded(lambda: exits.examine(tracked, status))
    return base.Ending(how, status, moms.fatal_signal(status), facts=facts)
