"""`reap --rogue` on one node: end what `ps --rogue` lists, in one run of the stages.

The table of `ps` names the rogues and their jobs. The gate then judges each process anew, and
gives no permit for one that the table saw and did not list.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence

from jobreaper import config, model
from jobreaper.cluster import Message, calls
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure
from jobreaper.kernel import accounts
from jobreaper.lifecycle import job_end
from jobreaper.lifecycle.cleanup import Cleanup, count
from jobreaper.model import ENDED, OBSERVED, SPARED, STUCK, Fate, Job, Process
from jobreaper.ps import listing
from jobreaper.ps.table import ROGUE, UNKNOWN, ProcessTable
from jobreaper.reap import on_node, rogue_jobs
from jobreaper.reaping import patterns
from jobreaper.reaping.search import own_callers, without_dead_anchor
from jobreaper.reaping.server_search import holds_output
from jobreaper.report import text
from jobreaper.spool import entries
from jobreaper.state import job_files

# An earlier release answers that it "is too old for" these words, and does nothing.
VERB = "reap --rogue"

_SWEEP_PATIENCE = 60.0
_CLAIM_PATIENCE = 2.0  # for a hook that has closed the job, and is about to exit
_MOST_TELLING_FIRST = (STUCK, OBSERVED, ENDED, SPARED)


def longest_work(policy: Policy) -> float:
    """In seconds. What goes last has its stages after the rest's."""
    stages = 2 * model.longest_run(policy.stages, policy.program_stages)
    return _SWEEP_PATIENCE + rogue_jobs.LONGEST_LOOK_UPS + stages + calls.WORK


def check_caller(users: Sequence[str]) -> None:
    for user in users if (me := os.geteuid()) != 0 else ():
        if str(me) not in listing.with_their_uids([user]):
            raise Failure(f"only {user} and root may reap the rogues of {user}")


def answer(request: Message) -> Message:
    return run(request, config.load(request.get("policy")))


def run(request: Message, policy: Policy) -> Message:
    request = {**request, "users": listing.with_their_uids(request["users"])}
    # A sweep claims every job that is over, and so does another `reap --rogue`.
    with job_files.claim([] if request["dry_run"] else ["sweep"], _SWEEP_PATIENCE) as claimed:
        if not claimed and not request["dry_run"]:
            raise Failure("a sweep or another `reap --rogue` is still at work; nothing was done")
        table = ProcessTable(policy)
        doubts = list(table.doubts)
        if unknown := len(_chosen(table, UNKNOWN, request)):
            processes = text.counted(unknown, "process", "processes")
            doubts.append(f"{processes} left alone, of jobs that may still run")
        fates, commands = _reap(table, _chosen(table, ROGUE, request), policy, request, doubts)
    doubts += patterns.matcher.doubts()
    return {"fates": count(fates), "leftovers": _leftovers(fates, commands), "doubts": doubts}


def _chosen(table: ProcessTable, verdict: str, request: Message) -> list[tuple[Job, Process]]:
    """As the same options of `ps` choose them. Without root, only those of the caller's jobs."""
    found = [each for each in table.entries if each.verdict == verdict]
    names = accounts.names_of({each.process.uid for each in found})
    users = listing.with_subordinate_uids(request["users"], table)
    tracked_keys = {tracked.job.key for tracked in table.tracked_jobs}
    return [
        (job, process)
        for process, _, job, *_ in found
        if job
        and os.geteuid() in (0, job.uid)
        and listing.is_among(users, process.uid, names[process.uid])
        and (job.key in tracked_keys or not request["tracked"])
    ]


def _reap(
    table: ProcessTable,
    rogues: list[tuple[Job, Process]],
    policy: Policy,
    request: Message,
    doubts: list[str],
) -> tuple[list[Fate], entries.Commands]:
    by_job = defaultdict(list)
    for job, process in rogues:
        by_job[job.key].append(process)
    found = rogue_jobs.find(table, by_job, policy, doubts)
    dry_run = request["dry_run"]
    with job_files.claim([] if dry_run else found, _CLAIM_PATIENCE) as claimed:
        as_seen = {tracked.job.key: tracked for tracked in table.tracked_jobs}
        ours = []
        for key, each in found.items():
            if dry_run or (key in claimed and job_files.load(key) == as_seen.get(key)):
                ours.append(each)
            else:
                doubts.append(f"job {each.part.job.label} left alone, as a hook or `reap` has it")
        if not ours:
            return [], {}
        cleanup = _look(table, [process for _, process in rogues], ours, policy, dry_run)
        if dry_run:
            return on_node.foreseen_fates(cleanup), cleanup.commands
        for each in ours:
            if each.started is not None:
                cleanup.add_start(each.part, at=each.started)
        job_end.finish(cleanup, on_node.without_report(policy))
        on_node.refresh_copies(cleanup, policy)
    return [fate for each in cleanup.fates.values() for fate in each], cleanup.commands


def _look(
    table: ProcessTable,
    rogues: list[Process],
    jobs: list[rogue_jobs.RogueJob],
    policy: Policy,
    dry_run: bool,
) -> Cleanup:
    listed = {each.process.id: False for each in table.entries}
    listed.update({process.id: True for process in rogues})
    held_up = {e.process.id for e in table.entries if e.job and e.job.key in table.known.held_up}
    more = [job for each in jobs for job in each.more_evidence]

    def with_more(known: list[Job], processes: list[Process]) -> list[Job]:
        return [*known, *map(without_dead_anchor, more)]

    return Cleanup(
        [each.part for each in jobs],
        policy,
        own_callers(with_group=True),
        revise=with_more if more else None,
        dry_run=dry_run,
        by_person=True,
        is_doomed=lambda process: process.id in held_up and holds_output(process),
        listed=listed,
    )


def _leftovers(fates: list[Fate], commands: entries.Commands) -> list[Message]:
    ranked = sorted(fates, key=lambda fate: _MOST_TELLING_FIRST.index(fate.outcome))
    return [
        {
            "job": fate.verdict.job.label,
            "scheduler": fate.verdict.job.scheduler,
            "owner": fate.verdict.job.owner,
            "owner_uid": fate.verdict.job.uid,
            **entries.leftover(fate, commands, detached=True),
        }
        for fate in ranked[: entries.MAX_LEFTOVERS]
    ]
