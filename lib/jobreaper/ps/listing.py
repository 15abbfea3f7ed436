"""The rows of `ps` for this node, filtered, in a form that can be sent to another."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cache

from jobreaper import config
from jobreaper.config.policy import Policy
from jobreaper.kernel import accounts, proc, resources
from jobreaper.light_typing import TYPE_CHECKING, Any
from jobreaper.model import Exemption, Process, ProcessId
from jobreaper.ps import containers
from jobreaper.ps.table import (
    LIVE,
    LOGIN,
    ROGUE,
    SERVICE,
    SPARED,
    SYSTEM,
    UNKNOWN,
    UNTIED,
    VERDICTS,
    Entry,
    ProcessTable,
)
from jobreaper.reaping import patterns, rules

if TYPE_CHECKING:
    from jobreaper.globus.survey import Survey

FILTERS = ("users", "jobs", "verdicts", "tracked", "managers")
_QUEUE_PATIENCE = 3.0
_RANKS = {verdict: rank for rank, verdict in enumerate(VERDICTS)}

Row = dict[str, Any]


def answer(request: Mapping[str, Any]) -> dict[str, Any]:
    if request.get("knows_spared"):
        return run(request, config.load())
    # An earlier release fails on a verdict that is new to it.
    if LOGIN in (request.get("verdicts") or ()):
        request = {**request, "verdicts": [*request["verdicts"], SERVICE]}
    reply = run(request, config.load())
    for row in reply["processes"]:
        row["verdict"] = {SPARED: UNTIED, SERVICE: LOGIN}.get(row["verdict"], row["verdict"])
    return reply


def run(request: Mapping[str, Any], policy: Policy) -> dict[str, Any]:
    users = with_their_uids(request.get("users") or ())
    table = ProcessTable(policy, brief=bool(request.get("brief")), for_listing=True)
    survey = _survey(table, request.get("verdicts") or ())
    gone = _of_gone_users(table, policy, request.get("verdicts") or VERDICTS)
    rows = rows_of(table, policy, survey, gone)
    is_filtered = any(map(request.get, FILTERS))
    request = {**request, "users": with_subordinate_uids(users, table)}
    return {
        "processes": [e for e in rows if _passes(e, request)] if is_filtered else rows,
        "unknown": [each["verdict"] for each in rows].count(UNKNOWN),
        "spared": [each["verdict"] for each in rows].count(SPARED),
        "doubts": table.doubts + (survey.doubts if survey else []) + patterns.matcher.doubts(),
    }


def _survey(table: ProcessTable, verdicts: Collection[str]) -> Survey | None:
    """Only if a job manager may be listed: a health check's `--rogue` asks no queue for them."""
    if not table.possible_managers(verdicts or VERDICTS):
        return None
    from jobreaper.globus.survey import Survey

    return Survey(table.possible_managers(), _QUEUE_PATIENCE)


def _of_gone_users(
    table: ProcessTable, policy: Policy, verdicts: Collection[str]
) -> Collection[ProcessId]:
    """Only if a process is to be listed: a health check of a clean node asks no scheduler."""
    has_rule = any(rule.user_gone for rule in policy.rules)
    if not has_rule or not any(entry.verdict in verdicts for entry in table.entries):
        return ()
    from jobreaper.ps import gone_users, job_owners

    doubts: list[str] = []
    try:
        found = gone_users.processes(table, policy, doubts)
    except job_owners.NoComputeNode:
        return ()
    table.doubts += doubts
    return found


def _passes(row: Row, request: Mapping[str, Any]) -> bool:
    users, jobs, verdicts = (request.get(key) or () for key in ("users", "jobs", "verdicts"))
    return (
        is_among(users, row["uid"], row["user"])
        and (not verdicts or row["verdict"] in verdicts)
        and (row["tracked"] or not request.get("tracked"))
        and (row["manager"] is not None or not request.get("managers"))
        and (
            not jobs
            or any(_is_job(row["job"], wanted) for wanted in jobs)
            or (bool(request.get("managers")) and _serves(row["manager"], jobs))
        )
    )


def is_among(users: Collection[str], uid: int, name: str) -> bool:
    """As `--user` gives them. With none given, everybody is."""
    return not users or name in users or str(uid) in users


def with_their_uids(users: Collection[str]) -> set[str]:
    """Raises OSError if a name cannot be looked up: her processes would pass for nobody's."""
    uids = accounts.uids_of([name for name in users if not name.isdecimal()])
    return {*users, *map(str, uids.values())}


def with_subordinate_uids(users: Collection[str], table: ProcessTable) -> set[str]:
    """`--user` covers the uids under which her jobs run containers."""
    if not users:
        return set()
    pairs = {(e.process.uid, e.job.uid) for e in table.entries if e.job}
    known = table.node.accounts
    owners = {uid: owner for uid, owner in pairs if uid != owner and known.belongs_to(uid, owner)}
    names = accounts.names_of(set(owners.values()))
    return {*users, *(str(uid) for uid, o in owners.items() if is_among(users, o, names[o]))}


def _serves(manager: Mapping[str, Any], jobs: Collection[str]) -> bool:
    numbers = {_split(wanted)[0] for wanted in jobs}
    return any(job["id"] in numbers for job in manager["jobs"])


def _is_job(label: str | None, wanted: str) -> bool:
    if label is None:
        return False
    (job_id, task), (wanted_id, wanted_task) = _split(label), _split(wanted)
    return job_id == wanted_id and wanted_task in (None, task or "1")


@cache
def _split(label: str) -> tuple[str, str | None]:
    from jobreaper.spool import reading  # only `--job` needs it

    return reading.split_label(label)


def rows_of(
    table: ProcessTable,
    policy: Policy,
    survey: Survey | None = None,
    of_gone_users: Collection[ProcessId] = (),
) -> list[Row]:
    """The fields of `ps --json`; stuck processes first, then by verdict, then eldest first."""
    processes = [entry.process for entry in table.entries]
    known_stuck = {each for tracked in table.tracked_jobs for each in tracked.stuck}
    stuck = resources.stuck(processes) | known_stuck
    # A kernel thread is of interest only when it hangs.
    entries = [e for e in table.entries if not e.process.of_kernel or e.process.id in stuck]
    commands = table.commands_of([e.process for e in entries if not e.process.of_kernel])
    in_containers = containers.of(processes, commands)
    names = accounts.names_of({entry.process.uid for entry in entries})
    devices = resources.devices([e.process for e in entries if e.verdict != SYSTEM], policy.devices)
    ports = resources.listening_ports() if any(e.verdict == ROGUE for e in entries) else {}
    managers, finished = (survey.managers, survey.finished) if survey else ({}, set())
    subjects = table.rule_subjects() if policy.rules else []
    broken = {
        subject.process.id: rule.name
        for rule in policy.rules
        for breach in rules.breaches(rule, subjects, commands, finished, of_gone_users)
        for subject in breach.subjects
    }
    known = {tracked.job.key for tracked in table.tracked_jobs}
    now, node = proc.now_ticks(), proc.node_name()

    def row(entry: Entry) -> Row:
        process, verdict, job, evidence, remark, exemption = entry
        identity = process.id
        is_stuck, command = identity in stuck, commands.get(identity)
        manager, container = managers.get(identity), in_containers.get(process.pid)
        is_read = command is not None and identity not in table.unread
        return {
            "pid": process.pid,
            "ppid": process.ppid,
            "start": process.start,
            "user": names[process.uid],
            "uid": process.uid,
            "job": job.label if job else None,
            "scheduler": job.scheduler if job else None,
            "tracked": job is not None and job.key in known,
            "verdict": verdict,
            "evidence": evidence,
            "remark": remark,
            "service": table.services[process.pid].name if verdict == SERVICE else None,
            "rule": broken.get(identity),
            "spare": (exemption.entry or None) if exemption else None,
            "spared_for": _seconds_left(exemption, now) if exemption else None,
            "state": process.state,
            "stuck": is_stuck,
            "waits_on": proc.waits_on(process.pid) if is_stuck else "",
            "age": (now - process.start) / proc.TICKS_PER_SECOND,
            "cpu_seconds": process.cpu_seconds,
            "rss_bytes": process.rss_bytes,
            "devices": devices.get(process.pid, ()),
            "ports": ports.get(process.pid, ()) if verdict == ROGUE else (),
            "name": process.name,
            "command": command or "",
            "unread": () if is_read else _unread(process, command, table.unread),
            "node": node,
            "container": container._asdict() if container else None,
            "manager": manager.to_json(stuck=is_stuck) if manager else None,
        }

    return in_order([row(entry) for entry in entries])


def _seconds_left(exemption: Exemption, now: int) -> float | None:
    return max(0, exemption.until - now) / proc.TICKS_PER_SECOND if exemption.until else None


def in_order(rows: Sequence[Row]) -> list[Row]:
    def rank(each: Row) -> tuple[Any, ...]:
        verdict, manager = each["verdict"], each.get("manager")  # an older release sends none
        return (
            not each["stuck"],
            not (manager and manager.get("hung")),
            _RANKS.get(verdict, len(_RANKS)),  # a later release may have more
            each["node"],
            (each["job"] or "") if verdict in (ROGUE, SPARED, LIVE) else "",
            each["start"],
            each["pid"],
        )

    return sorted(rows, key=rank)


def _unread(
    process: Process, command: str | None, environments: Collection[ProcessId]
) -> list[str]:
    missed = ["cmdline"] * (command is None and not process.of_kernel)
    missed += ["environ"] * (process.id in environments)
    return missed if missed and proc.current(process.id) else []
