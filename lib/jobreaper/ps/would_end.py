"""What enforcing would have ended in some recorded jobs, by program and user."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from jobreaper import model
from jobreaper.config.policy import Policy
from jobreaper.kernel import accounts
from jobreaper.light_typing import Any
from jobreaper.model import Exemption, Process, Spared
from jobreaper.reaping import sparing

Summary = Mapping[str, Any]  # that of `list --json`, with the fields from spool/observed.py


class _Kind:
    """One program of one user, that one entry spares, or none."""

    def __init__(self) -> None:
        self.processes = 0
        self.jobs: set[tuple[str, str]] = set()
        self.queues: set[str] = set()
        self.nodes: set[str] = set()
        self.latest = (0.0, "", "")  # a job's start and label, and the command there

    def add(self, job: Summary, command: str) -> None:
        self.processes += 1
        self.jobs.add((job["scheduler"], job["job"]))
        self.queues.add(job["queue"])
        self.nodes.add(job["node"])
        self.latest = max(self.latest, (job["started"], job["job"], command))


def rows(jobs: Iterable[Summary], policy: Policy) -> list[dict[str, Any]]:
    """What `policy` would not spare comes first, then what the most jobs have left."""
    kinds: dict[tuple[str, str, str], _Kind] = defaultdict(_Kind)
    named_groups = {name for entry in policy.spare for name in entry.group}
    groups: dict[int, Collection[str] | None] = {}
    for job in (each for each in jobs if each["observed"]):
        uid = job["uid"]
        if named_groups and uid not in groups:
            groups[uid] = accounts.memberships([uid], named_groups).get(uid)
        spared = _exemptions(job, groups.get(uid), policy)
        for each in job["observed"]:
            entry = spared[each["pid"]].entry if each["pid"] in spared else ""
            kinds[each["name"], job["user"], entry].add(job, each["command"])
    found: list[dict[str, Any]] = [
        {
            "program": program,
            "user": user,
            "spare": entry or None,
            "jobs": len(kind.jobs),
            "processes": kind.processes,
            "queues": sorted(filter(None, kind.queues)),
            "nodes": sorted(kind.nodes),
            "last_job": kind.latest[1],
            "command": kind.latest[2],
        }
        for (program, user, entry), kind in sorted(kinds.items())
    ]
    return sorted(found, key=lambda row: (row["spare"] is not None, -row["jobs"]))


def _exemptions(
    job: Summary, groups: Collection[str] | None, policy: Policy
) -> dict[int, Exemption]:
    """As at the job's end."""
    account = None if job["account"] == model.UNKNOWN_ACCOUNT else job["account"]
    owner = sparing.Owner(job["uid"], job["user"], groups, account, job["queue"])
    candidates, commands = [], {}
    for each in job["observed"]:
        process = Process(each["pid"], each["start"], each["ppid"], name=each["name"])
        candidates.append(sparing.Candidate(process, owner, job["job"], Spared(0)))
        commands[process.id] = each["command"]
    return sparing.exemptions(policy.spare, candidates, commands, now=0)
