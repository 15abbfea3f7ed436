"""For a rule with `user_gone`: whose jobs the schedulers have given to this node."""

from __future__ import annotations

from collections.abc import Iterator

from jobreaper.errors import Failure
from jobreaper.kernel import network, proc
from jobreaper.ps import job_states
from jobreaper.ps.table import ProcessTable
from jobreaper.schedulers import base
from jobreaper.spool import reading
from jobreaper.state import install_notes


class NoComputeNode(Exception):
    """Nobody has a job on such a host, so that does not show that she has gone."""


def of_listed_jobs(table: ProcessTable) -> Iterator[int]:
    """A scheduler lists a job from before its first hook, in any queue, and on all its nodes."""
    schedulers = _schedulers_here(table)
    # The owners of these are known. A job that only a variable names may be forged, and one whose
    # supervisor has yet to start anything of its owner's passes for root's.
    supervised = (job for job in table.known.jobs if job.tracking.supervisors)
    seen = [job for job in supervised if table.node.accounts.is_persons(job.uid)]
    seen += (tracked.job for tracked in table.tracked_jobs)
    for scheduler in schedulers:
        present = {
            scheduler.mark_of(job)
            for job in seen
            if job.scheduler == scheduler.name and table.known.may_run(job)
        }
        for mark, label in _jobs_here(scheduler).items():
            if mark not in present:
                yield _owner_of(scheduler, label)


def _schedulers_here(table: ProcessTable) -> list[base.Scheduler]:
    running = {e.process.name for e in table.entries if table.node.is_daemon(e.process)}
    if running.isdisjoint(base.gathered(lambda each: each.execution_daemons)):
        raise NoComputeNode("no scheduler's execution daemon runs here")
    if submitting := running.intersection(base.gathered(lambda each: each.submit_daemons)):
        raise NoComputeNode(f"{min(submitting)} runs here")
    return [
        each
        for each in base.every()
        if install_notes.has(each.name)
        or (
            any(name in running and name.startswith(each.service_words) for name in each.daemons)
            and each.may_run_here()
        )
    ]


def _jobs_here(scheduler: base.Scheduler) -> dict[str, str]:
    """Their labels, by their marks."""
    errors: list[str] = []
    if (listing := job_states.Listings(errors).of(scheduler.name)) is None:
        raise Failure(errors[0])
    names = _names_of_this_node(scheduler)
    return {
        mark: job.label
        for mark, job in listing.items()
        if not (scheduler.lists_every_job and job.nodes)
        or any(network.is_among(name, job.nodes) for name in names)
    }


def _names_of_this_node(scheduler: base.Scheduler) -> list[str]:
    own = proc.node_name()
    if (hosts := scheduler.hosts_of_nodes()) is None:
        return [own]
    if not (names := [name for name in hosts if network.is_among(own, (name, hosts[name]))]):
        raise NoComputeNode(f"{scheduler.name} gives no jobs to a host named {own}")
    return names


def _owner_of(scheduler: base.Scheduler, label: str) -> int:
    job_id, task = reading.split_label(label)
    history = scheduler.history()
    if not (found := history.look_up(label, job_id, task or "") if history else None):
        raise Failure(f"the scheduler did not say whose job {label} is")
    return found.job.uid
