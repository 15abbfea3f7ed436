"""What `ps` asks of a node, in a form that can be sent to another."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from jobreaper.kernel import memory
from jobreaper.light_typing import TYPE_CHECKING, Any
from jobreaper.policy import Policy
from jobreaper.spool import find
from jobreaper.upkeep import portraits, rules
from jobreaper.upkeep.census import UNKNOWN, Census
from jobreaper.upkeep.portraits import Portrait

if TYPE_CHECKING:
    from jobreaper.schedulers.globus.survey import Survey

FILTERS = ("users", "jobs", "verdicts", "tracked", "managers")
_QUEUE_PATIENCE = 3.0


def run(request: Mapping[str, Any], policy: Policy) -> dict[str, Any]:
    commands = memory.CommandsAhead()
    census = Census(brief=bool(request.get("brief")))
    survey = _survey(census, request.get("verdicts") or ())
    everyone = portraits.draw(census, policy, survey, commands.of)
    is_filtered = any(map(request.get, FILTERS))
    return {
        "processes": [e for e in everyone if _passes(e, request)] if is_filtered else everyone,
        "unknown": [each["verdict"] for each in everyone].count(UNKNOWN),
        "doubts": census.doubts + (survey.doubts if survey else []),
    }


def _survey(census: Census, verdicts: Collection[str]) -> Survey | None:
    """Only if a job manager may be listed: a health check's `--rogue` asks no queue for them."""
    if not rules.possible_managers(
        e for e in census.entries if not verdicts or e.verdict in verdicts
    ):
        return None
    from jobreaper.schedulers.globus.survey import Survey

    return Survey(rules.possible_managers(census.entries), _QUEUE_PATIENCE)


def _passes(portrait: Portrait, request: Mapping[str, Any]) -> bool:
    users, jobs, verdicts = (request.get(key) or () for key in ("users", "jobs", "verdicts"))
    return (
        (not users or portrait["user"] in users or str(portrait["uid"]) in users)
        and (not verdicts or portrait["verdict"] in verdicts)
        and (portrait["tracked"] or not request.get("tracked"))
        and (portrait["manager"] is not None or not request.get("managers"))
        and (
            not jobs
            or any(_is_job(portrait["job"], wanted) for wanted in jobs)
            or (bool(request.get("managers")) and _serves(portrait["manager"], jobs))
        )
    )


def _serves(manager: Mapping[str, Any], jobs: Collection[str]) -> bool:
    numbers = {find.split_label(wanted)[0] for wanted in jobs}
    return any(job["id"] in numbers for job in manager["jobs"])


def _is_job(label: str | None, wanted: str) -> bool:
    if label is None:
        return False
    (job_id, task), (wanted_id, wanted_task) = find.split_label(label), find.split_label(wanted)
    return job_id == wanted_id and wanted_task in (None, task or "1")
