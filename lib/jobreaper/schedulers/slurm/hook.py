"""The hooks' entry, the Prolog and the Epilog.

Slurm runs both on each of a job's nodes, so no ssh is needed.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from jobreaper import config
from jobreaper.config.policy import OBSERVE, Policy
from jobreaper.errors import Failure
from jobreaper.kernel import children, proc, tag
from jobreaper.lifecycle import job_start
from jobreaper.light_typing import Any
from jobreaper.model import UNKNOWN_ACCOUNT, Job, Process, TrackedJob
from jobreaper.reaping import mode
from jobreaper.schedulers import base
from jobreaper.schedulers.slurm import NAME, SLURMD, adapter, node, step_notes, task_notes
from jobreaper.schedulers.slurm.adapter import SLURM
from jobreaper.schedulers.slurm.conf import Conf, expand_hostlist
from jobreaper.state import job_files
from jobreaper.wiring import hook_files

PATIENCE = {"prolog": 4.0, "epilog": 120.0}
_LIFETIME = 30
_PROLOG_TRIES = 5
_TWICE_WITHIN = 60  # seconds in which a second Epilog is taken for the same
_CLAIM_PATIENCE = 20.0
_CLOCK_SLACK = 5  # the controller tells a start by its own clock
_CAN_HOLD = "JOBREAPER_CAN_HOLD"  # a variable that the Epilog script of an earlier release lacks
_LATE_PROLOG = "the Prolog passed its deadline, so the job began before it was tracked"


def patience(kind: str, conf: Conf) -> float:
    """For how long Slurm is kept waiting. The site's own hook may need the other half."""
    return min(PATIENCE[kind], conf.hook_timeout(kind) / 2)


def main(kind: str) -> None:
    """Returns within `patience`. The child that does the work may go on after that."""
    if kind == "task_epilog":
        from jobreaper.schedulers.slurm import task_epilog

        task_epilog.main()
        return
    called, conf = proc.uptime(), Conf(os.environ["SLURM_CONF"])
    released_at = called + patience(kind, conf)
    attempt, caller = job_start.new_attempt(), os.getpid()

    def work(working: int, is_repeat: bool) -> None:
        os.setsid()
        os.chdir("/")
        children.isolate(keep=[working], lifetime=_LIFETIME)
        policy, fault = config.load_for_hook()
        try:
            hook = _Hook(os.environ, conf, policy, fault, called, attempt)
            with children.waiting_later():
                if kind == "prolog":
                    hook.start(caller, released_at, is_repeat=is_repeat)
                else:
                    hook.end(released_at)
                _report_done(working)
        except Exception as error:
            subject = f"{kind} of job {os.environ.get('SLURM_JOB_ID')}"
            job_start.note_fault(None, policy, "hook_failed", f"{subject}: {error!r}")
            _report_done(working)  # a second try would only fail again

    # A Prolog that dies leaves the job with no tag. `sweep` makes up for an Epilog.
    if not _ends_in_time(work, released_at, tries=_PROLOG_TRIES if kind == "prolog" else 1):
        from jobreaper.schedulers.slurm import long_grace

        job_id = str(int(os.environ["SLURM_JOB_ID"]))
        more = long_grace.seconds_held(job_id) if kind == "epilog" else 0.0

        def note_if_late() -> None:
            if not (more and long_grace.ends_within(job_id, more)):
                _note_late(kind, released_at - called + more)

        children.detach(note_if_late, _LIFETIME + int(more))


def _ends_in_time(work: Callable[[int, bool], None], deadline: float, tries: int) -> bool:
    """The work runs in a child, and writes to its pipe once it is done."""
    for number in range(tries):
        done, working = os.pipe()
        children.fork(partial(work, working, number > 0))
        os.close(working)
        if not children.has_input(done, deadline - proc.uptime()):
            return False
        if os.read(done, 1):
            break
    return True


def _report_done(pipe: int) -> None:
    with suppress(OSError):  # Slurm may have been let go
        os.write(pipe, b".")


def _note_late(kind: str, waited: float) -> None:
    job_id, (policy, _) = str(int(os.environ["SLURM_JOB_ID"])), config.load_for_hook()
    if kind == "prolog":  # there may be no record yet, so the Epilog adds this to it
        task_notes.mark_late(job_id)
        job_start.note_fault(None, policy, "prolog_late", f"job {job_id}: {_LATE_PROLOG}")
        return
    fault = (
        f"the Epilog may hold the node for only {waited:g} s, so another job may have started"
        " while this one's processes had their grace"
    )
    ending = [t for t in job_files.of_job(NAME, job_id, "") if t.state == job_files.ENDING]
    job_start.note_fault(ending[-1] if ending else None, policy, "node_released_early", fault)


class _Hook:
    def __init__(
        self,
        given: Mapping[str, str],
        conf: Conf,
        policy: Policy,
        fault: str,
        called: float,
        attempt: str = "",
    ) -> None:
        self._given = given
        self._attempt = attempt or job_start.new_attempt()
        self._conf = conf
        self._policy = policy
        self._fault = fault
        self._called = int(called * proc.TICKS_PER_SECOND)
        self._id = str(int(given["SLURM_JOB_ID"]))
        self._restarts = int(given.get("SLURM_JOB_RESTART_COUNT") or 0)
        self._installed = SLURM.wiring()

    def _open_attempts(self) -> list[TrackedJob]:
        return [t for t in job_files.of_job(NAME, self._id, "") if t.state == job_files.RUNNING]

    def _began_after(self) -> float:
        """A hook that came before then was for an earlier job with this id, as after a reset."""
        started = self._given.get("SLURM_JOB_START_TIME", "")  # since Slurm 23.02
        lately = proc.moment_of(self._called)["time"] - _TWICE_WITHIN
        return max(lately, int(started) if started.isdigit() else 0)

    def _was_called_for(self, tracked: TrackedJob) -> bool:
        restarts = self._given.get("SLURM_JOB_RESTART_COUNT")
        return (
            bool(restarts)
            and adapter.details_of(tracked).restarts == restarts
            and tracked.job.attempt != self._attempt
            and tracked.job.uid == int(self._given["SLURM_JOB_UID"])
            and tracked.job.start >= proc.ticks_at(self._began_after() - _CLOCK_SLACK)
        )

    def start(self, caller: int, released_at: float, *, is_repeat: bool) -> None:
        """A Prolog that was killed is called again, while its child may still be at work."""
        with job_files.claim([f"prolog of {self._id}"], released_at - proc.uptime()):
            self._start(caller, released_at, is_repeat=is_repeat)

    def _start(self, caller: int, released_at: float, *, is_repeat: bool) -> None:
        if begun := next(filter(self._was_called_for, self._open_attempts()), None):
            if task_notes.tag_of(self._id) != begun.job.tracking.tag:  # that call died too soon
                self._tell_tasks(begun)
            return
        rerun = self._rerun_under_way()
        if not rerun:
            task_notes.remove(self._id)
        if not (tracked := self._new_tracked_job(self._called)):
            return
        job = job_start.tagged_later(tracked.job)
        if rerun:
            start, spare_tag = rerun
            job = job._replace(start=start).tracked_by(tag=spare_tag)
        tracked = tracked._replace(job=job)
        tree = [each for each in proc.lineage(caller, 5) if each.name in SLURMD]
        tracked = job_start.start(
            tracked,
            self._policy,
            _signal_routes(tracked.mode == OBSERVE),
            tree,
            is_repeat=is_repeat,
        )
        self._tell_tasks(tracked)
        if self._tags_every_task() and proc.uptime() < released_at:
            job_start.note_tasks_tagged(tracked)
        job_start.note_broken_policy(tracked, self._policy, self._fault)

    def _rerun_under_way(self) -> tuple[int, int] | None:
        """The start and the tag of one that began with no Prolog, and whose step has set this off.

        An earlier try of this Prolog may have found them, and replaced the note of the spare tag.
        """
        for job in (each.job for each in self._open_attempts()):
            if job.attempt == self._attempt and job.start < self._called:
                return job.start, job.tracking.tag
        spare, uid = task_notes.spare_of(self._id), int(self._given["SLURM_JOB_UID"])
        script = spare and task_notes.eldest_holder(spare, self._restarts, uid)
        return (script.start, script.tag) if script else None

    def _tell_tasks(self, tracked: TrackedJob) -> None:
        tmpdir = ["TMPDIR"] if tracked.scratch_is_tmpdir else []
        task_notes.write(self._id, tracked.job.tracking.tag, tracked.scratch, *tmpdir)
        if hook_files.is_our_command(self._conf.value("TaskEpilog")):
            step_notes.begin(self._id, tracked.job.uid, self._terms(tracked))
            if not adapter.details_of(tracked).log:
                step_notes.mark_unlogged(self._id)

    def _proctrack(self) -> str:
        return self._conf.value("ProctrackType", step_notes.CGROUP).lower().rpartition("/")[2]

    def _terms(self, tracked: TrackedJob) -> step_notes.Terms:
        def seconds(key: str, default: int) -> int:
            value = self._conf.value(key)
            return int(value) if value.isdecimal() else default

        return step_notes.Terms(
            self._proctrack(),
            int(job_start.deadline(tracked) + 2 * tracked.max_grace),
            adapter.details_of(tracked).spool,
            seconds("KillWait", 30),
            seconds("UnkillableStepTimeout", 60),
        )

    def _tags_every_task(self) -> bool:
        """Tasks inherit the limit that holds the tag from slurmd, as we do."""
        waits_for_prolog = "nohold" not in self._conf.value("PrologFlags").lower()
        has_hook = hook_files.is_our_command(self._conf.value("TaskProlog"))
        return waits_for_prolog and has_hook and tag.is_free(0, replacing=True)

    def end(self, released_at: float) -> None:
        """`sweep` or `reap` may be at work on the job, and have freed its last step just now.

        Only the Epilog knows how the job ended, so it waits for as long as it may hold the node.
        It then keeps its claim, or a `reap` that is waiting too could take the job from it.
        """
        waits = max(_CLAIM_PATIENCE, released_at - proc.uptime())
        signal.alarm(int(waits) + _LIFETIME)
        with job_files.claim((each.job.key for each in self._open_attempts()), waits) as held:
            signal.alarm(_LIFETIME)
            self._end(released_at, held)

    def _end(self, released_at: float, held: set[str]) -> None:
        from jobreaper.lifecycle import job_end  # a start needs only half of the library
        from jobreaper.schedulers.slurm import logs, steps_in_record

        reports = steps_in_record.take_reports(self._id)
        was_late = task_notes.take_late_mark(self._id)
        failed_prolog = task_notes.take_failed_prolog(self._id)
        spare = task_notes.spare_of(self._id)
        task_notes.remove(self._id)
        begun = self._open_attempts() or self._track_after_the_fact(spare)
        begun[-1:] = [job_start.note_grace(t, _last_word(reports, "grace")) for t in begun[-1:]]
        more = self._longer_hold(begun) if _CAN_HOLD in self._given else 0.0
        due = [self._ending(tracked, released_at + more) for tracked in begun]
        if due and self._restarts > _restarts_of(due[-1], spare):
            with suppress(OSError):
                task_notes.leave_spare(self._id, due[-1].job.attempt, self._restarts)
        with job_end.claimed_for_end(due, held) as ending:
            if not ending:
                return
            job_end.note_newly_broken_policy(ending, self._policy, self._fault)
            if was_late:
                job_start.note_fault(ending[-1], self._policy, "prolog_late", _LATE_PROLOG)
                ending[-1] = ending[-1]._replace(oom_kills=None)
            how = self._how_it_ended(ending[-1], failed_prolog, reports, was_late=was_late)
            gap = self._gap(how, has_task_epilog=reports is not None)
            if reports:  # the gap goes with them, as they may show a worse one
                ending[-1] = steps_in_record.add(ending[-1], self._policy, reports, gap)
            unchecked = {} if reports else {ending[-1].job.key: gap}
            has_lost_own = self._proctrack() == step_notes.LINUXPROC and how.how == base.TERMINATED
            own = _own_processes if has_lost_own else None
            with _node_held(self._id, more):
                job_end.end(ending, self._policy, how, unchecked=unchecked, own=own)
            is_unseen = gap == steps_in_record.MAY_HAVE_KILLED and logs.shows_kill(how, self._id)
            if is_unseen and self._proctrack() == step_notes.CGROUP:
                from jobreaper.schedulers.slurm import lost_servers

                lost_servers.tell_of_unseen(ending[-1], self._terms(ending[-1]).kill_wait)
        if self._restarts:
            task_notes.remove_unused_spares()

    def _longer_hold(self, tracked_jobs: list[TrackedJob]) -> float:
        """The seconds beyond `patience` that their stages may need, and that Slurm allows."""
        needed = max(map(job_start.deadline, tracked_jobs), default=0.0)
        allowed = min(needed, self._conf.hook_timeout("epilog") / 2)
        return max(0.0, allowed - patience("epilog", self._conf))

    def _gap(self, how: base.Ending, *, has_task_epilog: bool) -> str:
        """Why the record cannot say that the job left nothing, if there is a reason."""
        from jobreaper.schedulers.slurm import steps_in_record

        if self._proctrack() == step_notes.LINUXPROC:  # it loses what a task leaves
            return ""
        if not has_task_epilog:
            return steps_in_record.NOT_WIRED
        if steps_in_record.adopts_logins():
            return steps_in_record.ADOPTED
        # KillWait's KILL takes a step's tasks and their leftovers at one stroke.
        has_exited = how.how == base.EXITED and how.exit_status is not None and not how.signal
        # Slurm 22.05 logs no `scancel -s KILL` of a step. This is the highest of the steps' codes.
        has_failed_step = self._given.get("SLURM_JOB_DERIVED_EC", "0") != "0"
        has_lost_step = has_failed_step or any(fact.get("may_have_killed") for fact in how.facts)
        return "" if has_exited and not has_lost_step else steps_in_record.MAY_HAVE_KILLED

    def _how_it_ended(
        self,
        tracked: TrackedJob,
        failed_prolog: int,
        reports: bytes | None,
        *,
        was_late: bool = False,
    ) -> base.Ending:
        from jobreaper.schedulers.slurm import logs

        if not tracked.job.first_node:
            return base.Ending()
        # Under RunInJob, Slurm tells every Epilog 0.
        is_told = "runinjob" not in self._conf.value("PrologFlags").lower()
        status = self._given.get("SLURM_JOB_EXIT_CODE", "") if is_told else ""
        restarts_at_start = adapter.details_of(tracked).restarts
        # A late Prolog may not have asked TaskProlog in time to note the site's failure.
        is_unseen = (
            was_late and not adapter.details_of(tracked).log and self._has_site_task_prolog()
        )
        told = logs.Told(
            code=int(status) if status.isdigit() else None,
            was_requeued=restarts_at_start is not None and self._restarts > int(restarts_at_start),
            failed_prolog=failed_prolog,
            kill_wait=self._terms(tracked).kill_wait,
            task_prolog=_last_word(reports, "site-prolog") or ("unseen" if is_unseen else ""),
        )
        return logs.ending(tracked, told)

    def _has_site_task_prolog(self) -> bool:
        from jobreaper.schedulers.slurm import settings

        named = self._conf.value("TaskProlog")
        with suppress(Failure, OSError):
            if hook_files.is_our_command(named):
                named = settings.replaced_hook(self._conf, os.path.dirname(named), "TaskProlog")
        return bool(named)

    def _ending(self, tracked: TrackedJob, released_at: float) -> TrackedJob:
        job = tracked.job
        own = node.cgroup_of(job.id, job.uid, adapter.details_of(tracked).opaque_id)
        # A Prolog that a step set off was told only of that step's nodes.
        nodes = tuple(dict.fromkeys((*self._nodes(), *job.nodes)))
        # Once Slurm has been let go, the job may start again, in a cgroup of the same name.
        released = int(released_at * proc.TICKS_PER_SECOND)
        job = job._replace(nodes=nodes).tracked_by(
            cgroup=own, cgroup_until=released, until=self._called
        )
        return tracked._replace(job=job, state=job_files.ENDING)

    def _track_after_the_fact(self, spare: task_notes.Spare | None) -> list[TrackedJob]:
        """A node on which the job ran no step has had no Prolog, but may have had its logins."""
        from jobreaper.spool import reading

        started = self._given.get("SLURM_JOB_START_TIME", "")  # since Slurm 23.02
        tracked = self._new_tracked_job(proc.ticks_at(int(started) - 1) if started.isdigit() else 0)
        if not tracked or (
            not self._restarts
            and reading.attempt_since(tracked.spool, tracked.job, self._began_after())
        ):
            return []
        if spare:
            tracked = tracked._replace(job=tracked.job.tracked_by(tag=spare.tag))
        tracked = job_start.start(tracked, self._policy._replace(scratch=""), [])
        job_start.note_broken_policy(tracked, self._policy, self._fault)
        return [tracked._replace(oom_kills=None)]  # a count taken only now rules out no kill

    def _new_tracked_job(self, start: int) -> TrackedJob | None:
        given, here = self._given, self._given["SLURMD_NODENAME"]
        partition = given.get("SLURM_JOB_PARTITION", "")
        # Hooks that were wired by hand need no notes. Ours may be on a /usr that nodes share.
        needs_notes = self._installed or hook_files.is_installed(sys.argv[0])
        if needs_notes and not mode.is_wired(partition or None, self._installed):
            return None
        nodes, is_start = self._nodes(), start == self._called
        job = Job(
            NAME,
            self._id,
            int(given["SLURM_JOB_UID"]),
            proc.boot_id(),
            start,
            attempt=self._attempt,
            label=self._id,
            owner=given.get("SLURM_JOB_USER", given["SLURM_JOB_UID"]),
            queue=partition,
            # Only a Prolog is told, and only of a job that has one.
            account=given.get("SLURM_JOB_ACCOUNT", "" if is_start else UNKNOWN_ACCOUNT),
            node=proc.node_name(),
            nodes=nodes,
            # When the controller has to tell a node again of a job's end, it leaves the list out.
            first_node=(is_start or "SLURM_NODELIST" in given) and nodes[0] == proc.node_name(),
            tracking=job_start.own_tag_and_cgroup()._replace(
                trust_marks=True,  # until the Prolog knows that every task will be tagged
            ),
        )
        tracked = job_start.tracked_job_for(
            SLURM.with_marks(job),
            self._policy,
            self._details(here, is_start),
            was_installed=bool(self._installed),
        )
        return tracked._replace(ssh_timeout=0.0)

    def _nodes(self) -> tuple[str, ...]:
        here = self._given["SLURMD_NODENAME"]
        names = expand_hostlist(self._given.get("SLURM_NODELIST", here))
        return tuple(proc.node_name() if name == here else name for name in names)

    def _details(self, here: str, is_start: bool) -> adapter.Details:
        log, log_from = self._conf.file_of_node("SlurmdLogFile", here), 0
        with suppress(OSError):  # what is older may be of an earlier attempt
            log_from = os.path.getsize(log) if is_start else 0
        return adapter.Details(
            spool=self._conf.file_of_node("SlurmdSpoolDir", here, node.USUAL_SPOOL),
            log=log,
            log_from=log_from,
            # At a requeue, the Epilog is given the next attempt's count.
            restarts=self._given.get("SLURM_JOB_RESTART_COUNT") if is_start else None,
            opaque_id=self._given.get("SLURM_JOB_SLUID", ""),
        )


def _own_processes(left: Sequence[Process]) -> list[int]:
    from jobreaper.schedulers.slurm import own_processes  # a clean job has no use for it

    return own_processes.in_steps_session(left)


def _last_word(reports: bytes | None, verb: str) -> str:
    """TaskProlog adds it to the owner's file of `step_notes`. The last step's word counts."""
    _, is_there, rest = (b"\n" + (reports or b"")).rpartition(f"\n{verb} ".encode())
    return os.fsdecode(rest.partition(b"\n")[0]) if is_there else ""


def _node_held(job_id: str, seconds: float) -> AbstractContextManager[None]:
    if not seconds:
        return nullcontext()
    from jobreaper.schedulers.slurm import long_grace  # the default stages have no use for it

    return long_grace.node_held(job_id, seconds)


def _restarts_of(tracked: TrackedJob, spare: task_notes.Spare | None) -> int:
    return int(adapter.details_of(tracked).restarts or (spare.restarts if spare else 0))


def _signal_routes(observe: bool) -> list[dict[str, Any]]:
    path = ["slurmd", "slurmstepd", "what its proctrack follows"]
    stages = [] if observe else ["Epilog", "the stages"]
    kill = "KILL after KillWait"
    return [
        {"on": "scancel, the time limit", "signal": "CONT, TERM", "path": [*path, kill, *stages]},
        {"on": "a step's end", "signal": "KILL", "path": path},
        {"on": "the job's end", "signal": "KILL", "path": [*path, *stages]},
    ]
