"""Explains a shepherd's trace, with no record at hand.

It goes by known phrases, not by lines, so that a trace may be flowed, quoted in a mail, or mixed
with lines of a patched shepherd or of anything else.
"""

from __future__ import annotations

import re

from jobreaper import units
from jobreaper.errors import Failure
from jobreaper.light_typing import NamedTuple
from jobreaper.spool import causes
from jobreaper.spool.diagnosis import Diagnosis

MAX_BYTES = 8 << 20

_CHILD = r"(job|prolog|epilog|pe_start|pe_stop)"
_PHRASES = {
    "forked": rf'forked "{_CHILD}" with pid (\d{{1,10}})',
    "mapped": r"mapped signal (\w{2,8}) to signal (\w{2,8})",
    "method": r"starting (terminate|suspend|resume)_method command",
    "notified": r"kill\(-?\d+, (\w{2,8})\) -> notification",
    "sent": r"now sending signal (\w{2,8}) to pid (-?\d{1,10})",
    "waited": r"wait3 returned (\d{1,10}) \(status: (\d{1,6});",
    "reaped": rf'reaped "{_CHILD}" with pid (\d{{1,10}})',
    "signalled": rf"\b{_CHILD} signaled: (\d{{1,2}})\b",
    # Not "exited with exit status", which says 0 for a child that was killed too.
    "exited": rf"\b{_CHILD} exited with status (\d{{1,3}})\b",
    "migrated": r"checkpoint initiation -> killing job",
    "euid": r"Cannot reset euid",
    "clock": r"\b(\d\d:\d\d:\d\d)(?:\.\d{1,6})? \[\d+:\d+\]:",
}
_ANY_PHRASE = re.compile(
    "|".join(f"(?P<{kind}>{phrase})" for kind, phrase in _PHRASES.items()), re.IGNORECASE | re.ASCII
)
_NAME_A_SIGNAL = ("mapped", "notified", "sent")
_WARNINGS = {"USR1": "its s_rt limit, or a suspension", "XCPU": "its s_cpu or s_vmem limit"}
_CANNOT_TELL = (
    "TSTP is how the execd asks for a kill, be it for qdel or for a hard limit; a stray TSTP from"
    " another root process looks just the same, and a trace does not name the sender."
)


class _Step(NamedTuple):
    clock: str
    kind: str
    words: tuple[str, ...]


def explain(text: str) -> tuple[Diagnosis, list[tuple[str, str]]]:
    """With the timeline."""
    steps = _steps(text)
    if not steps:
        raise Failure("this holds no line of a shepherd's trace, read as UTF-8 text")
    found = _diagnose(steps)
    caveat = "The job's owner can write to the trace, so it is her word."
    told = [(step.clock, line) for step in steps if (line := _tell(step))]
    timeline = [each for before, each in zip([("", ""), *told], told) if each[1] != before[1]]
    return found._replace(evidence=(*found.evidence, caveat)), timeline


def _steps(text: str) -> list[_Step]:
    text = re.sub(r"(?=\d\d/\d\d/\d{4}\s\d\d:)", " ", text)  # lines may be joined with no space
    flowed = " ".join(word for word in text.split() if word.strip(">|"))
    steps, clock, job_pid = [], "", ""
    for match in _ANY_PHRASE.finditer(flowed):
        kind = str(match.lastgroup)
        recase = str.upper if kind in _NAME_A_SIGNAL else str.lower
        words = tuple(recase(word) for word in match.groups() if word is not None)[1:]
        if kind == "clock":
            clock = words[0]
        elif kind != "waited":
            job_pid = words[1] if kind == "forked" and words[0] == "job" else job_pid
            steps.append(_Step(clock, kind, words))
        elif words[0] == job_pid:  # the moment of its end; the shepherd may say more only later
            status = int(words[1])
            end = ("signalled", status & 0x7F) if status & 0x7F else ("exited", status >> 8)
            steps.append(_Step(clock, end[0], ("job", str(end[1]))))
    return steps


def _diagnose(steps: list[_Step]) -> Diagnosis:
    ends = [n for n, step in enumerate(steps) if step.kind in ("signalled", "exited")]
    end = next((n for n in ends if steps[n].words[0] == "job"), None)
    if end is None or steps[end].words[1] == "0":  # a hook may have failed, before or after it
        end = next((n for n in ends if steps[n].words[1] != "0"), end)
    before = steps if end is None else steps[:end]
    outcome = _tell(steps[end]) if end is not None else "the trace stops before the job's end"
    if any(step.kind == "mapped" and step.words == ("TSTP", "KILL") for step in before):
        return Diagnosis(
            causes.UNKNOWN,
            f"The shepherd got TSTP, which it takes as an order to kill the job; {outcome}.",
            evidence=(_CANNOT_TELL,),
            ruled_out=("exit: it did not end of its own accord",),
            next_steps=(
                "Read the execd's messages at that time: a limit leaves a warning there.",
                "In qacct, `failed 37` is a limit; qdel and a stray TSTP both give `failed 100`.",
                "The qmaster's messages name a qdel, at loglevel log_info. With none,"
                " it was a stray.",
            ),
        )
    if any(step.kind == "migrated" for step in before):
        sentence = f"The shepherd ended it to have it run again, as -ckpt asks; {outcome}."
        return Diagnosis(causes.PREEMPTED, sentence)
    if end is None:
        return Diagnosis(
            causes.UNKNOWN,
            "The trace stops before the job's end.",
            next_steps=(
                "The job still runs, its shepherd died or hangs, or the trace is cut short.",
            ),
        )
    return _diagnose_end(steps[end], before)


def _diagnose_end(end: _Step, before: list[_Step]) -> Diagnosis:
    child, number = end.words[0], int(end.words[1])
    if end.kind == "signalled" and not any(
        s.kind == "forked" and s.words[0] == child for s in before
    ):
        return Diagnosis(
            causes.UNKNOWN,
            f"The {child} died of {units.describe_signal(number)};"
            " the trace begins too late to say why.",
            next_steps=(f'Give the trace from its line `forked "{child}"` on.',),
        )
    no_order = ("deleted, and the execd's hard limits: the shepherd got no TSTP before that",)
    never_ran = "; the job never ran" if child in ("prolog", "pe_start") else ""
    if end.kind == "exited":
        cause = causes.EXIT if child == "job" else causes.HOOK_FAILED
        if child == "job" and number == 99:
            cause = causes.UNKNOWN  # that asks for another run, unless the site forbids it
        sentence = f"The {child} exited by itself, with status {number}{never_ran}."
        return Diagnosis(cause, sentence, ruled_out=no_order)
    name = units.describe_signal(number)
    forked = max((n for n, step in enumerate(before) if step.kind == "forked"), default=0)
    if not any(step.kind == "sent" and step.words[0] == name for step in before[forked:]):
        return Diagnosis(
            causes.SIGNAL,
            f"The {child} died of {name}, which the shepherd did not send{never_ran}.",
            evidence=("A trace cannot tell who sent it: the owner, root, or the kernel.",),
            ruled_out=no_order,
            next_steps=("Look in the kernel's log at that time, and in the job's error output.",),
        )
    if child == "job" and name in _WARNINGS:
        sentence = f"The job died of {name}, by which Grid Engine warns of {_WARNINGS[name]}."
        return Diagnosis(causes.UNKNOWN, sentence, next_steps=("Read the execd's messages.",))
    pty_bug = (
        "It could not reset its euid first: a known fault in jobs with a terminal, where there is a"
        " prolog or epilog and the admin user is not root. `qrsh -pty n` is free of it."
    )
    return Diagnosis(
        causes.SIGNAL,
        f"The {child} died of {name}, which the shepherd itself sent{never_ran}.",
        evidence=(pty_bug,) if any(step.kind == "euid" for step in before) else (),
        ruled_out=no_order,
    )


def _tell(step: _Step) -> str:
    words = step.words
    if step.kind == "signalled":
        return f"the {words[0]} died of {units.describe_signal(int(words[1]))}"
    forms = {
        "forked": "the {0} starts, as pid {1}",
        "mapped": "the shepherd gets {0}, which means {1}",
        "method": "the shepherd starts the {0}_method",
        "notified": "the shepherd notifies the job with {0}",
        "sent": "the shepherd sends {0} to {1}",
        "exited": "the {0} exited with status {1}",
        "migrated": "the shepherd ends the job, to have it run again",
        "euid": "the shepherd cannot reset its euid",
    }
    return forms.get(step.kind, "").format(*words)
