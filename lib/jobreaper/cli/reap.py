from __future__ import annotations

import argparse
import re

from jobreaper import config
from jobreaper.cli import common
from jobreaper.cluster import calls
from jobreaper.errors import UsageError
from jobreaper.light_typing import Any
from jobreaper.reap import rogues, whole_job
from jobreaper.report import job_report, nodes, text

EXAMPLE = "jobreaper reap 123 --dry-run"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", nargs="?", help="as its scheduler's users name it")
    parser.add_argument(
        "--rogue", action="store_true", help="in place of a JOB: end all that `ps --rogue` lists"
    )
    parser.add_argument(
        "-u",
        "--user",
        dest="users",
        metavar="USER",
        action="extend",
        type=common.words,
        default=[],
        help="with --rogue: only this user's",
    )
    parser.add_argument(
        "--tracked", action="store_true", help="with --rogue: only of jobs that a hook has tracked"
    )
    parser.add_argument(
        "--pid",
        dest="pids",
        metavar="[NODE:]PID",
        action="extend",
        type=_pids,
        default=[],
        help="also end this process, which --dry-run lists (may be repeated)",
    )
    parser.add_argument(
        "--force", action="store_true", help="even if the job still runs, or nobody can tell"
    )
    common.add_nodes(parser, "these nodes, in place of the job's own; with --rogue, of this one")
    common.add_dry_run(parser)
    common.add_policy(parser)
    common.add_json(parser)


def run(options: argparse.Namespace) -> int:
    if options.rogue:
        if options.job is not None:
            raise UsageError("give a JOB or --rogue, not both: --rogue ends those of every job")
        if options.pids or options.force:
            option = "--pid" if options.pids else "--force"
            raise UsageError(f"{option} needs a JOB: --rogue ends only what `ps --rogue` lists")
        return _reap_rogues(options)
    if options.job is None:
        raise UsageError("give a JOB, or --rogue for all that `ps --rogue` lists")
    if options.users or options.tracked:
        raise UsageError(f"{'--user' if options.users else '--tracked'} goes only with --rogue")
    return _reap_job(options)


def _reap_job(options: argparse.Namespace) -> int:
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
        _print_json(replies, unreached)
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
    return int(_is_any_left(replies) or bool(unreached))


def _reap_rogues(options: argparse.Namespace) -> int:
    policy = config.load(options.policy)
    rogues.check_caller(options.users)
    request = {key: getattr(options, key) for key in ("users", "tracked", "dry_run", "policy")}
    replies, unreached = calls.ask_all(
        common.nodes(options) or [common.this_node()],
        {"verb": rogues.VERB, **request},
        rogues.answer,
        policy.ssh_timeout,
        rogues.longest_work(policy),
    )
    doubts = {node: "; ".join(r["doubts"]) for node, r in replies.items() if r["doubts"]}
    if options.json:
        _print_json(replies, unreached)
    else:
        found = {node: reply for node, reply in replies.items() if reply["leftovers"]}
        for node, reply in sorted(found.items()):
            common.print_lines([*_tell_rogues(node, reply), ""], fit=True)
        if clean := replies.keys() - found.keys() - doubts.keys():
            print(f"{nodes.fold(sorted(clean))}: no rogues")
    common.complain_of(doubts)
    common.complain_of(unreached)
    return int(_is_any_left(replies) or bool(doubts or unreached))


def _print_json(replies: dict[str, Any], unreached: dict[str, str]) -> None:
    failures = [{"node": node, "error": reason} for node, reason in unreached.items()]
    common.print_json([{"node": node, **reply} for node, reply in replies.items()] + failures)


def _is_any_left(replies: dict[str, Any]) -> bool:
    return any(reply["fates"][fate] for reply in replies.values() for fate in ("stuck", "observed"))


def _outcome(reply: dict[str, Any]) -> str:
    return job_report.outcome(reply["fates"]).replace("observed", "would be reaped")


def _tell_rogues(node: str, reply: dict[str, Any]) -> list[str]:
    rows = [
        (
            *(each["job"], each["owner"], str(each["pid"])),
            *job_report.measures(each),
            job_report.command(each, each["owner_uid"]),
        )
        for each in reply["leftovers"]
    ]
    table = text.table([("JOB", "OWNER", *job_report.PROCESS_COLUMNS), *rows], right={2})
    omitted = sum(reply["fates"].values()) - len(rows)
    return [f"{node}: {_outcome(reply)}", *table, *[f"and {omitted} more"] * bool(omitted)]


def _tell(node: str, reply: dict[str, Any], owner: int) -> list[str]:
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
    return [f"{node}: {', '.join(filter(None, (_outcome(reply), untied)))}", *table]


def _pids(words: str) -> list[tuple[str, int]]:
    """`node2:12,13` names two processes on node2."""
    node, pids = "", []
    for word in words.replace(",", " ").split():
        if not (match := re.fullmatch(r"(?:([\w.-]+):)?([1-9]\d{0,8})", word, re.ASCII)):
            raise argparse.ArgumentTypeError(f"{word!r} is not a pid such as 1234 or node2:1234")
        node = match[1] or node
        pids.append((node, int(match[2])))
    return pids
