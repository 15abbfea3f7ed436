from __future__ import annotations

import argparse
import re

from jobreaper import config
from jobreaper.cli import common
from jobreaper.light_typing import Any
from jobreaper.reap import whole_job
from jobreaper.report import job_report, nodes, text

EXAMPLE = "jobreaper reap 123 --dry-run"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="as its scheduler's users name it")
    parser.add_argument(
        "--pid",
        dest="pids",
        metavar="[NODE:]PID",
        action="extend",
        type=_pids,
        default=[],
        help="also end this process, which --dry-run lists (may be repeated)",
    )
    parser.add_argument("--force", action="store_true", help="even if the job still runs, or may")
    common.add_nodes(parser, "these nodes, in place of the job's own")
    common.add_dry_run(parser)
    common.add_policy(parser)
    common.add_json(parser)


def run(options: argparse.Namespace) -> int:
    label, recorded = common.one_job(options.job)
    order = whole_job.Order(
        recorded,
        common.nodes(options),
        options.pids,
        options.dry_run,
        options.force,
        options.policy,
    )
    job, (replies, unreached) = whole_job.reap(order, config.load(options.policy))
    shown = job.label if label == recorded else label
    if options.json:
        failures = [{"node": node, "error": reason} for node, reason in unreached.items()]
        common.print_json([{"node": node, **reply} for node, reply in replies.items()] + failures)
    else:
        found = {
            node: reply for node, reply in replies.items() if reply["leftovers"] or reply["untied"]
        }
        for node, reply in sorted(found.items()):
            common.print_lines([*_tell(node, reply, job.uid), ""], fit=True)
        if clean := replies.keys() - found.keys():
            print(f"{nodes.fold(sorted(clean))}: nothing of job {shown}")
        if any(reply["untied"] or reply["fates"]["spared"] for reply in found.values()):
            print("To end one that is spared or not tied, add: --pid NODE:PID")
    common.complain_of(unreached)
    left = any(reply["fates"][fate] for reply in replies.values() for fate in ("stuck", "observed"))
    return int(left or bool(unreached))


def _tell(node: str, reply: dict[str, Any], owner: int) -> list[str]:
    outcome = job_report.outcome(reply["fates"]).replace("observed", "would be reaped")
    untied = f"{len(reply['untied'])} of its owner's not tied" if reply["untied"] else ""
    rows = [
        (str(each["pid"]), *job_report.measures(each), job_report.command(each, owner))
        for each in reply["leftovers"]
    ]
    rows += [
        (
            str(each["pid"]),
            text.duration(each["cpu_seconds"]),
            text.size(each["rss_bytes"]),
            "-",
            f"not tied; {text.duration(each['age'])} old",
            job_report.command(each, owner),
        )
        for each in reply["untied"]
    ]
    table = text.table([job_report.PROCESS_COLUMNS, *rows], right={0})
    return [f"{node}: {', '.join(filter(None, (outcome, untied)))}", *table]


def _pids(words: str) -> list[tuple[str, int]]:
    """`node2:12,13` names two processes on node2."""
    node, pids = "", []
    for word in words.replace(",", " ").split():
        if not (match := re.fullmatch(r"(?:([\w.-]+):)?([1-9]\d{0,8})", word, re.ASCII)):
            raise argparse.ArgumentTypeError(f"{word!r} is not a pid such as 1234 or node2:1234")
        node = match[1] or node
        pids.append((node, int(match[2])))
    return pids
