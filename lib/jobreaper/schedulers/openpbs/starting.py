"""The events of a job that is starting or running: its record begins, and its tasks are tagged."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial

from jobreaper.config.policy import OBSERVE, Policy
from jobreaper.kernel import accounts, cgroup, children, groups, proc, tag
from jobreaper.lifecycle import job_start
from jobreaper.light_typing import Any
from jobreaper.model import CGROUP_PREFIX, Job, Process, TrackedJob
from jobreaper.reaping import mode
from jobreaper.schedulers import pbs
from jobreaper.schedulers.openpbs import NAME, adapter, job_file
from jobreaper.schedulers.openpbs.adapter import OPENPBS
from jobreaper.schedulers.openpbs.event import Answers, Event
from jobreaper.schedulers.pbs import moms, script_end, unseen_kills
from jobreaper.state import job_files
from jobreaper.wiring import hook_files

_TAG_PATIENCE = 3.0
_HELPER = "import os; from jobreaper.schedulers.openpbs.session import main; os._exit(main())"


def completed(event: Event) -> Event:
    """The hook leaves out what the job's own text has put in doubt. The MOM's file has it too."""
    saved = partial(job_file.attribute, adapter.mom_priv(), event.label)
    return event._replace(
        owner=event.owner or saved("euser"),
        queue=event.queue or saved("queue"),
        hosts=event.hosts or saved("exec_host2"),
        started=event.started or int(saved("stime") or 0),
    )


def starts_job(event: Event) -> bool:
    """A launch also makes up for a sister's `begin` that failed."""
    if event.kind != "launch":
        return event.kind == "begin" and not event.first_node
    if event.first_node and event.task_number:
        return event.task_number.lstrip("0") == "1"
    return not attempts(event)


def start_job(
    event: Event, answers: Answers, policy: Policy, fault: str
) -> Callable[[], None] | None:
    """Gives what is to be done once OpenPBS has been let go."""
    task = _launched(event)
    leader = task if event.first_node else None
    if event.kind == "launch" and not task:
        return None  # we are so late that it has ended
    if not (tracked := new_attempt(event, policy, task.start if task else event.ticks, leader)):
        return None
    job = job_start.tagged_later(tracked.job)
    earlier = [each for each in attempts(event) if each.job.key != job.key]
    path = cgroup.make_below(os.getpid(), CGROUP_PREFIX + job.key, nested=False)
    # Tasks get their limits from the MOM, as we do.
    can_track = path or tag.is_free(0, replacing=True)
    job = job.tracked_by(cgroup=path, trust_marks=_is_late(event) or not can_track)
    has_starter = bool(leader) and not event.interactive and bool(_starter(event))
    routes = _signal_routes(job, tracked.mode == OBSERVE, has_starter)
    tree = proc.lineage(leader.pid, 2) if leader else []
    tracked = job_start.start(
        tracked._replace(job=job),
        policy,
        routes,
        tree,
        event.asked_grace,
        is_repeat=event.is_repeat,
    )
    unseen_kills.prepare(job)
    if task:
        tracked = _launch(tracked, task, policy)
    if task and not leader:
        unseen_kills.raise_flag(job, unseen_kills.TASK_STARTED)
    job_start.note_broken_policy(tracked, policy, fault)
    if _is_late(event):
        late = "the hook was late; what started before it is known by its cookie alone"
        job_start.note_fault(tracked, policy, "hook_failed", late)
        job_files.save(tracked._replace(job=tracked.job.tracked_by(trust_marks=True)))
    if earlier:
        from jobreaper.lifecycle import job_end

        job_end.close_if_empty(earlier, policy)
    if not leader or not has_starter or _is_late(event):
        _tell_of_scratch(tracked, event, answers)
        return None
    pipe = script_end.listen(job)
    answers.send(starter=[_starter(event), "script"])
    return partial(script_end.become_waiter, job, pipe, leader.id, _HELPER)


def start_task(event: Event, answers: Answers, policy: Policy) -> None:
    for tracked in attempts(event)[-1:]:
        unseen_kills.raise_flag(tracked.job, unseen_kills.TASK_STARTED)
        if task := _launched(event):
            _launch(tracked, task, policy)
        _tell_of_scratch(tracked, event, answers)


def attach(event: Event) -> None:
    """The MOM takes in the process's whole session, but checks the request only after this hook."""
    named, main = proc.basics(event.pid), moms.main_process(adapter.mom_priv())
    if not named or not main or named.start > event.ticks or named.sid <= 1:
        return
    members = [found for each in groups.in_session(named.sid) if (found := proc.read(each.pid))]
    # It refuses a session that is a job's already.
    if any(p.tag or p.ppid == main.pid or CGROUP_PREFIX + NAME in p.cgroup for p in members):
        return
    for tracked in attempts(event)[-1:]:
        own = [each for each in members if each.uid == tracked.job.uid]
        if any(each.id == named.id for each in own):
            unseen_kills.raise_flag(tracked.job, unseen_kills.TASK_STARTED)
            _take_in(tracked.job, [each.pid for each in own])


def _take_in(job: Job, pids: list[int]) -> None:
    def tag_as_owner() -> None:
        """Root needs CAP_SYS_RESOURCE to tag her processes, which a MOM in a container may lack."""
        accounts.become(job.uid)
        for pid in pids:
            tag.apply(pid, job.tracking.tag)

    for pid in pids if job.tracking.cgroup else ():
        cgroup.move(pid, job.tracking.cgroup)
    children.within(_TAG_PATIENCE, tag_as_owner)


def note_deletion(event: Event) -> None:
    """A deleted job may end with any status, so only this event tells."""
    for key in (each.job.key for each in attempts(event)):
        with job_files.claim([key]) as claimed:
            if claimed and (tracked := job_files.load(key)):
                details = adapter.details_of(tracked)
                details = details._replace(deleted=details.deleted or time.time())
                job_files.save(tracked._replace(details=details))


def attempts(event: Event) -> list[TrackedJob]:
    """The same id may start again at once; what is younger than this event is that attempt's."""
    running = moms.running_attempts(NAME, event.label)
    return [each for each in running if each.job.start <= event.ticks]


def new_attempt(
    event: Event, policy: Policy, start: int, leader: Process | None = None
) -> TrackedJob | None:
    """None in a queue that is not wired."""
    if not mode.is_wired(event.queue or None, OPENPBS.wiring()):
        return None
    job_id, task = moms.split_label(event.label)
    job = Job(
        NAME,
        job_id,
        accounts.uid_of(event.owner),
        proc.boot_id(),
        start,
        attempt=job_start.new_attempt(event.time_ns),
        task=task,
        label=event.label,
        owner=event.owner,
        name=event.name,
        queue=event.queue,
        account=event.account,
        node=proc.node_name(),
        nodes=tuple(dict.fromkeys(each.partition(":")[0] for each in moms.hosts(event.hosts))),
        first_node=event.first_node,
        tracking=job_start.own_tag_and_cgroup()._replace(
            trust_marks=True,
            session=leader.pid if leader else 0,
        ),
    )
    details = adapter.Details(adapter.mom_priv(), leader and leader.id, event.walltime)
    return job_start.tracked_job_for(with_cookie(OPENPBS.with_marks(job)), policy, details)


def with_cookie(job: Job) -> Job:
    """A sister has no file of the job before its first event is over."""
    cookie = job_file.attribute(adapter.mom_priv(), job.label, "cookie")
    if not cookie or any(each.startswith("PBS_RUN=") for each in job.tracking.marks):
        return job
    return job.tracked_by(marks=(*job.tracking.marks, pbs.run_mark(job.label, cookie)))


def _launched(event: Event) -> Process | None:
    """The MOM's fork that becomes the task. It is never the main MOM, which starts all jobs."""
    process, main = proc.basics(event.pid), moms.main_process(adapter.mom_priv())
    is_fork = process and main and process.start <= event.ticks and process.pid not in (1, main.pid)
    return process if is_fork else None


def _launch(tracked: TrackedJob, task: Process, policy: Policy) -> TrackedJob:
    tracking = tracked.job.tracking
    tag.apply(task.pid, tracking.tag, replacing=True)
    if not tracking.cgroup or cgroup.move(task.pid, tracking.cgroup):
        return tracked
    if cgroup.exists(tracking.cgroup):  # it holds earlier tasks
        job_start.note_fault(tracked, policy, "hook_failed", "a task is not in the job's cgroup")
        return tracked
    job_start.note_no_cgroup(tracked.job, policy)
    return tracked._replace(job=tracked.job.tracked_by(cgroup=""))


def _tell_of_scratch(tracked: TrackedJob, event: Event, answers: Answers) -> None:
    """The starter sets its variables, and does not stay."""
    if tracked.scratch and (starter := _starter(event)):
        answers.send(starter=[starter, "task"])


def _starter(event: Event) -> str:
    """Empty if it cannot be used. A job would fail with one that its owner cannot run."""
    path = hook_files.path_in_use("openpbs_starter")
    is_usable = event.may_change and os.access(path, os.X_OK) and os.stat(path).st_mode & 0o5 == 0o5
    return path if is_usable else ""


def _is_late(event: Event) -> bool:
    return proc.uptime() > event.called + event.patience


def _signal_routes(job: Job, observe: bool, has_starter: bool) -> list[dict[str, Any]]:
    stages = [] if observe else ["the hook", "the stages"]
    if not job.first_node:
        path = [*stages, "pbs_mom", "each task's session"]
        return [{"on": "the job's end", "signal": "TERM, KILL", "path": path}]
    by_mom = ["pbs_mom", "the job's session"]
    ordered = [*by_mom, "KILL after kill_delay", *stages]
    warned = ["the starter", "the stages"] if has_starter and not observe else []
    return [
        {"on": "qdel", "signal": "TERM", "path": ordered},
        {"on": "walltime", "signal": "TERM", "path": ordered},
        {"on": "the job's end", "signal": "TERM, KILL", "path": [*warned, *by_mom, *stages]},
        {"on": "qsig", "signal": "any", "path": by_mom},
    ]
