"""Begin the records of the jobs that have come, or come and gone, since the last sweep."""

from __future__ import annotations

from collections.abc import Iterator

from jobreaper import lifecycle
from jobreaper.harvest import Harvest
from jobreaper.kernel import accounts, children
from jobreaper.light_typing import Any
from jobreaper.model import Job
from jobreaper.policy import OBSERVE, Policy
from jobreaper.schedulers.htcondor import notices, site, starters
from jobreaper.schedulers.htcondor.starters import Run
from jobreaper.spool import live
from jobreaper.spool.live import Watch

_PATIENCE = 5.0


def unwatched() -> Iterator[Run]:
    """With their owners' names. Raises OSError, after those that were found, if one blocks."""

    def find() -> Iterator[tuple[dict[str, Any], int, str, bool]]:
        for run in starters.unwatched():
            yield (run.job.to_json(), run.starter, run.slot, run.is_starting)

    owners: dict[int, str] = {}
    for stored, starter, slot, is_starting in children.stream(_PATIENCE, find):
        job = Job.from_json(stored)
        if job.uid not in owners:
            owners[job.uid] = accounts.name_of(job.uid)
        yield Run(job._replace(owner=owners[job.uid]), starter, slot, is_starting)


def jobs_here() -> list[Job]:
    return [*(watch.job for watch in starters.watches()), *(run.job for run in unwatched())]


def start(policy: Policy, *, dry_run: bool) -> list[Watch]:
    """Not by `lifecycle.start`: it is too late for a scratch folder, or a baseline."""
    notes = site.read()
    if notes and notes.mode == OBSERVE:
        policy = policy._replace(mode=OBSERVE)
    watches = []
    try:
        for run in unwatched():
            if not run.is_starting:
                watches.append(
                    lifecycle.watch_for(run.job, policy, starter=run.starter, slot=run.slot)
                )
    finally:
        if not dry_run:
            _begin(watches)
            _retire_notices()
    return watches


def _begin(watches: list[Watch]) -> None:
    harvest = Harvest(watches, ending=False)
    for watch in watches:
        live.save(watch)
        lifecycle.add_start(harvest, watch, [], at=watch.job.start)
    harvest.flush()


def _retire_notices() -> None:
    tags = {watch.job.tag for watch in starters.watches()}
    for notice in list(notices.read_all()):
        if notice.tag in tags:
            notices.remove(notice)
    notices.prune()
    notices.reclaim_folders()
