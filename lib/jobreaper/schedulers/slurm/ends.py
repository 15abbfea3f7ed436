"""How a job ended, from what its Epilog was given and what `logs.py` has read.

The Epilog's exit code is the controller's, at the moment that it ends the job. For a job that it
cancels, preempts or times out, the script still runs then, and the code is 0. But if it has to
tell a node again, as after an outage, the code is by then the script's.
"""

from __future__ import annotations

import re

from jobreaper import units
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Event, Job
from jobreaper.schedulers import base
from jobreaper.schedulers.slurm import adapter, logs, statuses
from jobreaper.schedulers.slurm.logs import BATCH, Line, Told
from jobreaper.schedulers.slurm.statuses import SENTENCES, WARNING, Status
from jobreaper.spool import append, causes

_REASONS = {
    "DUE TO TIME LIMIT": causes.TIME_LIMIT,
    "DUE TO PREEMPTION": causes.PREEMPTED,
    "DUE TO JOB REQUEUE": causes.REQUEUED,
    "DUE TO NODE FAILURE": causes.NODE_FAILURE,
}
_ORDERED = (causes.DELETED, *_REASONS.values())
_AFTER_A_KILLED_STEP = (1, 137)  # what srun exits with
_SLACK = 20  # seconds that a step may take to end after its KILL
_STATUS_LINES = (
    (r"job_rc = (\d{1,10})$", 10),
    (r"died by signal: (\d{1,3})$", 10),
    (r"done with step \(step_rc: (\d{1,10}),", 10),
    (r"done with step \(rc\[0x([0-9a-f]{1,8})\]", 16),
)
_ASK = "The controller knows for some minutes, and `sacct` for longer; neither has told."


class Reading(NamedTuple):
    cause: str
    text: str
    advice: str = ""
    is_provisional: bool = False  # the controller may know better
    doubts_status: bool = False  # the controller's `exit` does not settle it


def judge(job: Job, told: Told, lines: list[Line], said: Event) -> base.Ending:
    """`said` is the excerpt of the log, or the fault that kept it from being read."""
    end = _End(job, told, lines, said)
    reading = end.reading()
    if said["event"] == "testimony":
        said = {**said, "rules_out": end.ruled_out(), "remarks": end.remarks()}
        if not said["readable"] and end.status.number in _AFTER_A_KILLED_STEP:
            said["status_of_killed_step"] = True
    facts = [said]
    if reading:
        facts.append(
            append.stamped(
                "order",
                cause=reading.cause,
                text=reading.text,
                advice=reading.advice or statuses.ADVICE.get(reading.cause, ""),
                provisional=reading.is_provisional,
                doubts_status=reading.doubts_status,
                may_be_warning=reading.cause == causes.SIGNAL,
            )
        )
    was_ended = reading and (
        reading.cause in (*_ORDERED, causes.MEMORY_LIMIT)
        or (reading.is_provisional and reading.cause != causes.SIGNAL)
    )
    return base.Ending(base.TERMINATED if was_ended else base.EXITED, *end.status, facts=facts)


class _End:
    def __init__(self, job: Job, told: Told, lines: list[Line], said: Event) -> None:
        self._job = job
        self._code, self._was_requeued, self._failed_prolog, self._kill_wait, self._task_prolog = (
            told
        )
        self._has_log = bool(said.get("readable"))
        self._lines = lines
        self._last_step = said.get("last_step", "")
        # With the script's launch in it, the log has every error of the script's step too.
        self._is_whole = bool(self._find(logs.LAUNCH))
        self._is_verbose = self._is_whole and any("job_rc" in e.message for e in lines)
        self._order = self._find(logs.ORDER, BATCH)
        self.status = self._status()

    def reading(self) -> Reading | None:
        """None if the status says it all."""
        return (
            self._by_failed_hook()
            or self._by_memory_limit()
            or self._by_stated_reason()
            or self._by_restart_count()
            or self._by_oom()
            or self._by_bare_order()
            or self._by_word_on_task_prolog()
            or self._by_lack_of_evidence()
            or self._by_memory_of_last_step()
            or self._by_warning()
        )

    def _status(self) -> Status:
        is_controllers = self._code == statuses.OF_CONTROLLER and (
            bool(self._order) or not self._is_whole
        )
        given = Status() if is_controllers else statuses.of_code(self._code)
        if self._failed_prolog or self._find(logs.PROLOG_FAILED):
            return Status()
        if given.number:
            return given
        for line in (each for each in self._lines if each.step == BATCH):
            for pattern, radix in _STATUS_LINES:
                if line.kind in (logs.STATUS, logs.DONE) and (
                    found := re.search(pattern, line.message)
                ):
                    return statuses.of_code(int(found[1], radix))
            if line.message == "done with step":
                return Status(0)
        is_undisturbed = self._is_whole and not (self._find(logs.ORDER) or self._was_requeued)
        return given if is_undisturbed else Status()

    def _by_failed_hook(self) -> Reading | None:
        if self._failed_prolog:
            hook, status = "Prolog", Status(self._failed_prolog)
        elif line := self._find(logs.PROLOG_FAILED):
            hook, status = "Prolog", statuses.of_text(line.message.rpartition("=")[2])
        elif line := self._find(logs.TASK_PROLOG_FAILED, BATCH):
            hook, status = "TaskProlog", statuses.of_text(f"{line.message.rpartition('=')[2]}:0")
        else:
            return None
        how = f"died of {status.signal}" if status.signal else f"exited with status {status.number}"
        how = "failed" if status.number is None else how
        advice = "slurmd's log has the hook's output; `sinfo -R` shows a node that was drained."
        return Reading(causes.HOOK_FAILED, f"The site's {hook} {how}, so it never ran.", advice)

    def _by_word_on_task_prolog(self) -> Reading | None:
        """The owner can forge it, so it only explains a failure that Slurm has seen too."""
        number = self.status.number
        if self._is_whole or self._code == 0 or self.status.signal:
            return None
        advice = "Set SlurmdLogFile, to have slurmd's word on that next time."
        if number and self._task_prolog == str(number):
            text = (
                f"The site's TaskProlog exited with status {number}, so it never ran,"
                " says a note that the job's owner can write to."
            )
            return Reading(causes.HOOK_FAILED, text, advice)
        if (number and self._task_prolog == "unseen") or (
            number is None and self._task_prolog.isdecimal()
        ):
            text = "Its script failed, or the site's TaskProlog did before it."
            return Reading(causes.UNKNOWN, text, advice, doubts_status=True)
        return None

    def _by_memory_limit(self) -> Reading | None:
        if self._find(logs.OVER_MEMORY, "") or self._find(logs.OVER_MEMORY, BATCH):
            return Reading(causes.MEMORY_LIMIT, SENTENCES[causes.MEMORY_LIMIT])
        return None

    def _by_stated_reason(self) -> Reading | None:
        for phrase, cause in _REASONS.items():
            if self._order and phrase in self._order.message:
                return Reading(cause, SENTENCES[cause] + self._past_kill_wait())
        return None

    def _by_restart_count(self) -> Reading | None:
        if not self._was_requeued:
            return None
        text = "Slurm requeued it: on request, for another job, or after a failure on a node."
        advice = f"`sacct -D -j {self._job.id}` or the controller's log says which."
        return Reading(causes.REQUEUED, text, advice, is_provisional=True)

    def _by_oom(self) -> Reading | None:
        """Slurm counts a kill in the script's step, whatever the script has done since."""
        is_logged = self._find(logs.OOM, BATCH) and not self._order
        if self._code == statuses.OUT_OF_MEMORY or is_logged:
            return Reading(causes.OOM, SENTENCES[causes.OOM])
        return None

    def _by_bare_order(self) -> Reading | None:
        """Slurm logs this for the first TERM or KILL, also for one of `--signal=B:TERM`."""
        if not self._order or self._code:
            return None
        if " CANCELLED AT " not in self._order.message:
            return Reading(causes.UNKNOWN, "Slurm ended it after a failure.", _ASK)
        is_doubtful = (
            self.status.number == 0 or self._seconds_after_order() > self._kill_wait + _SLACK
        )
        if is_doubtful:
            text = f"Slurm sent it TERM, which it survived: for a scancel, or as {WARNING}."
            return Reading(causes.UNKNOWN, text, _ASK)
        if self.status.number is None:  # it may have caught a warning, and exited 0
            text = f"Slurm sent it TERM: for a scancel, or as {WARNING}."
            return Reading(causes.UNKNOWN, text, _ASK, is_provisional=True)
        text = SENTENCES[causes.DELETED] + self._past_kill_wait()
        advice = f"`sacct -j {self._job.id} -o State%30` or the controller's log says who asked."
        return Reading(causes.DELETED, text, advice, is_provisional=True)

    def _by_lack_of_evidence(self) -> Reading | None:
        if self._code and self.status.number is None:
            text = f"Slurm gave its Epilog the code {self._code}, which may not be its script's."
            return Reading(causes.UNKNOWN, text, _ASK)
        is_unlogged_kill = self.status.signal == "KILL" and not self._has_log
        if is_unlogged_kill and statuses.polls_memory(adapter.local_conf()):
            text = "It died of KILL; without slurmd's log, its memory limit is not ruled out."
            return Reading(causes.UNKNOWN, text, "Set SlurmdLogFile, to have that told next time.")
        if self._code:
            return None
        if not self._is_whole:
            text = (
                "Slurm tells an Epilog the same of a clean exit, a scancel and a time limit,"
                " and slurmd's log does not show this job's script."
            )
            advice = f"{_ASK} A batch job needs SlurmdLogFile, at SlurmdDebug=info or more."
            return Reading(causes.UNKNOWN, text, advice)
        # A job that ends within the grace of a preemption gets no order, and its code stays 0.
        is_at_odds = self._code == 0 and self.status.number != 0
        if is_at_odds or self.status.number is None or self._find(logs.ORDER):
            return Reading(causes.UNKNOWN, "Its script ended, perhaps on Slurm's signal.", _ASK)
        return None

    def _by_memory_of_last_step(self) -> Reading | None:
        if not self._last_step or self.status.number not in _AFTER_A_KILLED_STEP:
            return None
        step, then = self._last_step, f"and the job then ended with status {self.status.number}."
        if self._find(logs.OOM, step):
            text = f"The kernel killed a process of its last step, {step}, for want of memory,"
            return Reading(causes.OOM, f"{text} {then}")
        if self._find(logs.OVER_MEMORY, step):
            text = f"Slurm killed its last step, {step}, for passing the memory limit,"
            return Reading(causes.MEMORY_LIMIT, f"{text} {then}")
        return None

    def _by_warning(self) -> Reading | None:
        """Slurm tells the node neither that a job has asked for a warning, nor which."""
        name = self.status.signal
        advice = f"A job that is to be warned must catch or ignore {name}."
        may_be_ordered = name in ("TERM", "KILL")
        if name in self._signals_sent(BATCH) or (self._order and may_be_ordered):
            text = f"It died of {name}, which Slurm sent: as {WARNING}, or for `scancel --signal`."
            advice = "" if name == "KILL" else advice
            return Reading(causes.SIGNAL, text, advice, is_provisional=may_be_ordered)
        would_be_logged = self._is_verbose or (self._is_whole and name == "TERM")
        if not name or name in statuses.NO_WARNINGS or would_be_logged:
            return None
        text = f"It died of {name}. Slurm sends that as {WARNING}; the sender was not seen."
        return Reading(causes.SIGNAL, text, advice, is_provisional=may_be_ordered)

    def remarks(self) -> list[str]:
        """What may lie behind an exit."""
        remarks = [
            f"Slurm had sent it {name}: as {WARNING}, or for `scancel --signal`."
            for name in self._signals_sent()
            if name not in ("TERM", "KILL")
        ]
        hinted = statuses.of_code((self.status.number or 0) - 128).signal
        if hinted and hinted not in statuses.NO_WARNINGS and not self._is_verbose:
            remarks.append(f"Slurm sends {hinted} as {WARNING}.")
        starved = {e.step for e in self._lines if e.kind in (logs.OOM, logs.OVER_MEMORY)}
        return remarks + [f"Its step {step} had run out of memory." for step in sorted(starved)]

    def ruled_out(self) -> dict[str, str]:
        if not self._is_whole or self._was_requeued or self._order:
            return {}
        reasons = {}
        if self._code and self.status.number:
            others = (causes.DELETED, causes.PREEMPTED, causes.REQUEUED)
            reasons[", ".join(others)] = "slurmd logged no order to end it"
        is_starved = self._find(logs.OOM) or self._find(logs.OVER_MEMORY)
        if len(self._job.nodes) == 1 and not is_starved:
            reasons[causes.MEMORY_LIMIT] = "slurmd logged none"
        # Below that level a warning of the limit leaves no line. A step may get one elsewhere.
        if self._is_verbose and len(self._job.nodes) == 1 and not self._signals_sent():
            reasons[causes.TIME_LIMIT] = "slurmd logged neither that nor a warning of it"
        return reasons

    def _signals_sent(self, step: str | None = None) -> list[str]:
        sent = (e for e in self._lines if e.kind == logs.SIGNAL_SENT and step in (None, e.step))
        numbers = filter(None, (re.search(r"signal (\d{1,2}) ", e.message) for e in sent))
        return list(dict.fromkeys(units.describe_signal(int(each[1])) for each in numbers))

    def _past_kill_wait(self) -> str:
        if not 0 < self._kill_wait <= self._seconds_after_order():
            return ""
        return f" It still ran after KillWait, {self._kill_wait} s, when Slurm sends KILL."

    def _seconds_after_order(self) -> float:
        """To the end of the script's step; 0 if the log's times do not tell."""
        if not self._order or not (done := self._find(logs.DONE, BATCH)):
            return 0.0
        from datetime import datetime  # a clean job's end comes here too, where slurmd has no log

        try:
            first, last = (
                datetime.fromisoformat(each.text[1:].partition("]")[0])
                for each in (self._order, done)
            )
            return (last - first).total_seconds()
        except (ValueError, TypeError):
            return 0.0

    def _find(self, kind: str, step: str | None = None) -> Line | None:
        return next((e for e in self._lines if e.kind == kind and step in (None, e.step)), None)
