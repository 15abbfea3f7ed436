"""The prologue and epilogue, on first nodes and sisters.

They run in a child of the hook's script, which Torque waits for only until `release` is written to.
"""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from jobreaper import config
from jobreaper.config.policy import OBSERVE, Policy
from jobreaper.kernel import accounts, children, proc, tag
from jobreaper.lifecycle import job_start
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Job, Process, TrackedJob
from jobreaper.reaping import mode
from jobreaper.schedulers import base, pbs
from jobreaper.schedulers.pbs import moms, script_end, unseen_kills
from jobreaper.schedulers.torque import NAME, mom
from jobreaper.schedulers.torque.adapter import TORQUE
from jobreaper.spool.entries import guarded
from jobreaper.state import job_files
from jobreaper.wiring import hook_files

_LIFETIME = 30
_HELPER = "import os; from jobreaper.schedulers.torque.session import main; os._exit(main())"
_TIME_FOR_SITE_HOOK = 10.0
_KILLED_IN_GRACE = (
    "the job asked for a grace, but died of a KILL that was not ours; at qdel and at the walltime"
    " Torque sends one after kill_delay"
)
_RELEASED = (
    "the epilogue could not hold the node to the end, so another job may have started while this"
    " one's processes had their grace; see $prologalarm"
)
# As Torque 2.5 to 6.1 and OpenPBS give them. Each release adds to an older one's.
_ARGUMENTS = {
    "prologue": "label owner group name requested queue account script",
    "epilogue": "label owner group name session requested used queue account status script",
}


class Call(NamedTuple):
    """What a hook's arguments say."""

    label: str  # such as 16[3].server
    id: str
    task: str
    owner: str
    name: str
    queue: str  # OpenPBS does not tell its prologue
    exit_status: int | None
    account: str = ""


class Context(NamedTuple):
    """What the hook's script passes. Installed scripts make one, so its fields must stay."""

    mom_priv: str
    parent: int  # of the hook's script
    called: float  # on the boot clock
    patience: float  # after which the script lets Torque go on without us
    extend: int | None = None  # a pipe that takes the seconds which the script is to add to that
    time_ns: int = 0  # of the call, by which each try names the same attempt
    is_repeat: bool = False  # an earlier try has died, at any point


def main(kind: str, words: Sequence[str], context: Context, release: int) -> None:
    children.isolate(keep=[release, context.extend or release], lifetime=_LIFETIME)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # a sister's epilogue starts with some blocked
    os.chdir("/")
    policy, fault = config.load_for_hook()

    def let_go() -> None:
        with suppress(BrokenPipeError):  # the script has given up on us already
            os.write(release, b".")
        os.dup2(os.open(os.devnull, os.O_RDWR), release)

    try:
        hook = _Hook(parse_arguments(kind, words), context, policy, fault)
        with children.waiting_later():
            afterwards = None
            if kind == "prologue":
                afterwards = hook.start()
            else:
                hook.end(let_go)
            let_go()
        if afterwards:
            afterwards()
    except Exception as error:
        job_start.note_fault(None, policy, "hook_failed", f"{kind} of {words[:1]}: {error!r}")
        let_go()  # a second try would only fail again


def parse_arguments(kind: str, arguments: Sequence[str]) -> Call:
    given = dict(zip(_ARGUMENTS[kind].split(), arguments))
    if "owner" not in given:
        raise ValueError(f"a {kind} needs at least a job's id and its owner")
    status = given.get("status", "")
    return Call(
        given["label"],
        *moms.split_label(given["label"]),
        given["owner"],
        given.get("name", ""),
        given.get("queue", ""),
        int(status) if re.fullmatch(r"-?\d+", status) else None,
        given.get("account", ""),
    )


class _Hook:
    def __init__(self, call: Call, context: Context, policy: Policy, fault: str) -> None:
        mom_priv, parent = context.mom_priv, context.parent
        self._called = int(context.called * proc.TICKS_PER_SECOND)
        self._released_at = context.called + context.patience
        self._extend = context.extend
        self._attempt = job_start.new_attempt(context.time_ns)
        self._is_repeat = context.is_repeat
        self._call = call
        self._mom_priv = mom_priv
        self._policy = policy
        self._fault = fault
        self._file = mom.job_file(mom_priv, call.label)
        self._parent = proc.basics(parent)
        self._main = moms.main_process(mom_priv)
        # A sister's hooks are children of the main MOM; the first node's are those of a fork.
        if self._main:
            self._first_node = parent != self._main.pid
        else:
            self._first_node = os.environ.get("PBS_NODENUM", "0") == "0"

    def start(self) -> Callable[[], None] | None:
        """Gives what is to be done once Torque has been let go."""
        leader = self._leader()
        earlier = [each for each in self._tracked_jobs() if each.job.attempt != self._attempt]
        if leader and any(
            tuple(pbs.details_of(tracked).leader or ()) == leader.id for tracked in earlier
        ):
            return None  # called twice
        if not (tracked := self._new_tracked_job(leader.start if leader else self._called, leader)):
            return None
        if leader:
            tracked = tracked._replace(is_draft=True)
            with job_start.enclosing(tracked.job, leader.pid, self._policy, draft=tracked) as job:
                tracked = self._begin(tracked._replace(job=job), 2)
        else:  # the starter will set the tag
            tracked = self._begin(tracked._replace(job=job_start.tagged_later(tracked.job)), 1)
        if self._is_late():
            late = "the prologue was late; what started before it is known by its cookie alone"
            job_start.note_fault(tracked, self._policy, "hook_failed", late)
        elif self._has_starter() and tag.is_free(0, replacing=True):  # tasks have our limits
            job_start.note_tasks_tagged(tracked)
        job_start.note_broken_policy(tracked, self._policy, self._fault)
        if earlier:
            from jobreaper.lifecycle import job_end

            job_end.close_if_empty(earlier, self._policy)
        if self._has_starter() and not self._is_late():
            unseen_kills.prepare(tracked.job)
            if leader:
                pipe = script_end.listen(tracked.job)
                return partial(script_end.become_waiter, tracked.job, pipe, leader.id, _HELPER)
        return None

    def _begin(self, tracked: TrackedJob, generations: int) -> TrackedJob:
        tree = proc.lineage(self._parent.pid, generations) if self._parent else []
        plan = _signal_routes(tracked.job, tracked.mode == OBSERVE, self._has_starter())
        return job_start.start(tracked, self._policy, plan, tree, is_repeat=self._is_repeat)

    def _has_starter(self) -> bool:
        config = moms.read_config(self._mom_priv)
        return hook_files.is_our_command(moms.setting(config, "job_starter"))

    def end(self, release: Callable[[], object]) -> None:
        from jobreaper.lifecycle import job_end  # a start needs only half of the library

        begun = list(map(self._completed, self._tracked_jobs())) or self._track_after_the_fact()
        begun[-1:] = [job_start.note_grace(each, self._file.asked_grace) for each in begun[-1:]]
        self._hold_node_for(begun)
        due = list(map(self._ending, begun))
        with job_end.claimed_for_end(due) as ending:
            if not ending:
                return
            if not self._first_node:
                release()  # the MOM serves nobody while a sister's hook runs
            job_end.note_newly_broken_policy(ending, self._policy, self._fault)
            unchecked = {t.job.key: unseen_kills.take_reason(t.job, TORQUE.title) for t in ending}
            how = self._how_it_ended(ending[-1])
            if how.signal == "KILL" and self._file.asked_grace and ending[-1].max_grace:
                job_start.note_fault(ending[-1], self._policy, "grace_cut_short", _KILLED_IN_GRACE)
            job_end.end(ending, self._policy, how, unchecked=unchecked)
            if self._first_node and self._is_late():
                job_start.note_fault(ending[-1], self._policy, "node_released_early", _RELEASED)

    def _hold_node_for(self, tracked_jobs: Sequence[TrackedJob]) -> None:
        """As long as their stages may need, and the MOM allows. It ends a hook with KILL."""
        if not self._first_node or self._extend is None:
            return
        called = self._called / proc.TICKS_PER_SECOND
        needed = max(map(job_start.deadline, tracked_jobs), default=0.0)
        if called + needed > self._released_at:
            allowed = mom.hook_time(moms.read_config(self._mom_priv)) - _TIME_FOR_SITE_HOOK
            if (more := called + min(needed, allowed) - self._released_at) > 0:
                with suppress(BrokenPipeError):  # the script has given up on us already
                    os.write(self._extend, f"{more:.1f}".encode())
                    self._released_at += more

    def _how_it_ended(self, tracked: TrackedJob) -> base.Ending:
        """A sister is told nothing: its status is always 0."""
        from jobreaper.schedulers.torque import logs

        status = self._call.exit_status
        if not self._first_node or status is None:
            return base.Ending()
        # A MOM that was started after the job is not its parent, and gives 0 for any end.
        if status == 0 and self._main and self._main.start > tracked.job.start:
            return base.Ending(base.UNSEEN, facts=guarded(lambda: logs.examine(tracked, None)))
        # Even a deleted job may give 0, so the log is read for all.
        facts = guarded(lambda: logs.examine(tracked, status))
        is_plain = status == 0 and [fact["event"] for fact in facts] == ["testimony"]
        how = base.EXITED if 0 <= status < pbs.BY_SIGNAL else base.TERMINATED
        return base.Ending(how, status, moms.fatal_signal(status), facts=() if is_plain else facts)

    def _tracked_jobs(self) -> list[TrackedJob]:
        """The same id may start again at once; what is younger than this call is that attempt's."""
        return [
            each
            for each in moms.running_attempts(NAME, self._call.label)
            if each.job.start <= self._called
        ]

    def _is_late(self) -> bool:
        return proc.uptime() > self._released_at

    def _ending(self, tracked: TrackedJob) -> TrackedJob:
        job = self._with_file(tracked.job, self._called)
        job = job._replace(queue=job.queue or self._call.queue)
        # A prologue of release ce4048b set no session.
        if leader := pbs.details_of(tracked).leader:
            job = job.tracked_by(session=leader[0])
        if self._is_late():  # the starter may have given a rerun's tasks this attempt's tag
            job = job.tracked_by(tag_until=self._called)
        released = int(self._released_at * proc.TICKS_PER_SECOND)
        return tracked._replace(job=job, state=job_files.ENDING, released=released)

    def _leader(self) -> Process | None:
        """The process that the job will descend from. It is never the main MOM."""
        parent, main = self._parent, self._main
        return parent if parent and main and moms.is_job_leader(parent, main) else None

    def _new_tracked_job(self, start: int, leader: Process | None = None) -> TrackedJob | None:
        call = self._call
        installed = TORQUE.wiring()
        # OpenPBS names the queue only to the epilogue.
        if installed and not mode.is_wired(call.queue or None, installed):
            return None
        job = Job(
            NAME,
            call.id,
            accounts.uid_of(call.owner) if self._file.uid is None else self._file.uid,
            proc.boot_id(),
            start,
            attempt=self._attempt,
            task=call.task,
            label=call.label,
            owner=call.owner,
            name=call.name,
            queue=call.queue,
            account=call.account,
            node=proc.node_name(),
            nodes=(proc.node_name(),) if self._first_node else (),
            first_node=self._first_node,
            tracking=job_start.own_tag_and_cgroup()._replace(
                trust_marks=True,  # until the prologue knows that every task will be tagged
                session=leader.pid if leader else 0,
            ),
        )
        details = pbs.Details(self._mom_priv, leader and leader.id)
        return job_start.tracked_job_for(
            self._with_file(TORQUE.with_marks(job)),
            self._policy,
            details,
            was_installed=bool(installed),
        )

    def _with_file(self, job: Job, until: int = 0) -> Job:
        """The job's file may not be there until after its prologue."""
        cookie = (pbs.cookie_mark(self._file.cookie),) if self._file.cookie else ()
        return job._replace(nodes=self._file.nodes or job.nodes).tracked_by(
            marks=tuple(dict.fromkeys((*job.tracking.marks, *cookie))), until=until
        )

    def _track_after_the_fact(self) -> list[TrackedJob]:
        """For an epilogue that had no prologue. One that comes twice finds a record, and stops."""
        from jobreaper.spool import reading

        started = self._file.start_time
        tracked = self._new_tracked_job(proc.ticks_at(started - 1) if started else self._called)
        if not tracked or reading.attempt_since(tracked.spool, tracked.job, started):
            return []
        return [self._start_late(tracked)]

    def _completed(self, tracked: TrackedJob) -> TrackedJob:
        if tracked.is_draft:
            tracked = self._start_late(tracked)
            cut_short = "the prologue did not finish; the job may not have been put in its cgroup"
            job_start.note_fault(tracked, self._policy, "hook_failed", cut_short)
        return tracked

    def _start_late(self, tracked: TrackedJob) -> TrackedJob:
        tracked = job_start.start(tracked, self._policy, [])
        if tracked.mode == OBSERVE:  # `end` notes it for the others
            job_start.note_broken_policy(tracked, self._policy, self._fault)
        return tracked


def _signal_routes(job: Job, observe: bool, has_starter: bool) -> list[dict[str, Any]]:
    stages = [] if observe else [f"epilogue{'' if job.first_node else '.parallel'}", "the stages"]
    has_grace = job.first_node and len(job.nodes) < 2 and has_starter and not observe
    kill = "KILL after kill_delay" if has_grace else "KILL at once"
    late_kill = "KILL at the next poll" if has_grace else kill
    whom = "the job's session" if job.first_node else "each task's session"
    warned = ["job_starter", "the stages"] if job.first_node and has_starter and not observe else []
    return [
        {"on": "qdel", "signal": "TERM", "path": ["pbs_mom", whom, kill, *stages]},
        {"on": "walltime", "signal": "TERM", "path": ["pbs_mom", whom, late_kill, *stages]},
        {
            "on": "the job's end",
            "signal": "TERM, KILL",
            "path": [*warned, "pbs_mom", whom, *stages],
        },
        {"on": "qsig", "signal": "any", "path": ["pbs_mom", whom]},
    ]
