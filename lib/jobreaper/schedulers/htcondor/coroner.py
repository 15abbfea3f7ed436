"""What a starter's log says of its job's end."""

from __future__ import annotations

import os
import re

from jobreaper import causes, files, lifecycle, units
from jobreaper.causes import inquest
from jobreaper.kernel import children
from jobreaper.lifecycle import Ending
from jobreaper.model import Event
from jobreaper.schedulers.htcondor import site, starters
from jobreaper.spool import append
from jobreaper.spool.live import Watch

UNSEEN = "unseen"  # how a job ended whose starter's log is lost

_LOG_BYTES = 1 << 20
_PATIENCE = 2.0
_EXIT = re.compile(r"Process exited, pid=(\d{1,9}), (status|signal)=(\d{1,3})")
_ORDER = re.compile(r"(ShutdownGraceful|ShutdownFast|Remove|Hold) all jobs\.?")
_FAREWELL = re.compile(r"\*{4} condor_starter .* EXITING WITH STATUS \d+")


def ending(watch: Watch) -> Ending:
    """For a job whose starter has gone."""
    try:
        lines = children.within(_PATIENCE, lambda: _log_lines(watch))
    except OSError:
        return Ending(UNSEEN)
    telling = [line for line in lines if any(p.fullmatch(line) for p in (_EXIT, _ORDER, _FAREWELL))]
    facts = [inquest.testimony("starter", telling, readable=bool(lines))]
    exits = list(filter(None, map(_EXIT.fullmatch, telling)))
    if not exits:
        is_lost = lines and not any(map(_FAREWELL.fullmatch, telling))
        return Ending(lifecycle.SUPERVISOR_LOST if is_lost else UNSEEN, facts=facts)
    top = [each for each in exits if each[1] == _top_pid(lines)] or exits
    pid, kind, number = top[-1].groups()
    was_ordered = any(map(_ORDER.fullmatch, telling[: telling.index(top[-1][0])]))
    if was_ordered:
        text = "HTCondor ended it: it was removed, held or evicted."
        advice = f"Its user log, or `condor_history -l {watch.job.label}`, says which."
        facts.append(append.stamped("order", cause=causes.UNKNOWN, text=text, advice=advice))
    return Ending(
        lifecycle.TERMINATED if was_ordered else lifecycle.EXITED,
        int(number) if kind == "status" else None,
        units.describe_signal(int(number)) if kind == "signal" else "",
        top_pid=int(pid),
        facts=facts,
    )


def examine_running(watch: Watch) -> list[Event]:
    """For a job that has ended since the last sweep."""
    if starters.runs(watch.job):
        return []
    found = ending(watch)
    end = append.stamped("end", how=found.how, exit_status=found.exit_status, signal=found.signal)
    return [*found.facts, end]


def _top_pid(lines: list[str]) -> str:
    """`condor_ssh_to_job` has the starter run other processes later."""
    started = (line.partition("Create_Process succeeded, pid=")[2] for line in lines)
    return next(filter(None, started), "")


def _log_lines(watch: Watch) -> list[str]:
    """Of its own starter, from the job's start. None if they may be another's, or incomplete."""
    if not (notes := site.read()):
        return []
    path = ".".join(filter(None, (notes.starter_log, watch.notes["slot"])))
    text = os.fsdecode(files.read_plain(path, _LOG_BYTES, tail=True))
    prefix = rf"^[^(\n]*\(pid:{watch.notes['starter']}\) (?:\([\d.]+\) +)?"
    lines = re.findall(f"{prefix}(.*)", text, re.MULTILINE)
    starts = [i for i, line in enumerate(lines) if re.match(r"Starting a \w+ universe job", line)]
    own = lines[starts[-1] :] if starts else []
    return own if own and own[0].endswith(f" ID: {watch.job.label}") else []
