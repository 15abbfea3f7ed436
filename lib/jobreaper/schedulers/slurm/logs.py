"""What slurmd's log and its steps' sockets say of a job's end. `ends.py` judges what is read here.

The phrases are those of Slurm 22.05 to 26.05. They are matched at the start of a message, as a
user's own words, such as a file's name, may come further on.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from jobreaper import files
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Event, TrackedJob
from jobreaper.schedulers import base
from jobreaper.schedulers.slurm import adapter, node
from jobreaper.spool import append
from jobreaper.spool.entries import guarded, log_excerpt

BATCH = "batch"

# The kinds of line that bear on an end.
LAUNCH = "launch"
PROLOG_FAILED = "prolog failed"
TASK_PROLOG_FAILED = "task prolog failed"
ORDER = "order"
OVER_MEMORY = "over memory"
OOM = "oom"
SIGNAL_SENT = "signal sent"  # from SlurmdDebug=verbose on
STATUS = "status"
DONE = "done"

_OF_STEPS = (
    (TASK_PROLOG_FAILED, ("error: TaskProlog failed status=",)),
    (ORDER, ("error: *** JOB ", "error: *** STEP ")),
    (OOM, ("error: Detected ",)),
    (SIGNAL_SENT, ("Sent signal ", "_handle_signal_container: sent signal ")),
    (STATUS, ("get_exit_code task 0 died by signal: ",)),
    (DONE, ("done with ", "stepd_cleanup: done with ")),
)
_FAILED = "stepd_cleanup"  # begins the last line of a step that has failed, from Slurm 23.11 on
_PROBES = 6
_BETWEEN_PROBES = 0.1
_MOST_LINES = 20  # of the script, and as many of the other steps


class Line(NamedTuple):
    kind: str
    step: str  # empty for a line of slurmd's own
    message: str
    text: str  # the whole line


class Told(NamedTuple):
    """What the Epilog knows without the log."""

    code: int | None  # SLURM_JOB_EXIT_CODE; None where that means nothing
    was_requeued: bool = False
    failed_prolog: int = 0  # the status of the site's, if our script ran it
    kill_wait: int = 30
    task_prolog: str = ""  # the owner's word on the site's: see step_notes.py


def ending(tracked: TrackedJob, told: Told) -> base.Ending:
    facts = guarded(lambda: [_examine(tracked)])
    said = facts[0]
    if said.get("lost"):
        return base.Ending(base.SUPERVISOR_LOST, facts=[{**said, "rules_out": {}}])
    lines = list(parse(said.get("lines", ()), tracked.job.id))
    if told.code == 0 and not told.was_requeued and _is_uneventful(lines):
        return base.Ending(exit_status=0, facts=facts if said.get("may_have_killed") else ())
    from jobreaper.schedulers.slurm import ends  # a clean job has no use for it

    return ends.judge(tracked.job, told, lines, said)


def shows_kill(how: base.Ending, job_id: str) -> bool:
    """Whether Slurm was seen to end the job or a step. A missing log shows nothing."""
    lines = parse((line for fact in how.facts for line in fact.get("lines", ())), job_id)
    is_logged = any(e.kind in (ORDER, OVER_MEMORY) and e.step != "extern" for e in lines)
    return is_logged or how.how == base.TERMINATED


def _is_uneventful(lines: list[Line]) -> bool:
    """The Epilog is given 0 for a job that Slurm ended too, so 0 needs the log to bear it out."""
    kinds = {line.kind for line in lines}
    has_failed = any(line.message.startswith(_FAILED) for line in lines if line.step == BATCH)
    return LAUNCH in kinds and kinds <= {LAUNCH, STATUS, DONE} and not has_failed


def _examine(tracked: TrackedJob) -> Event:
    details, job_id = adapter.details_of(tracked), tracked.job.id
    # Before the log, which then has the last line of a step that ends now.
    has_dead_socket = _has_dead_socket(details.spool, job_id)
    try:
        text = files.read_log(details.log, details.log_from, follow=True)
    except OSError:
        return log_excerpt("slurmd", [], readable=False, lost=has_dead_socket, may_have_killed=True)
    lines = _of_last_attempt(list(parse(text.split("\n"), job_id)))
    is_done = any((line.kind, line.step) == (DONE, BATCH) for line in lines)
    steps = [int(line.step) for line in lines if line.step.isdecimal()]
    return log_excerpt(
        "slurmd",
        (line.text for line in _worth_keeping(lines)),
        lost=has_dead_socket and not is_done,
        last_step=str(max(steps, default="")),
        may_have_killed=_may_have_killed(lines),
    )


def _may_have_killed(lines: list[Line]) -> bool:
    """Slurm's KILL to a step takes its tasks and their leftovers before any TaskEpilog."""
    kinds = {line.kind for line in lines if line.step != "extern"}
    has_failed_step = any(e.step.isdecimal() and e.message.startswith(_FAILED) for e in lines)
    return LAUNCH not in kinds or has_failed_step or bool(kinds & {ORDER, OVER_MEMORY})


def _has_dead_socket(spool: str, job_id: str) -> bool:
    """A step that ends well closes its socket a moment before it removes it."""
    with suppress(OSError):
        for _ in range(_PROBES):
            if all(node.steps(spool, job_id)):
                return False
            time.sleep(_BETWEEN_PROBES)
        return True
    return False


def parse(lines: Iterable[str], job_id: str) -> Iterator[Line]:
    """Those lines of the job that bear on its end."""
    own_step = f"[{job_id}."
    of_slurmd = (
        (LAUNCH, (f"Launching batch job {job_id} ", f"Launching batch JobId={job_id} ")),
        (OVER_MEMORY, (f"Job {job_id} exceeded memory ", f"Job {job_id} exceeded virtual memory ")),
    )
    for text in (each for each in lines if job_id in each):
        # Most values of LogTimeFormat put the time first, in brackets.
        has_time = text.startswith("[") and not text.startswith(own_step)
        message = text.partition("] ")[2] if has_time else text
        step = ""
        if message.startswith(own_step):
            step, _, message = message[len(own_step) :].partition("] ")
            step = step.removesuffix(" stepmgr")
            kind = _kind_of_steps_line(message, f"StepId={job_id}.{step}", job_id)
        elif message.startswith((f"error: [job {job_id}] ", f"error: JobId={job_id} ")):
            kind = PROLOG_FAILED if " prolog failed status=" in message else ""
        else:
            kind = next((kind for kind, starts in of_slurmd if message.startswith(starts)), "")
        if kind:
            yield Line(kind, step, message, text)


def _kind_of_steps_line(message: str, step_id: str, job_id: str) -> str:
    if message.startswith(f"error: {step_id} exceeded "):
        return OVER_MEMORY
    if message.startswith((f"job {job_id} completed with ", f"JobId={job_id} ")):
        return STATUS if " completed with slurm_rc = " in message else ""
    if message.startswith(f"error: [job {job_id}] prolog failed"):  # under RunInJob
        return PROLOG_FAILED
    kind = next((kind for kind, starts in _OF_STEPS if message.startswith(starts)), "")
    if kind == OOM and "oom" not in message:
        return ""
    # Slurm sends CONT before any other signal, and KILL to the extern step at every end.
    is_routine = " signal 18 " in message or step_id.endswith(".extern")
    return "" if kind == SIGNAL_SENT and is_routine else kind


def _of_last_attempt(lines: list[Line]) -> list[Line]:
    starts = [i for i, line in enumerate(lines) if line.kind in (LAUNCH, PROLOG_FAILED)]
    return lines[max(starts, default=0) :]


def _worth_keeping(lines: list[Line]) -> list[Line]:
    """A job may have thousands of steps, and be sent as many signals."""
    own = [line for line in lines if line.step in ("", BATCH)]
    # The order to a step that outlives the script is the job's end at work, and not its cause.
    done = next((i for i, e in enumerate(lines) if (e.kind, e.step) == (DONE, BATCH)), len(lines))
    others = [e for e in lines[:done] if e.step not in ("", BATCH) and e.kind not in (STATUS, DONE)]
    signals = [line for line in own if line.kind == SIGNAL_SENT]
    kept = set(own) - set(signals[:-_MOST_LINES]) | set(others[-_MOST_LINES:])
    return [line for line in lines if line in kept]


def events_of_unseen_end(tracked: TrackedJob) -> list[Event]:
    """Slurm shows a job as running long after its slurmstepd has died."""
    spool, job_id = adapter.details_of(tracked).spool, tracked.job.id
    if any(node.steps(spool, job_id)) or not _has_dead_socket(spool, job_id):
        return []
    return [
        append.stamped("fault", error="its slurmstepd is dead, but Slurm has not ended the job"),
        append.stamped("end", how=base.SUPERVISOR_LOST, exit_status=None, found_dead=True),
    ]
