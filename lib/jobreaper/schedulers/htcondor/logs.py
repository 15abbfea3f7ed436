"""What a starter's log says of its job's end."""

from __future__ import annotations

import re

from jobreaper import files, units
from jobreaper.kernel import children, oom, proc
from jobreaper.model import Event, Job, TrackedJob
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Ending
from jobreaper.schedulers.htcondor import adapter
from jobreaper.spool import causes, entries

_PATIENCE = 2.0
_EXIT = re.compile(r"Process exited, pid=(\d{1,9}), (status|signal)=(\d{1,3})")
_ORDER = re.compile(r"(ShutdownGraceful|ShutdownFast|Remove|Hold) all jobs\.?")
_KILLED = (("signal", "9"), ("status", "137"))  # its top process, or a command of that shell's
_BY_ORDER = ", ".join((causes.DELETED, causes.PREEMPTED, causes.TIME_LIMIT))
_STARTER_EXIT = re.compile(r"\*{4} condor_starter .* EXITING WITH STATUS \d+")


def ending(tracked: TrackedJob) -> Ending:
    """For a job whose starter has gone."""
    try:
        lines = children.within(_PATIENCE, lambda: _log_lines(tracked))
    except OSError:
        return Ending(base.UNSEEN)
    relevant = [
        line for line in lines if any(p.fullmatch(line) for p in (_EXIT, _ORDER, _STARTER_EXIT))
    ]
    exits = list(filter(None, map(_EXIT.fullmatch, relevant)))
    if not exits:
        is_lost = lines and not any(map(_STARTER_EXIT.fullmatch, relevant))
        excerpt = entries.log_excerpt("starter", relevant, readable=bool(lines), rules_out={})
        return Ending(base.SUPERVISOR_LOST if is_lost else base.UNSEEN, facts=[excerpt])
    top = [each for each in exits if each[1] == _top_pid(lines)] or exits
    pid, kind, number = top[-1].groups()
    was_ordered = any(map(_ORDER.fullmatch, relevant[: relevant.index(top[-1][0])]))
    rules_out = {} if was_ordered else {_BY_ORDER: "its starter got no order to end it"}
    facts = [entries.log_excerpt("starter", relevant, rules_out=rules_out)]
    if was_ordered:
        text = "HTCondor ended it: it was removed, held or evicted."
        advice = f"Its user log, or `condor_history -l {tracked.job.label}`, says which."
        facts.append(entries.log_order(causes.UNKNOWN, text, advice, by_server=True))
    elif (kind, number) in _KILLED:
        facts += entries.guarded(lambda: _out_of_memory(tracked.job, int(pid), kind == "signal"))
    return Ending(
        base.TERMINATED if was_ordered else base.EXITED,
        int(number) if kind == "status" else None,
        units.describe_signal(int(number)) if kind == "signal" else "",
        top_pid=int(pid),
        facts=facts,
    )


def _out_of_memory(job: Job, top_pid: int, died_of_kill: bool) -> list[Event]:
    """No hook counted the kernel's kills at the job's start, and its end may be minutes ago."""
    if oom.count() == 0:
        return []
    age = proc.uptime() - job.start / proc.TICKS_PER_SECOND
    kills = oom.kills()
    suspects = [kill for kill in kills if kill.uid in (job.uid, -1) and kill.seconds_ago <= age]
    if victims := [kill for kill in suspects if kill.pid == top_pid]:
        text = f"The kernel killed it for want of memory: {victims[-1].line}"
        return [entries.log_order(causes.OOM, text, "Ask for more with `request_memory`.")]
    if kills and not suspects:
        return []
    outcome = "It died of KILL" if died_of_kill else "Its status is that of a killed command"
    text = f"{outcome}, and the kernel may have done that for want of memory."
    return [entries.log_order(causes.UNKNOWN, text, "Look in the kernel's log: dmesg -T.")]


def _top_pid(lines: list[str]) -> str:
    """`condor_ssh_to_job` has the starter run other processes later."""
    started = (line.partition("Create_Process succeeded, pid=")[2] for line in lines)
    return next(filter(None, started), "")


def _log_lines(tracked: TrackedJob) -> list[str]:
    """Its starter's lines since the job began. Empty if they may be another's, or incomplete."""
    if not (notes := adapter.read_notes()):
        return []
    path = ".".join(filter(None, (notes.starter_log, adapter.details_of(tracked).slot)))
    text = files.read_log(path)
    prefix = rf"^[^(\n]*\(pid:{adapter.details_of(tracked).starter}\) (?:\([\d.]+\) +)?"
    lines = re.findall(f"{prefix}(.*)", text, re.MULTILINE)
    starts = [i for i, line in enumerate(lines) if re.match(r"Starting a \w+ universe job", line)]
    own = lines[starts[-1] :] if starts else []
    return own if own and own[0].endswith(f" ID: {tracked.job.label}") else []
