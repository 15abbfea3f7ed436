from __future__ import annotations

import argparse
import os
import re
import shlex

from jobreaper import config
from jobreaper.cli import common
from jobreaper.doctor import cluster, trial
from jobreaper.errors import UsageError
from jobreaper.light_typing import Any
from jobreaper.report import nodes, text

EXAMPLE = "jobreaper doctor -w 'node[01-32]' --trial ana"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trial",
        metavar="USER",
        help="also submit a small messy job as this user, to the first node, and check the result",
    )
    parser.add_argument(
        "--queue", default="", metavar="Q", help="the queue for --trial (default: a wired one)"
    )
    common.add_nodes(parser, "these nodes, over ssh, in place of this one")
    common.add_json(parser)


def run(options: argparse.Namespace) -> int:
    if options.queue and not options.trial:
        raise UsageError("--queue goes with --trial")
    if os.geteuid() != 0:
        raise UsageError("this needs root")
    policy = config.load_for_hook()[0]
    reports, unreached = cluster.examine(common.nodes(options) or [common.this_node()], policy)
    for node, report in list(reports.items())[: bool(options.trial)]:
        found = trial.run(node, report, options.trial, options.queue, policy)
        report["findings"].append(found._asdict())
    if options.json:
        failures = [{"node": node, "error": reason} for node, reason in unreached.items()]
        common.print_json([{"node": node, **each} for node, each in reports.items()] + failures)
    else:
        _print({node: _tell(report) for node, report in reports.items()})
    common.complain_of(unreached)
    faults = (each["is_fault"] for report in reports.values() for each in report["findings"])
    return int(any(faults) or bool(unreached))


def _print(told: dict[str, list[str]]) -> None:
    alike = {
        node: tuple(nodes.nameless(line, node) if len(told) > 1 else line for line in lines)
        for node, lines in told.items()
    }
    for node_set, (verdict, *lines) in nodes.agreeing(alike):
        # A command that names one node holds for them all.
        for line in (f"{node_set}: {verdict}", *(f"  {line}" for line in lines)):
            if node_set not in told:
                line = line.replace("$ ssh NODE ", "$ clush -w NODE ")
            quoted = re.sub(r"-w NODE\b", f"-w {shlex.quote(node_set)}", line)
            common.say(re.sub(r"\bNODE\b", node_set, quoted))


def _tell(report: dict[str, Any]) -> list[str]:
    faults = sum(each["is_fault"] for each in report["findings"])
    wired = (f"{target}{_queues(modes)}" for target, modes in report["wired"].items())
    lacking = [name for name, is_there in report["evidence"].items() if not is_there]
    offered = [name for name in report["evidence"] if name not in lacking]
    lines = [
        f"{text.counted(faults, 'fault') if faults else 'sound'} (jobreaper {report['version']})",
        f"wired:  {'; '.join(wired) or 'nothing'}",
        f"kernel: {', '.join(offered)}" + f"; but no {', '.join(lacking)}" * bool(lacking),
    ]
    for each in sorted(report["findings"], key=lambda each: not each["is_fault"]):
        lines.append(f"{'FAULT:' if each['is_fault'] else 'note: '}  {each['problem']}")
        lines.append(f"        $ {each['mend']}")
    return lines


def _queues(modes: dict[str, str]) -> str:
    told = (f"{'every queue' if name == '*' else name}: {modes[name]}" for name in sorted(modes))
    return f" ({', '.join(told)})" if modes else ""
