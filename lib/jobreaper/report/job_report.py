"""One record on one screen: the job, its signals in order, and its processes with their fates."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from jobreaper.light_typing import Any
from jobreaper.model import Event
from jobreaper.report import nodes, text
from jobreaper.spool import server_events
from jobreaper.spool.diagnosis import name_sender
from jobreaper.spool.record import ENDED, RUNNING, Record

PROCESS_COLUMNS = ("PID", "CPU", "MEM", "EVIDENCE", "FATE", "COMMAND")
_USUAL_PROCESSES = 30
_USUAL_EVENTS = 20
_NAMED_PIDS = 5
_NOT_TIED = "not tied; may be another job's"
_GB_HOUR = (1 << 30) * 3600
_MOUNT_FATES = {"served": "left, with its server", "dead": "left; its server has gone"}
_FATES = {"stuck": "STUCK", "ended": "reaped", "observed": "observed", "spared": "spared"}
_HOW = {
    "exited": "ended",
    "terminated": "was terminated",
    "supervisor-lost": "lost its supervisor",
    "unseen": "was found ended",
}


def tell(record: Record, *, everything: bool = False, also_on: Sequence[str] = ()) -> list[str]:
    """`also_on` are the nodes whose records have the same gist."""
    summary = record.summary()
    sections = [
        _heading(record, summary, also_on),
        timeline(record, everything),
        _processes(record, everything),
        _use(record),
        _mounts(record),
        _objects(record, "shared", "SHARED MEMORY AND IPC"),
        _objects(record, "temporary", "TEMPORARY FILES"),
        _other_nodes(record),
        _forwarding(record) if everything or summary["state"] == RUNNING else [],
        _gaps(record),
    ]
    lines = [line for section in sections if section for line in ("", *section)]
    return [text.escaped(line) for line in lines[1:]]


def outcome(fates: dict[str, int]) -> str:
    """`3 reaped, 1 spared`, or nothing."""
    return ", ".join(f"{fates[fate]} {word}" for fate, word in _FATES.items() if fates[fate])


def gist(record: Record) -> Hashable:
    """What must be alike for two nodes to agree."""
    summary = record.summary()
    fates = sorted(
        (each["name"], each["fate"], each["signal"], each["reason"]) for each in record.leftovers()
    )
    facts = (summary[key] for key in ("job", "mode", "state", "how", "exit_status"))
    return (
        *facts,
        record.is_of_first_node,
        len(record.of_kind("fault")),
        *summary["fates"].values(),
        *fates,
    )


def _use(record: Record) -> list[str]:
    rows = [
        (
            each["name"] or "(others)",
            _FATES.get(each["fate"]) or each["fate"],
            text.duration(each["cpu_seconds"]),
            f"{each['byte_seconds'] / _GB_HOUR:.2f}",
            " ".join(each["devices"]) or "-",
        )
        for each in record.use_after_end()
    ]
    if not rows:
        return []
    until = text.moment(record.of_kind("use")[-1]["time"])
    return [
        f"CPU and MEM above are as when found. From the job's end until {until}, at least:",
        *text.table([("PROGRAM", "FATE", "CPU", "GB HOURS", "DEVICES"), *rows]),
    ]


def _mounts(record: Record) -> list[str]:
    rows = [
        (
            each["path"],
            each["type"],
            each["tie"] or _NOT_TIED,
            _MOUNT_FATES.get(each["fate"]) or each["fate"],
        )
        for each in record.mounts()
    ]
    return text.table([("MOUNT", "TYPE", "EVIDENCE", "FATE"), *rows]) if rows else []


def _objects(record: Record, event_kind: str, title: str) -> list[str]:
    rows = [
        (
            f"{each['kind']} {each['name']}",
            str(each["size"])
            if each["kind"] == "sem"
            else text.size(each["size"]) + "+" * ("at_least" in each),
            each["tie"] or _NOT_TIED,
            "removed" if each["removed"] else "left",
        )
        for each in record.objects(event_kind)
    ]
    return text.table([(title, "SIZE", "EVIDENCE", "FATE"), *rows]) if rows else []


def replies_of_nodes(record: Record) -> dict[str, str]:
    """What each of a job's other nodes has told its first."""
    results = {}
    for event in record.of_kind("nodes"):
        results.update(
            {each["node"]: outcome(each["fates"]) or "clean" for each in event["reached"]}
        )
        for each in event["unreached"]:
            results[each["node"]] = f"NOT REACHED: {nodes.nameless(each['reason'], each['node'])}"
    return results


def _other_nodes(record: Record) -> list[str]:
    results = replies_of_nodes(record)
    return (
        text.table([("OTHER NODES", "AS THEY REPLIED"), *nodes.agreeing(results)])
        if results
        else []
    )


def _heading(record: Record, summary: dict[str, Any], also_on: Sequence[str]) -> list[str]:
    name = f' "{summary["name"]}"' if summary["name"] else ""
    queue = f", queue {summary['queue']}" if summary["queue"] else ""
    node_set = nodes.fold([summary["node"], *also_on])
    life = f"Started {text.moment(summary['started'])}"
    if summary["state"] == ENDED:
        end = next(e for e in reversed(record.of_kind("end")) if e["time"] == summary["ended"])
        seconds = end["uptime"] - record.events[0]["uptime"]
        life += f", {_HOW.get(summary['how'], summary['how'])} after {text.duration(seconds)}"
        if summary["exit_status"] is not None:
            life += f", exit status {summary['exit_status']}"
    elif summary["state"] == RUNNING:
        life += "; it is over, but its supervisor is not" if record.is_over() else ", still running"
    else:
        life += "; stale: its supervisor is gone, and no end was seen"
    nothing = "none left behind" if record.was_all_seen() else "none seen"
    found = outcome(summary["fates"]) or (nothing if summary["state"] == ENDED else "")
    remarks = [
        f"Processes: {found}." if found else "",
        _own_processes(record),
        _tracking(record),
        f"The counts are for each node; {summary['node']} is shown." if also_on else "",
        "Observe mode: jobreaper added no signal." if summary["mode"] == "observe" else "",
    ]
    return [
        f"Job {summary['job']}{name} of {summary['user']} on {node_set}"
        f" ({summary['scheduler']}{queue})",
        f"{life}.",
        " ".join(filter(None, remarks)),
    ]


def _own_processes(record: Record) -> str:
    own = sum(not each["detached"] and each["fate"] != "stuck" for each in record.leftovers())
    return f"{own} {'was' if own == 1 else 'were'} the job's own, and no leak." if own else ""


def _tracking(record: Record) -> str:
    if record.job["scheduler"] == "rule":
        reasons = "".join(f": {event['reason']}" for event in record.of_kind("rule")[:1])
        return f"By the policy's rule {record.job['name']}{reasons}."
    for start in record.of_kind("start")[:1]:
        tracking = start["tracking"]
        means = [kind for kind in ("cgroup", "group", "tag", "ancestry") if tracking[kind]]
        means = [f"group {tracking[kind]}" if kind == "group" else kind for kind in means]
        return f"Tracked by {', '.join(means) or 'environment and ssh login'}."
    return ""


def timeline(record: Record, everything: bool = False) -> list[str]:
    # The end hook and `sweep` may both have noted the same signal.
    once = {
        e["uptime"] if e["event"] == "witnessed" else id(e): e for e in record.of_kind(*_TELLERS)
    }
    events = list(once.values())
    if all(event["event"] == "end" for event in events):
        return []
    rows = [
        (
            text.moment(event["time"])[-8:],
            f"+{event['uptime'] - record.events[0]['uptime']:.2f}s",
            _speaker(event.get("part", "")) + _TELLERS[event["event"]](event),
        )
        for event in events
    ]
    lines = text.table([("TIME", "AT", "WHAT HAPPENED"), *rows], right={1})
    if not everything and len(rows) > _USUAL_EVENTS:
        lines[1:-_USUAL_EVENTS] = [f"... {len(rows) - _USUAL_EVENTS} earlier; --all shows them"]
    return lines


def _speaker(part: str) -> str:
    return f"{'task ' * part[0].isdigit()}{part}: " if part else ""


def _tell_received(event: Event) -> str:
    return f"{event['signal']} from {name_sender(event['sender'])}: {event['action']}"


def _tell_witnessed(event: Event) -> str:
    target = f"{event['target']['name']} (pid {event['target']['pid']})"
    return f"witnessed: {event['signal']} from {name_sender(event['sender'])} to {target}"


def _tell_signal(event: Event) -> str:
    if event["signal"] == "KILL" and not event["sent"]:
        return "KILL would follow only for a process that had not exited by then"
    noun = ("launcher", "launchers") if event["to"] == "launchers" else ("process", "processes")
    pids = " ".join(map(str, event["pids"][:_NAMED_PIDS]))
    more = " ..." if event["count"] > _NAMED_PIDS else ""
    verb = "sent" if event["sent"] else "would go"
    if event["to"] == "detached":
        verb, noun = "passed on", ("detached process", "detached processes")
    return f"{event['signal']} {verb} to {text.counted(event['count'], *noun)}: {pids}{more}"


def _tell_grace(event: Event) -> str:
    told = f"its owner asks for JOBREAPER_GRACE={event['asked']}; it gets {event['seconds']:g} s"
    return f"{told}, as {event['reason']}" if event["reason"] else told


_TELLERS: dict[str, Callable[[Event], str]] = {
    "received": _tell_received,
    "signal": _tell_signal,
    "grace": _tell_grace,
    "terminate": lambda event: f"termination begins, asked for by {event['by']}",
    "before_kill": lambda event: f"the script has ended; {event['by']} looks at what it left",
    "witnessed": _tell_witnessed,
    "server": server_events.sentence,
    "cleared": lambda event: f"{len(event['processes'])} no longer stuck",
    "enforced": lambda event: f"enforced from here on: {event['reason']}",
    "fault": lambda event: f"FAULT: {event['error']}",
    "end": lambda event: "over" if "part" in event else "the job is over",
}


def _processes(record: Record, everything: bool) -> list[str]:
    """The latest tree of each part, and among it each process that the stages met."""
    trees = {e.get("part"): e["tree"] for e in record.of_kind("start", "snapshot", "terminate")}
    entries = {(entry["pid"], entry["start"]): entry for each in trees.values() for entry in each}
    leftovers = {(event["pid"], event["start"]): event for event in record.leftovers()}
    entries.update(leftovers)
    if not entries:
        return []
    walked = [
        (*pair, (pair[1]["pid"], pair[1]["start"]) in leftovers)
        for pair in text.walk(entries.values())
    ]
    shown = [
        (indent, entry, was_met)
        for position, (indent, entry, was_met) in enumerate(walked)
        if everything or position < _USUAL_PROCESSES or (was_met and entry["fate"] == "stuck")
    ]
    rows = [
        (
            str(entry["pid"]),
            *(measures(entry) if was_met else ("", "", "", "")),
            indent + command(entry, record.job["uid"]),
        )
        for indent, entry, was_met in shown
    ]
    rows.insert(0, PROCESS_COLUMNS)
    lines = text.table(rows if leftovers else [(row[0], row[-1]) for row in rows], right={0})
    if len(shown) < len(walked):
        lines.append(f"... {len(walked) - len(shown)} more; --all shows them")
    return lines


def command(entry: Event, owner: int) -> str:
    account = "" if entry["uid"] == owner else f" [uid {entry['uid']}]"
    return f"{entry['command'] or entry['name']}{account if 'fate' in entry else ''}"


def measures(leftover: Event) -> tuple[str, str, str, str]:
    return (
        text.duration(leftover["cpu_seconds"]),
        text.size(leftover["rss_bytes"]),
        ",".join(leftover["evidence"][:2]),
        _fate(leftover),
    )


def _fate(leftover: Event) -> str:
    seconds = text.duration(leftover["seconds"])
    if leftover["fate"] == "stuck":
        where = f" in {leftover['reason']}" if leftover["reason"] else ""
        return f"STUCK {seconds}, state {leftover['state']}{where}"
    if leftover["fate"] == "spared":
        return f"spared: {leftover['reason']}"
    if leftover["fate"] == "observed":
        return "would be reaped"
    if leftover.get("was_stuck"):
        return f"stuck, gone within {seconds}"
    if leftover["signal"] == "KILL":
        return "killed"
    return (
        f"exited {seconds} after {leftover['signal']}" if leftover["signal"] else "exited by itself"
    )


def _forwarding(record: Record) -> list[str]:
    routes = [route for start in record.of_kind("start")[:1] for route in start["forwarding"]]
    rows = [(route["on"], route["signal"], " > ".join(route["path"])) for route in routes]
    return text.table([("ON", "SIGNAL", "GOES THROUGH"), *rows]) if rows else []


def _gaps(record: Record) -> list[str]:
    passes = record.of_kind("reaped")
    gaps = []
    if record.ended_before_stages():
        gaps.append(
            "The job was told to end, and did so before jobreaper could signal it: it died of"
            " the scheduler's warning signal, or terminate_method could not start and it got KILL."
        )
    if steps := [e.get("step") for e in record.of_kind("leftover") if e.get("owners_word")]:
        names = " ".join(dict.fromkeys(map(str, steps)))
        gaps.append(
            f"{len(steps)} found at the end of step {names}, before the scheduler's KILL."
            " That hook runs as the owner, so this is her word: root has not checked it."
        )
    gaps += (event["reason"] for event in record.of_kind("unchecked"))
    if omitted := sum(event["omitted"] for event in passes):
        gaps.append(f"{omitted} more processes are counted above, but the record omits them.")
    if unread := sorted({pid for event in passes for pid in event["unread"]}):
        pids = " ".join(map(str, unread))
        gaps.append(f"The command line or environment could not be read of: {pids}.")
    if record.damaged_lines:
        gaps.append(f"Passed over: {text.counted(record.damaged_lines, 'damaged line')}.")
    return gaps
