from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator

from jobreaper import config, files
from jobreaper.cli import common, searching
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.light_typing import Any
from jobreaper.report import nodes, text
from jobreaper.schedulers.sge.adapter import GRID_ENGINE
from jobreaper.spool import reading
from jobreaper.why import story

EXAMPLE = "jobreaper why 123"

_USUAL_STEPS = 40


def configure(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument(
        "job",
        metavar="JOB",
        nargs="?",
        help="as its scheduler's users name it (default: your latest failure)",
    )
    subject.add_argument(
        "--trace",
        metavar="FILE",
        help="explain a Grid Engine shepherd's trace; for a pipe, say -",
    )
    searching.add_local(parser)
    common.add_reading(parser)


def run(options: argparse.Namespace) -> int:
    if options.trace is None:
        policy = config.load(options.policy)
        answer = (
            _of_latest_failure(options, policy) if options.job is None else _of_job(options, policy)
        )
        origin = searching.origin(options, [answer["source"]], policy)
    else:
        answer, origin = _of_trace(options.trace), []
    if options.json:
        common.print_json(answer)
    else:
        common.print_lines(map(text.escaped, [*_tell(answer), *origin]))
    return 0


def _of_job(options: argparse.Namespace, policy: Policy) -> dict[str, Any]:
    reading.split_label(options.job)
    label, recorded = common.one_job(options.job)
    search = searching.for_job(options, label, [recorded], policy, needs_cause=True)
    try:
        answer = story.of_search(recorded, search, policy)
    except UsageError as error:
        # Scripts know the nodes' refusal of an array by exit status 1.
        raise Failure(str(error)) if options.nodes else error from None
    if not answer:
        hints = "; ask its first node with -w" + ", or give its trace with --trace" * _has_traces()
        hints = "" if search.asked else hints
        raise Failure(f"no record of job {options.job}{searching.doubt(search)}{hints}")
    return answer if label == recorded else {**answer, "job": label}


def _of_latest_failure(options: argparse.Namespace, policy: Policy) -> dict[str, Any]:
    if os.geteuid() == 0 or options.nodes:
        raise UsageError("name a job; `jobreaper list --cause` shows how the latest ended")
    only_here = bool(options.spool or options.local)
    answer = story.of_latest_failure(options.spool, policy, common.complain, only_here=only_here)
    if not answer:
        raise Failure("no recent job of yours is known to have failed; name a job")
    return answer


def _has_traces() -> bool:
    return bool(GRID_ENGINE.wiring())


def _of_trace(path: str) -> dict[str, Any]:
    from jobreaper.schedulers.sge import trace

    limit = trace.MAX_BYTES + 1
    content = (
        sys.stdin.buffer.read(limit) if path == "-" else files.read_plain(path, limit, follow=True)
    )
    if len(content) > trace.MAX_BYTES:
        raise UsageError(f"{path}: larger than the limit of {trace.MAX_BYTES >> 20} MiB")
    try:
        found, steps = trace.explain(content.decode(errors="replace"))
    except Failure as failure:
        raise UsageError(f"{path}: {failure}") from None
    shown = steps[-_USUAL_STEPS:]
    rows = [("TIME", "WHAT HAPPENED"), *[("", "...")] * (len(shown) < len(steps)), *shown]
    return {**found._asdict(), "timeline": text.table(rows)}


def _tell(answer: dict[str, Any]) -> Iterator[str]:
    where = f" on {answer['node']}" if answer.get("node") else ""
    subject = f"Job {answer['job']} of {answer['user']}{where}: " if "job" in answer else ""
    yield f"{subject}{answer['sentence']} [{answer['cause']}]"
    if answer["timeline"]:
        yield from ("", *answer["timeline"])
    if others := nodes.agreeing(answer.get("other_nodes", {})):
        yield from ("", "Its other nodes:", *(f"  {names}: {what}" for names, what in others))
    sections = {"Evidence": "evidence", "Ruled out": "ruled_out", "Look at next": "next_steps"}
    for title, key in sections.items():
        if answer[key]:
            yield from ("", f"{title}:", *(f"  {line}" for line in answer[key]))
