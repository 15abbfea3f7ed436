"""The Prolog and the Epilog. Slurm runs both on each of a job's nodes, so no ssh is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

from jobreaper import beginning, config
from jobreaper.causes.facts import guarded
from jobreaper.kernel import children, proc
from jobreaper.light_typing import TYPE_CHECKING, Any
from jobreaper.model import Job, Process, mark
from jobreaper.policy import ENFORCE, OBSERVE, Policy
from jobreaper.schedulers import queue_modes
from jobreaper.schedulers.slurm import NAME, hostlist, marks, node, task_notes
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.spool import live
from jobreaper.spool.live import Watch

if TYPE_CHECKING:
    from jobreaper.lifecycle import Ending

PATIENCE = {"prolog": 4.0, "epilog": 120.0}
_LIFETIME = 30
_TWICE_WITHIN = 60  # seconds in which a second Epilog is taken for the same


def patience(kind: str, conf: Conf) -> float:
    """For how long Slurm is kept waiting. The site's own hook may need the other half."""
    return min(PATIENCE[kind], conf.hook_timeout(kind) / 2)


def main(kind: str) -> None:
    """Work that takes longer goes on by itself."""
    called, conf = proc.uptime(), Conf(os.environ["SLURM_CONF"])
    released_at = called + patience(kind, conf)
    done, working = os.pipe()

    def work() -> None:
        os.setsid()
        os.chdir("/")
        children.isolate(keep=[working], lifetime=_LIFETIME)
        policy, fault = config.load_for_hook()
        try:
            hook = _Hook(os.environ, conf, policy, fault, called)
            hook.start(caller) if kind == "prolog" else hook.end(released_at)
        except Exception as error:
            subject = f"{kind} of job {os.environ.get('SLURM_JOB_ID')}"
            beginning.note_fault(None, policy, "hook_failed", f"{subject}: {error!r}")

    caller = os.getpid()
    children.fork(work)
    os.close(working)
    children.has_input(done, released_at - proc.uptime())


class _Hook:
    def __init__(
        self, given: Mapping[str, str], conf: Conf, policy: Policy, fault: str, called: float
    ) -> None:
        self._given = given
        self._conf = conf
        self._policy = policy
        self._fault = fault
        self._called = int(called * proc.TICKS_PER_SECOND)
        self._id = str(int(given["SLURM_JOB_ID"]))
        self._restarts = int(given.get("SLURM_JOB_RESTART_COUNT") or 0)
        self._modes = queue_modes.read(NAME)
        self._watches = [w for w in live.of_job(NAME, self._id, "") if w.state == live.RUNNING]

    def start(self, caller: int) -> None:
        restarts = self._given.get("SLURM_JOB_RESTART_COUNT")
        if restarts and any(watch.notes["restarts"] == restarts for watch in self._watches):
            return  # called twice
        task_notes.remove(self._id)
        if not (watch := self._new_watch(self._called)):
            return
        watch = watch._replace(job=beginning.tagged_later(watch.job))
        tree = [each for each in proc.lineage(caller, 4) if each.name == "slurmd"]
        watch = beginning.start(watch, self._policy, _forwarding(watch.mode == OBSERVE), tree)
        task_notes.write(self._id, watch.job.tag, watch.notes.get("scratch", ""))
        if self._fault:
            beginning.note_fault(watch, self._policy, "policy_broken", self._fault)

    def end(self, released_at: float) -> None:
        from jobreaper import lifecycle  # a start needs only half of the library

        spare = task_notes.spare_of(self._id)
        task_notes.remove(self._id)
        due = list(map(self._ending, self._watches or self._watch_after_the_fact(spare)))
        if due and self._restarts > _restarts_of(due[-1], spare):
            with suppress(OSError):
                task_notes.leave_spare(self._id, due[-1].job.attempt, self._restarts)
        with lifecycle.claimed_for_end(due) as ending:
            if not ending:
                return
            lifecycle.note_newly_broken_policy(ending, self._policy, self._fault)
            # Once Slurm has been let go, the job may start again, in a cgroup of the same name.
            late = int(released_at * proc.TICKS_PER_SECOND)
            tags = {watch.job.tag for watch in ending} - {0}

            def is_not_the_jobs(process: Process) -> bool:
                is_stepd = process.uid == 0 and process.name == "slurmstepd"
                is_in_step = bool(node.cgroup_above((process.cgroup, process.freezer)))
                return is_stepd or (process.start > late and is_in_step and process.tag not in tags)

            lifecycle.end(ending, self._policy, self._how_it_ended(ending[-1]), is_not_the_jobs)
        if self._restarts:
            task_notes.remove_unused_spares()

    def _how_it_ended(self, watch: Watch) -> Ending:
        from jobreaper import lifecycle
        from jobreaper.schedulers.slurm import coroner

        if not watch.job.first_node:
            return lifecycle.Ending()
        status = self._given.get("SLURM_JOB_EXIT_CODE", "")
        return coroner.ending(
            int(status) if status.isdigit() else None,
            guarded(lambda: coroner.examine(watch)),
        )

    def _ending(self, watch: Watch) -> Watch:
        job = watch.job
        own = node.cgroup_of(job.id, job.uid, watch.notes["opaque_id"])
        # An `install` or `uninstall` since the job started holds for it too.
        mode = watch.mode if queue_modes.mode_of(self._modes, job.queue) == ENFORCE else OBSERVE
        # A Prolog that a step set off was told only of that step's nodes.
        nodes = tuple(dict.fromkeys((*self._nodes(), *job.nodes)))
        job = job._replace(cgroup=own, until=self._called, nodes=nodes)
        return watch._replace(job=job, mode=mode, state=live.ENDING)

    def _watch_after_the_fact(self, spare: task_notes.Spare | None) -> list[Watch]:
        """A node on which the job ran no step has had no Prolog, but may have had its logins."""
        from jobreaper.spool import find

        started = self._given.get("SLURM_JOB_START_TIME", "")  # since Slurm 23.02
        watch = self._new_watch(proc.ticks_at(int(started) - 1) if started.isdigit() else 0)
        lately = proc.moment_of(self._called)["time"] - _TWICE_WITHIN
        if not watch or (not self._restarts and find.attempt_since(watch.spool, watch.job, lately)):
            return []
        if spare:
            watch = watch._replace(job=watch.job._replace(tag=spare.tag))
        watch = beginning.start(watch, self._policy._replace(scratch=""), [])
        if self._fault:
            beginning.note_fault(watch, self._policy, "policy_broken", self._fault)
        return [watch]

    def _new_watch(self, start: int) -> Watch | None:
        given, here = self._given, self._given["SLURMD_NODENAME"]
        partition = given.get("SLURM_JOB_PARTITION", "")
        if (mode := queue_modes.mode_of(self._modes, partition)) is None:
            return None
        nodes = self._nodes()
        me = proc.read(os.getpid())
        job = Job(
            NAME,
            self._id,
            int(given["SLURM_JOB_UID"]),
            proc.boot_id(),
            start,
            attempt=beginning.new_attempt(),
            label=self._id,
            owner=given.get("SLURM_JOB_USER", given["SLURM_JOB_UID"]),
            queue=partition,
            node=proc.node_name(),
            nodes=nodes,
            first_node=nodes[0] == proc.node_name(),
            outer_tag=me.tag if me else 0,
            marks=(marks.of_job(self._id),),
            hints=(mark("SLURM_JOB_ID", self._id),),
            trust_marks=True,  # a task that started before we were done has no tag
        )
        watch = beginning.watch_for(job, self._policy, **self._notes(here, start == self._called))
        return watch._replace(mode=OBSERVE if mode == OBSERVE else watch.mode, ssh_timeout=0.0)

    def _nodes(self) -> tuple[str, ...]:
        here = self._given["SLURMD_NODENAME"]
        names = hostlist.expand(self._given.get("SLURM_NODELIST", here))
        return tuple(proc.node_name() if name == here else name for name in names)

    def _notes(self, here: str, is_start: bool) -> dict[str, Any]:
        log, log_from = self._conf.file_of_node("SlurmdLogFile", here), 0
        with suppress(OSError):  # what is older may be of an earlier attempt
            log_from = os.path.getsize(log) if is_start else 0
        return {
            "spool": self._conf.file_of_node("SlurmdSpoolDir", here, node.USUAL_SPOOL),
            "log": log,
            "log_from": log_from,
            # At a requeue, the Epilog is given the next attempt's count.
            "restarts": self._given.get("SLURM_JOB_RESTART_COUNT") if is_start else None,
            "installed": self._modes is not None,
            "opaque_id": self._given.get("SLURM_JOB_SLUID", ""),
        }


def _restarts_of(watch: Watch, spare: task_notes.Spare | None) -> int:
    return int(watch.notes["restarts"] or (spare.restarts if spare else 0))


def _forwarding(observe: bool) -> list[dict[str, Any]]:
    path = ["slurmd", "slurmstepd", "what its proctrack follows"]
    stages = [] if observe else ["Epilog", "the stages"]
    kill = "KILL after KillWait"
    return [
        {"on": "scancel, the time limit", "signal": "CONT, TERM", "path": [*path, kill, *stages]},
        {"on": "a step's end", "signal": "KILL", "path": path},
        {"on": "the job's end", "signal": "KILL", "path": [*path, *stages]},
    ]
