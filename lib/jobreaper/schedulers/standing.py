"""Whether a job is live on this node. Only a clear sign makes it over: unknown is not empty."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from jobreaper import schedulers
from jobreaper.kernel import children, proc
from jobreaper.light_typing import NamedTuple
from jobreaper.spool import live
from jobreaper.spool.live import Watch

LIVE = "live"
OVER = "over"
UNKNOWN = "unknown"
STARTING = "starting"  # or dropped without a trace here, which only its scheduler could tell

_PATIENCE = 2.0  # the scheduler's files may be on NFS


class Listed(NamedTuple):
    """A job in its scheduler's list of those that run."""

    label: str
    nodes: tuple[str, ...]


def of_watches(watches: Sequence[Watch]) -> dict[str, str]:
    """By key, from this node's processes and the scheduler's own files here. Nobody is asked."""
    boot_id = proc.boot_id()
    standings = {watch.job.key: _by_processes(watch, boot_id) for watch in watches}
    doubtful = [watch for watch in watches if standings[watch.job.key] == UNKNOWN]
    namesakes = defaultdict(list)
    for watch in watches:
        namesakes[watch.job.label].append(watch)

    def by_files(watch: Watch) -> tuple[str, str]:
        if watch.state != live.WAITING and is_superseded(watch, namesakes[watch.job.label]):
            return watch.job.key, OVER
        with suppress(OSError):
            return watch.job.key, schedulers.module(watch.job.scheduler, "presence").standing(watch)
        return watch.job.key, UNKNOWN

    with suppress(OSError):
        for key, standing in (
            children.stream(_PATIENCE, lambda: map(by_files, doubtful)) if doubtful else ()
        ):
            standings[key] = standing
    return standings


def is_superseded(watch: Watch, watches: Sequence[Watch]) -> bool:
    job = watch.job
    return any(
        (other.job.label, other.job.scheduler, other.job.part)
        == (job.label, job.scheduler, job.part)
        and other.job.start > job.start
        and other.job.boot_id == job.boot_id
        for other in watches
    )


def _by_processes(watch: Watch, boot_id: str) -> str:
    job = watch.job
    if job.boot_id != boot_id or watch.state in (live.ENDED, live.ENDING):
        return OVER
    supervisor = job.supervisors[:1] if watch.state != live.WAITING else ()
    if any(proc.current(each) or proc.is_hidden(each.pid) for each in supervisor):
        return LIVE
    return UNKNOWN if job.scheduler in schedulers.NAMES else OVER
