"""The jobs of the rogues that `ps` has found, as parts that `reap --rogue` can end and record."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from jobreaper import model
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import accounts, clock, proc
from jobreaper.lifecycle import job_start
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Job, Process, TrackedJob
from jobreaper.ps.table import ProcessTable
from jobreaper.reap import on_node
from jobreaper.reaping.login_search import ANY_ADDRESS
from jobreaper.schedulers import base, commands
from jobreaper.spool import reading
from jobreaper.state import job_files

_LOOK_UP_TIME = 60.0  # none begins later than this; each may read all of the accounting
LONGEST_LOOK_UPS = _LOOK_UP_TIME + 3 * commands.PATIENCE


class RogueJob(NamedTuple):
    part: TrackedJob
    more_evidence: list[Job]  # the same job, by each further group id or supervisor that it has
    started: int | None  # in ticks, if its record needs a start


def find(
    table: ProcessTable, rogues: Mapping[str, Sequence[Process]], policy: Policy, doubts: list[str]
) -> dict[str, RogueJob]:
    """Both dictionaries are by the job's key in the table."""
    evidence = defaultdict(list)
    for job in table.known.jobs:
        evidence[job.key].append(job)
    tracked_jobs = {tracked.job.key: tracked for tracked in table.tracked_jobs}
    with_logins = {e.job.key for e in table.entries if e.job and model.LOGIN in e.evidence}
    deadline = clock.now() + _LOOK_UP_TIME
    found = {}
    for key, processes in rogues.items():
        job, *more = evidence[key]
        # The scheduler may have started the job again since it was asked.
        until = max(int(table.taken * proc.TICKS_PER_SECOND), *(p.start for p in processes))
        if tracked := tracked_jobs.get(key):
            spared = job_files.spared_of(tracked, until)  # as `ps` has timed it
            spool = job_start.tracked_job_for(job, policy).spool
            part = on_node.copy(tracked._replace(job=job, spared=spared), until, spool)
            started = None
        else:
            # Its start is not known. What its owner had before these processes is none of its.
            job = job._replace(start=min(process.start for process in processes))
            if ANY_ADDRESS in job.addresses:
                job = job._replace(addresses=())
                try:
                    job = _with_its_nodes(job, deadline) if key in with_logins else job
                except (Failure, OSError) as error:
                    doubts.append(f"the ssh logins of job {job.label} are left: {error}")
            part, started = _new_part(job.tracked_by(until=job.tracking.until or until), policy)
        lapsing = (each.tracked_by(until=until, cgroup_until=until) for each in more)
        more = [part.job._replace(tracking=each.tracking) for each in lapsing]
        found[key] = RogueJob(part, more, started)
    return found


def _with_its_nodes(job: Job, deadline: float) -> Job:
    """A login is the job's only if it came from one of these. `ps` has no time to ask for them."""
    if clock.now() > deadline:
        raise Failure("there was no time to ask the scheduler for its nodes")
    history = base.REGISTERED[job.scheduler].history()
    past = history.look_up(job.label, job.id, job.task) if history else None
    if not past or past.running is not False or past.job.uid != job.uid:
        raise Failure("the scheduler does not confirm that it was hers, and is over")
    return job._replace(nodes=past.job.nodes)


def _new_part(job: Job, policy: Policy) -> tuple[TrackedJob, int]:
    """For a job that has no file here. It joins the job's record, or else begins one."""
    job = job._replace(owner=accounts.names_of({job.uid})[job.uid], first_node=False, part="reap")
    part = on_node.enforced(job_start.tracked_job_for(job, policy), policy)
    recorded = _recorded_attempt(job, part.spool)
    # Two users' processes may name one job, and an attempt has one owner.
    attempt = recorded or f"{job_start.new_attempt()}-{job.uid}"
    started = proc.now_ticks() if recorded else job.start
    return part._replace(job=job._replace(attempt=attempt)), started


def _recorded_attempt(job: Job, spool: str) -> str:
    """The latest since the boot. A user can make up a job's mark, so the record must be hers."""
    boot = proc.moment_of(0)["time"]
    with suppress(Failure, OSError):
        for record in reversed(reading.of_job([spool], job.label, lambda complaint: None)):
            named = tuple(record.job[each] for each in ("scheduler", "task", "uid"))
            if named == (job.scheduler, job.task, job.uid) and record.events[-1]["time"] >= boot:
                return str(record.job["attempt"])
    return ""
