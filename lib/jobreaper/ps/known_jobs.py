"""The jobs that this node's processes may be of, and whether each still runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.kernel import accounts, children, proc
from jobreaper.model import Job, Process, TrackedJob, Tracking
from jobreaper.ps import job_states
from jobreaper.reaping.login_search import ANY_ADDRESS, LoginSearch
from jobreaper.schedulers import base, marks
from jobreaper.schedulers.base import LIVE, OVER, STARTING, UNKNOWN, Listed, Name
from jobreaper.state import install_notes, job_files

_SAME_JOB_TICKS = 10 * proc.TICKS_PER_SECOND
_FILES_PATIENCE = 2.0  # the scheduler's files may be on NFS
_QUESTION_PATIENCE = 3.0


class KnownJobs:
    """At first these are the jobs that hooks have tracked. `states` are by the job's key."""

    def __init__(self, tracked_jobs: Sequence[TrackedJob], doubts: list[str]) -> None:
        self._tracked_jobs = tracked_jobs
        self._doubts = doubts
        self.listings = job_states.Listings(doubts)
        self.states = job_states.of_tracked(tracked_jobs)
        for tracked in tracked_jobs:
            if self.states[tracked.job.key] == STARTING:
                self.states[tracked.job.key] = OVER if self._was_dropped(tracked) else LIVE
        boot_id = proc.boot_id()
        self.jobs = [self._evidence_of(t) for t in tracked_jobs if t.job.boot_id == boot_id]
        self.being_reaped = {t.job.key for t in tracked_jobs if _is_being_reaped(t)}
        self.held_up: set[str] = set()  # the keys of live jobs of which only leftovers remain

    def may_run(self, job: Job) -> bool:
        return self.states[job.key] != OVER or job.key in self.being_reaped

    def add_untracked(self, processes: Sequence[Process], logins_met: LoginSearch) -> None:
        """Adds the jobs that only their scheduler's processes and files on this node show."""
        known = {each for job in self.jobs for each in job.tracking.supervisors}
        parents = {each.pid for each in known}
        roots = [p for p in processes if p.uid == 0 and p.id not in known and p.ppid not in parents]
        names = {process.name for process in roots}
        # Between two steps, a job's tag is all that shows of it.
        strange_tags = {p.tag for p in processes} - {0, *(job.tracking.tag for job in self.jobs)}
        schedulers = [
            each
            for each in base.every()
            if not names.isdisjoint(each.supervisors)
            or (install_notes.has(each.name) and (strange_tags or each.without_hooks()))
        ]

        def read() -> Iterable[dict[str, object]]:
            for scheduler in schedulers:
                yield from (job.to_json() for job in scheduler.running_jobs().untracked(roots))

        try:
            for stored in children.stream(_FILES_PATIENCE, read) if schedulers else ():
                job = Job.from_json(stored)
                logins_met.read_claims(job.uid)
                is_over = job.tracking.until or (
                    not job.tracking.supervisors and self.listings.confirm_end(job)
                )
                self._add(job, OVER if is_over else LIVE)
        except OSError as error:
            self._doubts.append(f"the scheduler's files on this node could not be read: {error}")

    def add_named(self, processes: Sequence[Process], logins_met: LoginSearch, spool: str) -> None:
        """Adds the jobs that only the variables of processes, or the claims of logins, name."""
        known = {(job.uid, mark): job for job in self.jobs for mark in job.tracking.marks}
        live = {
            (job.uid, job_states.mark_of(job)): job
            for job in self.jobs
            if job.scheduler in base.REGISTERED and self.states[job.key] == LIVE
        }
        groups = _extra_groups(processes, self.jobs) if logins_met.named else {}
        for (uid, mark), name in logins_met.named.items():
            former = known.get((uid, mark))
            if uid == 0 or (former and not former.tracking.until):
                continue
            local = live.get((uid, mark))
            state, listed = (LIVE, None) if local else self._look_up(name, mark)
            if former and state == OVER:
                continue  # its id is not running again
            start = former.tracking.until + 1 if former else 0
            job = _named_job(name, uid, mark, start, (local or listed or name).label, listed)
            if state == OVER and _was_tracked(job, spool):
                job = job.tracked_by(trust_marks=False)  # as `reap` has it
            self._add(job, state)
            self.jobs += [job.tracked_by(group=g, marks=()) for g in groups.get((uid, mark), ())]

    def settle_unknown(self) -> None:
        """Where the files here leave a doubt, the scheduler's list may settle it."""
        for job in (tracked.job for tracked in self._tracked_jobs):
            if self.states[job.key] != UNKNOWN:
                continue
            if self.listings.confirm_end(job):
                self.states[job.key] = OVER
            elif not job.tracking.supervisors and self.listings.have_shown(job):
                self.states[job.key] = LIVE  # it has had no supervisor to lose

    def find_held_up(self, processes: Sequence[Process]) -> None:
        """If the scheduler cannot be asked, a job stays as live as its supervisor shows it."""
        live = [t.job for t in self._tracked_jobs if self.states[t.job.key] == LIVE]
        for scheduler in filter(None, map(base.find, {job.scheduler for job in live})):
            with suppress(Failure, OSError):
                ids = scheduler.held_up_jobs(processes, _QUESTION_PATIENCE)
                self.held_up.update(
                    job.key for job in live if job.scheduler == scheduler.name and job.id in ids
                )

    def doubt_unreadable(self, files: job_files.Found) -> None:
        """A file that cannot be read may be that of an attempt or a part that still runs."""
        for key in filter(files.is_in_doubt, self.states):
            if self.states[key] == OVER:
                self.states[key] = UNKNOWN

    def _add(self, job: Job, state: str) -> None:
        self.jobs.append(job)
        self.states[job.key] = state

    def _was_dropped(self, tracked: TrackedJob) -> bool:
        """A scheduler lists a job from before its first hook. With no list, the job is live."""
        listing = self.listings.quietly_of(tracked.job.scheduler)
        return (
            listing is not None
            and job_states.mark_of(tracked.job) not in listing
            # It may have begun meanwhile, and been suspended, which no list shows.
            and job_states.of_tracked([tracked])[tracked.job.key] == STARTING
        )

    def _evidence_of(self, tracked: TrackedJob) -> Job:
        return (tracked if self.states[tracked.job.key] == LIVE else job_states.lost(tracked)).job

    def _look_up(self, name: Name, mark: str) -> tuple[str, Listed | None]:
        """The job's state, and its entry if it took the scheduler's list to know that."""
        if _has_files_here(name):
            return LIVE, None
        if (listing := self.listings.of(name.scheduler)) is None:
            return UNKNOWN, None
        if mark in listing:
            return LIVE, listing[mark]
        return self.listings.of_job(name) if _has_many_servers(name) else (OVER, None)


def _has_many_servers(name: Name) -> bool:
    """Then only the job's own server knows of it, and two jobs may share an id."""
    scheduler = base.REGISTERED[name.scheduler]
    return not scheduler.lists_every_job and scheduler.without_hooks() is not None


def _named_job(
    name: Name, uid: int, mark: str, start: int, label: str, listed: Listed | None
) -> Job:
    return Job(
        name.scheduler,
        name.id,
        uid,
        proc.boot_id(),
        start,
        attempt=f"of-{uid}-{mark[-8:]}" if _has_many_servers(name) else f"of-{uid}",
        task=name.task,
        label=label,
        node=proc.node_name(),
        nodes=listed.nodes if listed else (),
        addresses=() if listed else (ANY_ADDRESS,),
        tracking=Tracking(marks=(mark,), trust_marks=True),
        account=base.REGISTERED[name.scheduler].unseen_account,
    )


def _has_files_here(name: Name) -> bool:
    scheduler = base.REGISTERED[name.scheduler]
    try:
        return bool(children.within(_FILES_PATIENCE, lambda: scheduler.has_files_of(name)))
    except OSError:
        return True


def _was_tracked(job: Job, spool: str) -> bool:
    from jobreaper.spool import reading  # most nodes have no such job

    boot = proc.moment_of(0)["time"]
    with suppress(Failure, OSError):
        return reading.was_tracked(spool, job, boot)
    return False


def _extra_groups(
    processes: Sequence[Process], jobs: Sequence[Job]
) -> dict[tuple[int, str], set[int]]:
    """By uid and mark. A nameless group that only one job's marked processes hold is that job's."""
    holders = defaultdict(set)
    first_marked: dict[int, int] = {}
    for process in processes:
        for mark in marks.strong(process.marks):
            for group in process.groups:
                holders[group].add((process.uid, mark))
                first_marked[group] = min(process.start, first_marked.get(group, process.start))
    for process in processes:  # one of the owner's usual groups is held outside the job too
        for group in first_marked.keys() & set(process.groups):
            if process.login or process.start < first_marked[group] - _SAME_JOB_TICKS:
                holders[group].add((process.uid, ""))
    taken = {job.tracking.group for job in jobs if not job.tracking.until}
    sole = [group for group, held_by in holders.items() if len(held_by) == 1 and group not in taken]
    groups = defaultdict(set)
    for group in accounts.nameless_groups(sole):
        groups[holders[group].pop()].add(group)
    return groups


def _is_being_reaped(tracked: TrackedJob) -> bool:
    """The job's processes are having their grace, which should set off no alarm."""
    if tracked.state == job_files.ENDED:
        from jobreaper.state import handovers  # most nodes have no such job

        return proc.now_ticks() < handovers.load(tracked.job).ending_until
    if tracked.state != job_files.ENDING:
        return False
    from jobreaper.lifecycle import job_start  # which `ps` has no other use for

    since_end = (proc.now_ticks() - tracked.job.tracking.until) / proc.TICKS_PER_SECOND
    return since_end < job_start.deadline(tracked)
