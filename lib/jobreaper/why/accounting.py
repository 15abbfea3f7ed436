"""What the scheduler knows of a job, for a host that has no record of it."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import children
from jobreaper.light_typing import Any
from jobreaper.report import text
from jobreaper.schedulers import base, commands
from jobreaper.schedulers.base import Accounted, Accounting, Answer
from jobreaper.spool import causes, diagnosis, reading
from jobreaper.spool.record import ENDED, RUNNING

__all__ = ["DAYS", "Accounted", "answer", "latest_failure", "look_up"]

DAYS = 7  # how far back a failure is looked for

_PATIENCE = 10.0
_SHORT_PATIENCE = 2.0
_WIND_UP = 2.0  # for an adapter to give up on a command, and tell what it has
_STATES = {base.WAITING: "waiting", base.LIVE: RUNNING, base.OVER: ENDED}
_NOT_OVER = {base.WAITING: "It is waiting in the queue.", base.LIVE: "It is still running."}

_Question = Callable[[Accounting], "Accounted | None"]


def look_up(label: str, *, briefly: bool = False) -> Accounted | None:
    """The latest job of that id, whoever owns it: the caller must check `uid`.

    Raises Failure if none was found, and a scheduler that is here gave no answer.
    """
    job_id, task = reading.split_label(label)
    patience = min(_PATIENCE, _SHORT_PATIENCE) if briefly else _PATIENCE
    return _ask_each(lambda part: part.find(label.strip(), job_id, task or "", patience), patience)


def latest_failure(uid: int) -> Accounted | None:
    """Raises as `look_up` does."""
    since = time.time() - DAYS * 86400
    return _ask_each(lambda part: part.latest_failure(uid, since, _PATIENCE), _PATIENCE)


def _ask_each(question: _Question, patience: float) -> Accounted | None:
    """In children, side by side: a scheduler's commands and files may be on a hung file server."""
    deadline = time.monotonic() + patience + _WIND_UP
    asked = {
        each.name: children.Background(partial(_ask, each, question), patience + _WIND_UP)
        for each in base.every()
    }
    told: dict[str, list[Any]] = {"job": [], "usage": [], "doubt": []}
    for name, child in asked.items():
        try:
            for kind, value in child.results(max(deadline - time.monotonic(), _WIND_UP)):
                told[kind].append(value)
        except OSError as error:
            told["doubt"].append(f"{name}: {error}")
    if jobs := [Accounted(*job)._replace(answer=Answer(*said)) for job, said in told["job"]]:
        return max(jobs, key=lambda job: job.ended or time.time())
    if told["usage"]:
        raise UsageError(told["usage"][0])
    if told["doubt"]:
        raise Failure("; ".join(told["doubt"]))
    return None


def _ask(scheduler: base.Scheduler, question: _Question) -> list[tuple[str, Any]]:
    """In plain types, as they pass through a pipe."""
    try:
        part = commands.are_installed(scheduler.name) and scheduler.accounting()
        job = question(part) if part else None
    except commands.NotInstalled:
        return []
    except UsageError as error:
        return [("usage", str(error))]
    except (Failure, OSError) as error:
        return [("doubt", str(error))]
    if not job:
        return []
    return [("job", ([None if each is job.answer else each for each in job], list(job.answer)))]


def answer(job: Accounted) -> dict[str, Any]:
    """With the keys of `why --json`."""
    said = job.answer
    sentence = _NOT_OVER.get(job.state, said.text)
    evidence = (
        said.evidence,
        said.cancelled_by and f"The request came from {said.cancelled_by}.",
        _what_ran(job),
        job.doubt and f"Not all could be asked: {job.doubt}",
    )
    found = diagnosis.Diagnosis(
        said.cause or causes.UNKNOWN,
        sentence,
        evidence=tuple(filter(None, evidence)),
        next_steps=(said.advice,) if said.advice else (),
        cancelled_by=said.cancelled_by or None,
    )
    return {
        "job": job.label,
        "scheduler": job.scheduler,
        "attempt": "",
        "node": job.nodes[0] if job.nodes else "",
        "user": job.user,
        "state": _STATES[job.state],
        "exit_status": said.exit_status,
        "ended": job.ended or None,
        **found._asdict(),
        "first_node": True,
        "timeline": [],
        "trace": [],
    }


def _what_ran(job: Accounted) -> str:
    """With dates, by which the owner can tell it from another job that had its id."""
    facts = (
        f"Its name is `{job.name}`",
        job.started and f"it started {text.moment(job.started)}",
        job.ended and f"it ended {text.moment(job.ended)}",
        len(job.nodes) > 1 and f"it had {len(job.nodes)} nodes",
    )
    return "; ".join(str(fact) for fact in facts if fact) + "."
