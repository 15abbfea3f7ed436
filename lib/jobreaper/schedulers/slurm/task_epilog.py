"""TaskEpilog, as the job's owner: runs the stages on what a step leaves, before Slurm's KILL.

It has no rights but hers, and tells the Epilog what it did through `step_notes`.
"""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

from jobreaper import config
from jobreaper.errors import Failure
from jobreaper.kernel import cgroup, proc, scan
from jobreaper.light_typing import TYPE_CHECKING, Any, NamedTuple
from jobreaper.model import GRACE_VARIABLE, NAME_LENGTH, Process, Stage, TrackedJob
from jobreaper.schedulers.slurm import NAME, node, step_notes
from jobreaper.schedulers.slurm.adapter import SLURM
from jobreaper.schedulers.slurm.step_notes import CGROUP, PGID
from jobreaper.state import job_files

if TYPE_CHECKING:
    from jobreaper.schedulers.slurm.progress import Progress

_QUESTION_PATIENCE = 5.0
_KILL_MARGIN = 1.0  # for our KILL and our report, before Slurm's KILL
_END_MARGIN = 5.0  # for those, and for the news of the end to reach the controller
_LEAST_KILL_WAIT = 5  # slurmd waits so long, whatever KillWait says


class Step(NamedTuple):
    """As hooks/slurm_task_epilog tells it."""

    job_id: str
    name: str  # "batch", or its number
    stepd: int
    script: int  # the pid of that script
    cgroup: str


def main() -> None:
    job_id, name, stepd, script, path = os.environ["JOBREAPER_STEP"].split(" ", 4)
    step = Step(job_id, name, int(stepd), int(script), path)
    *_, tracked = (
        each for each in job_files.of_job(NAME, job_id, "") if each.state == job_files.RUNNING
    )
    _StepEnd(step, tracked, step_notes.terms_of(job_id)).run()


class _StepEnd:
    def __init__(self, step: Step, tracked: TrackedJob, terms: step_notes.Terms) -> None:
        self._step = step
        self._terms = terms
        # With no marks, the job's logins are left to the Epilog.
        job = tracked.job.tracked_by(cgroup=step.cgroup, marks=(), hints=())
        self._tracked = tracked._replace(job=job)
        self._processes = scan.processes({job.uid}, job.start, [step.cgroup] if step.cgroup else [])

    def run(self) -> None:
        if any(self._is_sibling(each) for each in self._processes):
            self._report({})  # the step's last task has its turn
        elif self._holds_up_the_jobs_end():
            with step_notes.locked(self._step.job_id, 0) as is_ours:
                step_notes.add(self._step.job_id, f"begun {self._step.script}")
                self._report(self._warn(lambda each: True, whole_job=True) if is_ours else {})
        elif is_doomed := self._test_for_doomed():
            self._report(self._warn(is_doomed) if any(map(is_doomed, self._processes)) else {})

    def _is_sibling(self, process: Process) -> bool:
        return process.ppid == self._step.stepd and process.pid != self._step.script

    def _test_for_doomed(self) -> Callable[[Process], bool] | None:
        """Tells what Slurm kills when this script returns. None if nothing, or if not known."""
        step = self._step
        if self._terms.proctrack == PGID:
            group = step_notes.group_of(step.job_id, os.getsid(0))
            return (lambda process: process.pgid == group) if group else None
        if self._terms.proctrack != CGROUP or not cgroup.exists(step.cgroup):
            return None
        # What `hidepid` keeps from us may be a sibling task, and the others its children.
        if step.name != "batch" and any(map(proc.is_hidden, cgroup.members(step.cgroup))):
            return None
        return lambda process: any(
            f"{path}/".startswith(f"{step.cgroup}/") for path in (process.cgroup, process.freezer)
        )

    def _holds_up_the_jobs_end(self) -> bool:
        """Slurm runs no Epilog while a leftover that it cannot find holds a step's output open."""
        step, tag = self._step, self._tracked.job.tracking.tag
        if self._terms.proctrack == CGROUP:
            return False
        left = [each for each in self._processes if each.tag == tag and not _is_srun(each)]
        if not left or any(map(_is_task, left)):
            return False
        if step.name == "batch":
            return node.has_srun_step(self._terms.spool, step.job_id)
        stepd = proc.basics(step.stepd)
        is_new = any(not stepd or each.start >= stepd.start for each in left)
        return is_new and self._progress.is_ending

    def _warn(
        self, is_wanted: Callable[[Process], bool], *, whole_job: bool = False
    ) -> dict[str, Any] | None:
        """Gives the report. None if Slurm will kill what we may not even warn."""
        from jobreaper.lifecycle import before_kill, job_start  # a clean step has no use for these
        from jobreaper.lifecycle.cleanup import Cleanup
        from jobreaper.reaping.search import own_callers
        from jobreaper.reaping.server_search import holds_output
        from jobreaper.spool import entries

        policy, _ = config.load_for_hook()
        is_scripts_group = self._step.name == "batch" and self._terms.proctrack == PGID
        if is_scripts_group and not self._progress.is_ending:  # or Slurm's TERM has come first
            is_wanted = before_kill.with_users_of_mounts(self._tracked, policy, is_wanted)
        callers = own_callers(with_group=True)._replace(
            also=lambda process: _is_srun(process) or not is_wanted(process)
        )
        cleanup = Cleanup(
            [self._tracked],
            policy,
            callers,
            write_as_it_goes=False,
            is_doomed=holds_output if whole_job else is_wanted,
        )
        if not cleanup.verdicts:
            return {} if whole_job else None
        is_ending = self._progress.is_ending
        limit, seconds = self._limit(whole_job=whole_job)
        tracked, _ = job_start.with_grace(self._tracked, os.environ.get(GRACE_VARIABLE, ""))
        fitted = partial(self._fitted, [each.process for each in cleanup.verdicts])
        programs = tuple((name, fitted(own)) for name, own in tracked.program_stages)
        cleanup.tracked_jobs = [
            tracked._replace(stages=fitted(tracked.stages), program_stages=programs)
        ]
        signal.alarm(self._terms.patience)
        cleanup.signal(within=seconds)

        key = self._tracked.job.key
        fates, events = cleanup.fates[key], cleanup.writers[key].events
        if not whole_job:
            entries.note_schedulers_kill(events)
        # When Slurm ends a job, what the step was waiting for is no leak.
        session = os.getsid(0)
        own = {f.verdict.process.pid for f in fates if f.verdict.process.sid == session}
        return {
            "events": [
                {**each, "detached": False} if is_ending and each.get("pid") in own else each
                for each in events
            ],
            "cut_by": limit if cleanup.was_cut_short else "",
        }

    def _fitted(self, processes: Sequence[Process], wanted: Sequence[Stage]) -> tuple[Stage, ...]:
        launchers = {name[:NAME_LENGTH] for name in self._tracked.launchers}
        has_launcher = any(each.name in launchers for each in processes)
        stages = [each for each in wanted if each.to == "all" or has_launcher]
        # Slurm has sent the group its TERM, and a second tells many programs to stop saving.
        has_term = self._progress.is_ending and self._terms.proctrack == PGID
        if has_term and all(each.sid == os.getsid(0) for each in processes):
            return tuple(s._replace(signal="CONT") if s.signal == "TERM" else s for s in stages)
        return tuple(stages)

    def _limit(self, *, whole_job: bool) -> tuple[str, float]:
        """The nearest limit on the grace, and the seconds that it leaves."""
        terms, told = self._terms, self._progress
        limits = {"": float("inf")}
        if whole_job:  # Slurm drains a node on which a step takes that long to end
            limits[step_notes.UNKILLABLE_TIMEOUT] = terms.unkillable_timeout / 2
        elif told.is_ending:
            kill_wait = max(terms.kill_wait, _LEAST_KILL_WAIT)
            limits[step_notes.KILL_WAIT] = kill_wait - told.ending_for - _KILL_MARGIN
        if told.seconds_left is not None:  # or a job that is done would become TIMEOUT
            limits[step_notes.TIME_LIMIT] = told.seconds_left - _END_MARGIN
        nearest = min(limits, key=limits.__getitem__)
        return nearest, max(0.0, limits[nearest])

    @cached_property
    def _progress(self) -> Progress:
        """This asks the controller, which a clean step never does."""
        from jobreaper.schedulers.slurm import progress

        with suppress(Failure, OSError):
            return progress.of_job(self._step.job_id, _QUESTION_PATIENCE)
        return progress.Progress()

    def _report(self, found: dict[str, Any] | None) -> None:
        if found is None:
            return
        report = json.dumps({"step": self._step.name, **found})
        step_notes.add(self._step.job_id, f"done {self._step.script} {report}")


def _is_srun(process: Process) -> bool:
    """On TERM it has its step's tasks killed at once, where Slurm would give them KillWait."""
    return process.name in SLURM.task_clients


def _is_task(process: Process) -> bool:
    """Of any step. A parent that `hidepid` keeps from us is root's, and so a slurmstepd."""
    parent = proc.basics(process.ppid)
    return process.ppid > 1 and (parent is None or parent.name == "slurmstepd")
