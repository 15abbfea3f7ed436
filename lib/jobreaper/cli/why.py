from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator

from jobreaper import config, files
from jobreaper.cli import common
from jobreaper.errors import Failure, UsageError
from jobreaper.light_typing import Any
from jobreaper.report import text
from jobreaper.schedulers.sge import trace
from jobreaper.schedulers.sge.adapter import GRID_ENGINE
from jobreaper.spool import reading
from jobreaper.why import on_node

EXAMPLE = "jobreaper why 123"

_USUAL_STEPS = 40


def configure(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("job", metavar="JOB", nargs="?", help="as its scheduler's users name it")
    subject.add_argument(
        "--trace",
        metavar="FILE",
        help="explain a Grid Engine shepherd's trace; for a pipe, say -",
    )
    common.add_reading(parser)


def run(options: argparse.Namespace) -> int:
    answer = _of_job(options) if options.trace is None else _of_trace(options.trace)
    if options.json:
        common.print_json(answer)
    else:
        common.print_lines(map(text.escaped, _tell(answer)))
    return 0


def _of_job(options: argparse.Namespace) -> dict[str, Any]:
    reading.split_label(options.job)
    policy = config.load(options.policy)
    label, recorded = common.one_job(options.job)
    request = {"verb": "why", "job": recorded, "spool": options.spool}
    if names := common.nodes(options):
        from jobreaper.cluster import calls

        replies, unreached = calls.ask_all(names, request, on_node.answer, policy.ssh_timeout)
        common.complain_of(unreached)
        answers = [reply["answer"] for reply in replies.values()]
    else:
        answers = [on_node.run(request, policy, common.complain)]
    if not (found := list(filter(None, answers))):
        hints = "; ask its first node with -w" + ", or give its trace with --trace" * _has_traces()
        raise Failure(f"no record of job {options.job}{'' if names else hints}")
    best: dict[str, Any] = max(found, key=lambda each: (each["first_node"], each["attempt"]))
    return best if label == recorded else {**best, "job": label}


def _has_traces() -> bool:
    return bool(GRID_ENGINE.wiring())


def _of_trace(path: str) -> dict[str, Any]:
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
    subject = (
        f"Job {answer['job']} of {answer['user']} on {answer['node']}: " if "job" in answer else ""
    )
    yield f"{subject}{answer['sentence']} [{answer['cause']}]"
    if answer["timeline"]:
        yield from ("", *answer["timeline"])
    sections = {"Evidence": "evidence", "Ruled out": "ruled_out", "Look at next": "next_steps"}
    for title, key in sections.items():
        if answer[key]:
            yield from ("", f"{title}:", *(f"  {line}" for line in answer[key]))
