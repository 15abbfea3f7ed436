from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator

from jobreaper import config, files
from jobreaper.causes import inquiry
from jobreaper.cli import common
from jobreaper.errors import Failure, UsageError
from jobreaper.light_typing import Any
from jobreaper.report import text
from jobreaper.schedulers.sge import trace
from jobreaper.spool import find

EXAMPLE = "jobreaper why 123"

_USUAL_STEPS = 40


def configure(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "job", metavar="JOB", type=common.job, nargs="?", help="as its scheduler's users name it"
    )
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
    find.split_label(options.job)
    policy = config.load(options.policy)
    request = {"verb": "why", "job": options.job, "spool": options.spool}
    if names := common.nodes(options):
        from jobreaper.cluster import nodes

        replies, unreached = nodes.ask_all(names, request, policy.ssh_timeout)
        common.complain_of(unreached)
        answers = [reply["answer"] for reply in replies.values()]
    else:
        answers = [inquiry.run(request, policy, common.complain)]
    if not (found := list(filter(None, answers))):
        hint = "" if names else "; ask its first node with -w, or give its trace with --trace"
        raise Failure(f"no record of job {options.job}{hint}")
    best: dict[str, Any] = max(found, key=lambda each: (each["first_node"], each["attempt"]))
    return best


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
