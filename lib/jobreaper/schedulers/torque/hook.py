"""The prologue and epilogue, on first nodes and sisters.

They run in a child of the hook's script, which Torque waits for only until `release` is closed.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Sequence
from functools import partial

from jobreaper import beginning, config
from jobreaper.causes.facts import guarded
from jobreaper.kernel import accounts, children, proc
from jobreaper.light_typing import TYPE_CHECKING, Any, NamedTuple
from jobreaper.model import Job, Process, mark
from jobreaper.policy import ENFORCE, OBSERVE, Policy
from jobreaper.schedulers import hook_files
from jobreaper.schedulers.torque import NAME, arguments, marks, mom, site, watches
from jobreaper.schedulers.torque.arguments import Call
from jobreaper.spool import live
from jobreaper.spool.live import Watch

if TYPE_CHECKING:
    from jobreaper.lifecycle import Ending

_LIFETIME = 30


class Context(NamedTuple):
    mom_priv: str
    parent: int  # of the hook's script
    called: float  # on the boot clock
    patience: float  # after which the script lets Torque go on without us


def main(kind: str, words: Sequence[str], context: Context, release: int) -> None:
    children.isolate(keep=[release], lifetime=_LIFETIME)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # a sister's epilogue starts with some blocked
    os.chdir("/")
    policy, fault = config.load_for_hook()
    try:
        hook = _Hook(arguments.parse(kind, words), context, policy, fault)
        if kind == "prologue":
            hook.start()
        else:
            hook.end(lambda: os.dup2(os.open(os.devnull, os.O_RDWR), release))
    except Exception as error:
        beginning.note_fault(None, policy, "hook_failed", f"{kind} of {words[:1]}: {error!r}")


class _Hook:
    def __init__(self, call: Call, context: Context, policy: Policy, fault: str) -> None:
        mom_priv, parent = context.mom_priv, context.parent
        self._called = int(context.called * proc.TICKS_PER_SECOND)
        self._released_at = context.called + context.patience
        self._call = call
        self._mom_priv = mom_priv
        self._policy = policy
        self._fault = fault
        self._file = mom.job_file(mom_priv, call.label)
        self._parent = proc.basics(parent)
        self._main = mom.main_process(mom_priv)
        # A sister's hooks are children of the main MOM; the first node's are those of a fork.
        if self._main:
            self._first_node = parent != self._main.pid
        else:
            self._first_node = os.environ.get("PBS_NODENUM", "0") == "0"

    def start(self) -> None:
        leader = self._leader()
        earlier = self._watches()
        if leader and any(watch.notes["leader"] == list(leader.id) for watch in earlier):
            return  # called twice
        if not (watch := self._new_watch(leader.start if leader else self._called, leader)):
            return
        if leader:
            watch.notes[beginning.DRAFT] = True
            with beginning.enclosing(watch.job, leader.pid, self._policy, draft=watch) as job:
                self._begin(watch._replace(job=job), 2)
        else:  # the starter will set the tag
            self._begin(watch._replace(job=beginning.tagged_later(watch.job)), 1)
        if self._is_late():
            late = "the prologue was late; what started before it is known by its cookie alone"
            beginning.note_fault(watch, self._policy, "hook_failed", late)
        if self._fault:
            beginning.note_fault(watch, self._policy, "policy_broken", self._fault)
        if earlier:
            from jobreaper import lifecycle

            lifecycle.close_if_empty(earlier, self._policy)

    def _begin(self, watch: Watch, generations: int) -> None:
        tree = proc.lineage(self._parent.pid, generations) if self._parent else []
        starter = mom.setting(mom.read_config(self._mom_priv), "job_starter")
        plan = _forwarding(watch.job, watch.mode == OBSERVE, hook_files.is_our_command(starter))
        beginning.start(watch, self._policy, plan, tree)

    def end(self, release: Callable[[], object]) -> None:
        from jobreaper import lifecycle  # a start needs only half of the library

        begun = list(map(self._completed, self._watches())) or self._watch_after_the_fact()
        due = list(map(self._ending, begun))
        with lifecycle.claimed_for_end(due) as ending:
            if not ending:
                return
            # Were we late, the starter may have given a rerun's tasks this attempt's tag.
            youngest = self._called if self._is_late() else None
            if not self._first_node:
                release()  # the MOM serves nobody while a sister's hook runs
            lifecycle.note_newly_broken_policy(ending, self._policy, self._fault)
            skip = partial(_is_not_the_jobs, youngest)
            lifecycle.end(ending, self._policy, self._how_it_ended(ending[-1]), skip)

    def _how_it_ended(self, watch: Watch) -> Ending:
        """A sister is told nothing: its status is always 0."""
        from jobreaper import lifecycle
        from jobreaper.schedulers.torque import coroner

        status = self._call.exit_status
        if not self._first_node or status is None:
            return lifecycle.Ending()
        # Even a deleted job may give 0, so the log is read for all.
        facts = guarded(lambda: coroner.examine(watch, status))
        is_plain = status == 0 and [fact["event"] for fact in facts] == ["testimony"]
        how = lifecycle.EXITED if 0 <= status < coroner.BY_SIGNAL else lifecycle.TERMINATED
        return lifecycle.Ending(
            how, status, coroner.fatal_signal(status), facts=() if is_plain else facts
        )

    def _watches(self) -> list[Watch]:
        """The same id may start again at once; what is younger than this call is that attempt's."""
        return [
            each for each in watches.running(self._call.label) if each.job.start <= self._called
        ]

    def _is_late(self) -> bool:
        return proc.uptime() > self._released_at

    def _ending(self, watch: Watch) -> Watch:
        job = self._with_file(watch.job, self._called)
        job = job._replace(queue=job.queue or self._call.queue)
        # An `install` or `uninstall` since the job started holds for it too.
        mode = watch.mode if site.mode_of(job.queue) == ENFORCE else OBSERVE
        notes = {**watch.notes, live.RELEASED: int(self._released_at * proc.TICKS_PER_SECOND)}
        return watch._replace(job=job, mode=mode, state=live.ENDING, notes=notes)

    def _leader(self) -> Process | None:
        """The process that the job will descend from. It is never the main MOM."""
        parent, main = self._parent, self._main
        return parent if parent and main and mom.is_job_leader(parent, main) else None

    def _new_watch(self, start: int, leader: Process | None = None) -> Watch | None:
        call = self._call
        # OpenPBS names the queue only to the epilogue, which then decides.
        if (mode := site.mode_of(call.queue) if call.queue else ENFORCE) is None:
            return None
        me = proc.read(os.getpid())
        job = Job(
            NAME,
            call.id,
            accounts.uid_of(call.owner) if self._file.uid is None else self._file.uid,
            proc.boot_id(),
            start,
            attempt=beginning.new_attempt(),
            task=call.task,
            label=call.label,
            owner=call.owner,
            name=call.name,
            queue=call.queue,
            node=proc.node_name(),
            nodes=(proc.node_name(),) if self._first_node else (),
            first_node=self._first_node,
            outer_tag=me.tag if me else 0,
            marks=(marks.of_job(call.label),),
            hints=(mark("PBS_JOBID", call.label),),
            trust_marks=True,  # a MOM may not run our starter, and then its tasks carry no tag
        )
        notes = {
            "mom_priv": self._mom_priv,
            "leader": leader and leader.id,
            "installed": os.path.exists(site.NOTES),
        }
        watch = beginning.watch_for(self._with_file(job), self._policy, **notes)
        return watch._replace(mode=OBSERVE) if mode == OBSERVE else watch

    def _with_file(self, job: Job, until: int = 0) -> Job:
        """The job's file may not be there until after its prologue."""
        cookie = (marks.of_cookie(self._file.cookie),) if self._file.cookie else ()
        return job._replace(
            marks=tuple(dict.fromkeys((*job.marks, *cookie))),
            nodes=self._file.nodes or job.nodes,
            until=until,
        )

    def _watch_after_the_fact(self) -> list[Watch]:
        """For an epilogue that had no prologue. One that comes twice finds a record, and stops."""
        from jobreaper.spool import find

        started = self._file.start_time
        watch = self._new_watch(proc.ticks_at(started - 1) if started else self._called)
        if not watch or find.attempt_since(watch.spool, watch.job, started):
            return []
        return [self._start_late(watch)]

    def _completed(self, watch: Watch) -> Watch:
        if beginning.DRAFT in watch.notes:
            watch = self._start_late(watch)
            cut_short = "the prologue did not finish; the job may not have been put in its cgroup"
            beginning.note_fault(watch, self._policy, "hook_failed", cut_short)
        return watch

    def _start_late(self, watch: Watch) -> Watch:
        watch = beginning.start(watch, self._policy, [])
        if self._fault and watch.mode == OBSERVE:  # or it is noted as newly broken
            beginning.note_fault(watch, self._policy, "policy_broken", self._fault)
        return watch


def _is_not_the_jobs(youngest: int | None, process: Process) -> bool:
    is_mom = process.uid == 0 and process.name == "pbs_mom"  # an interactive job has two
    return is_mom or (youngest is not None and process.start > youngest)


def _forwarding(job: Job, observe: bool, has_starter: bool) -> list[dict[str, Any]]:
    stages = [] if observe else [f"epilogue{'' if job.first_node else '.parallel'}", "the stages"]
    has_grace = job.first_node and len(job.nodes) < 2 and has_starter and not observe
    kill = "KILL after kill_delay" if has_grace else "KILL at once"
    late_kill = "KILL at the next poll" if has_grace else kill
    whom = "the job's session" if job.first_node else "each task's session"
    return [
        {"on": "qdel", "signal": "TERM", "path": ["pbs_mom", whom, kill, *stages]},
        {"on": "walltime", "signal": "TERM", "path": ["pbs_mom", whom, late_kill, *stages]},
        {"on": "the job's end", "signal": "TERM, KILL", "path": ["pbs_mom", whom, *stages]},
        {"on": "qsig", "signal": "any", "path": ["pbs_mom", whom]},
    ]
