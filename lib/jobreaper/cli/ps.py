from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from operator import itemgetter

from jobreaper import config
from jobreaper.cli import common
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import children
from jobreaper.light_typing import Any
from jobreaper.ps import listing
from jobreaper.ps.listing import Row
from jobreaper.ps.table import ROGUE, SERVICE, SPARED, VERDICTS
from jobreaper.report import text

EXAMPLE = "jobreaper ps --rogue --evidence -w 'node[01-32]'"

_NAMED_PIDS = 10
_NAMED_JOBS = 3
_SHORT_ID = 12  # as podman and Docker print a container's
_SHOWN = (
    *("node", "pid", "user", "verdict", "job", "age", "cpu_seconds", "rss_bytes"),
    *("state", "stuck", "devices", "ports", "rule", "command", "name"),
)
_NUMBERS = {"PID", "AGE", "CPU", "MEM"}


def configure(parser: argparse.ArgumentParser) -> None:
    many: dict[str, Any] = {"action": "extend", "type": common.words, "default": []}
    parser.add_argument(
        "-u", "--user", dest="users", metavar="USER", help="only this user's", **many
    )
    parser.add_argument("-j", "--job", dest="jobs", metavar="JOB", help="only this job's", **many)
    parser.add_argument(
        "--verdict",
        dest="verdicts",
        metavar="VERDICT",
        help=f"only those with this verdict: {', '.join(VERDICTS)}",
        **{**many, "type": _verdicts},
    )
    parser.add_argument(
        "--rogue",
        dest="verdicts",
        action="append_const",
        const=ROGUE,
        help="only those of finished jobs",
    )
    parser.add_argument(
        "-e", "--evidence", action="store_true", help="say what ties each to its job"
    )
    parser.add_argument("--tree", action="store_true", help="children below their parents")
    parser.add_argument(
        "--check",
        action="store_true",
        help="print one line, and exit 1 if any process is listed; by default only rogues are",
    )
    parser.add_argument(
        "--tracked", action="store_true", help="only those of jobs that a hook here has tracked"
    )
    parser.add_argument("--managers", action="store_true", help="only Globus job managers")
    common.add_nodes(parser, "these nodes, over ssh, in place of this one")
    common.add_policy(parser)
    common.add_json(parser)


@children.waiting_later()
def run(options: argparse.Namespace) -> int:
    policy = config.load(options.policy)
    options.jobs = [each for job in options.jobs for each in _recorded_labels(job, policy)]
    if options.check and not (
        options.verdicts or options.jobs or options.users or options.managers
    ):
        options.verdicts = [ROGUE]
    replies, unreached = _ask(options, policy)
    found = [each for reply in replies.values() for each in reply["processes"]]
    found = listing.in_order(found) if len(replies) > 1 else found
    if options.check and not options.json:
        from jobreaper.ps import monitoring

        noun = "rogue " if set(options.verdicts) == {ROGUE} else ""
        unknown = sum(reply["unknown"] for reply in replies.values())
        spared = sum(reply.get("spared", 0) for reply in replies.values())
        print(
            monitoring.check_line(
                found, noun, unknown, list(unreached), with_nodes=bool(options.nodes), spared=spared
            )
        )
        return int(bool(found or unreached))
    if options.json:
        common.print_json_rows(found)
    elif found:
        common.print_lines(_table(found, options), fit=True)
    elif replies:
        print(f"No such process{' on the nodes that answered' * bool(unreached)}.")
    common.complain_of({node: "; ".join(r["doubts"]) for node, r in replies.items() if r["doubts"]})
    common.complain_of(_unread(found))
    common.complain_of(unreached)
    return int(bool(unreached or (options.check and found)))


def _recorded_labels(label: str, policy: Policy) -> list[str]:
    from jobreaper.spool import reading  # only `--job` needs it

    reading.split_label(label)  # refuses what is no job's id
    labels = list(common.jobs(label).values())
    if not reading.is_other_label(labels[0]):
        return labels
    # Its scheduler has forgotten it, or does not answer.
    records = reading.query({"job": label}, policy, common.complain)
    if not records:
        raise Failure(f"neither its scheduler nor a record here tells which job {label} is")
    return [records[0].job["label"]]


def _ask(options: argparse.Namespace, policy: Policy) -> tuple[dict[str, Any], dict[str, str]]:
    request = {key: getattr(options, key) for key in listing.FILTERS}
    request["brief"] = not (options.json or options.evidence)
    if not (names := common.nodes(options)):
        return {common.this_node(): listing.run(request, policy)}, {}
    from jobreaper.cluster import calls

    request["knows_spared"] = True
    return calls.ask_all(
        names, {"verb": "processes", **request}, listing.answer, policy.ssh_timeout
    )


def _table(found: list[Row], options: argparse.Namespace) -> list[str]:
    """Column by column, so that one which is empty throughout costs next to nothing."""
    indents, rows = zip(*_as_trees(found)) if options.tree else ([""] * len(found), found)
    # One pass over the rows: thousands of them do not fit in the processor's cache.
    field = dict(zip(_SHOWN, zip(*map(itemgetter(*_SHOWN), rows))))
    duration, size = cache(text.duration), cache(text.size)  # a job's ranks are much alike
    is_held = any(field["devices"]) or any(field["ports"])
    managers = [each.get("manager") for each in rows]
    managers = managers if any(managers) else []
    containers = [each.get("container") for each in rows]  # an older release sends none
    columns: dict[str, Sequence[Any]] = {
        "NODE": field["node"] if options.nodes else [],
        "PID": list(map(str, field["pid"])),
        "USER": field["user"],
        "VERDICT": field["verdict"],
        "JOB": [job or "-" for job in field["job"]],
        "AGE": list(map(duration, field["age"])),
        "CPU": list(map(duration, field["cpu_seconds"])),
        "MEM": list(map(size, field["rss_bytes"])),
        "STATE": list(map(_state, rows)) if any(field["stuck"]) else field["state"],
        "HOLDS": list(map(_held, rows)) if is_held else [],
        "SERVES": [each and _served(each) for each in managers],
        "SAFE TO END": [each and _safety(each, options.evidence) for each in managers],
        "SERVICE": [each.get("service") for each in rows] if SERVICE in field["verdict"] else [],
        "CONTAINER": [each and _container(each) for each in containers],
        "RULE": field["rule"],
        "SPARED BY": list(map(_spared_by, rows)) if SPARED in field["verdict"] else [],
        "EVIDENCE": list(map(_evidence, rows)) if options.evidence else [],
        "COMMAND": [
            indent + (command or f"[{name}]")
            for indent, command, name in zip(indents, field["command"], field["name"])
        ],
    }
    shown = [[title, *_dashed(cells)] for title, cells in columns.items() if any(cells)]
    return text.side_by_side(shown, {n for n, cells in enumerate(shown) if cells[0] in _NUMBERS})


def _dashed(cells: Sequence[Any]) -> Sequence[str]:
    return cells if all(cells) else [cell or "-" for cell in cells]


def _as_trees(found: list[Row]) -> list[tuple[str, Row]]:
    by_node = defaultdict(list)
    for each in found:
        by_node[each["node"]].append(each)
    return [pair for processes in by_node.values() for pair in text.walk(processes)]


def _state(each: Row) -> str:
    stuck = f" STUCK{' in ' * bool(each['waits_on'])}{each['waits_on']}"
    return f"{each['state']}{stuck * each['stuck']}"


def _held(each: Row) -> str:
    return " ".join([*each["devices"], *(f":{port}" for port in each["ports"][:_NAMED_PIDS])])


def _container(container: dict[str, Any]) -> str:
    return f"{container['engine']}:{container['name'] or (container['id'] or '')[:_SHORT_ID]}"


def _spared_by(each: Row) -> str:
    if not each.get("spare"):
        return ""
    return f"{each['spare']}, {text.duration(each['spared_for'])} left"


def _evidence(each: Row) -> str:
    return "; ".join(filter(None, (",".join(each["evidence"]), each["remark"])))


def _served(manager: dict[str, Any]) -> str:
    """The scheduler's name, then as in `12,15 queued; 7,8,9,+40 gone`."""
    by_state = defaultdict(list)
    for job in manager["jobs"]:
        by_state[job["state"]].append(job["id"] or "?")
    groups = []
    for state, ids in by_state.items():
        more = [f"+{len(ids) - _NAMED_JOBS}"] * (len(ids) > _NAMED_JOBS)
        groups.append(f"{','.join(ids[:_NAMED_JOBS] + more)} {state}")
    return f"{manager['lrm'] or ''} {'; '.join(groups)}".strip()


def _safety(manager: dict[str, Any], with_reason: bool) -> str:
    answer = "yes" if manager["safe_to_end"] else "unknown" if manager["doubt"] else "no"
    reason = f": {manager['doubt']}" if with_reason and manager["doubt"] else ""
    return answer + (", HUNG" if manager["hung"] else "") + reason


def _unread(found: list[Row]) -> dict[str, str]:
    pids = defaultdict(list)
    for each in found:
        if each["unread"]:
            pids[each["node"]].append(f"{each['pid']} ({', '.join(each['unread'])})")
    return {
        node: f"could not read: {', '.join(some[:_NAMED_PIDS])}{' ...' * (len(some) > _NAMED_PIDS)}"
        for node, some in pids.items()
    }


def _verdicts(words: str) -> list[str]:
    return common.some_of(words, VERDICTS)
