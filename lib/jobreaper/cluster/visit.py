"""End a job here on another's word: that of its first node, or of a person who runs `reap`."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from functools import partial
from itertools import chain

from jobreaper import lifecycle, log, schedulers
from jobreaper.errors import Failure
from jobreaper.harvest import Harvest, count
from jobreaper.kernel import children, memory, proc
from jobreaper.light_typing import Any
from jobreaper.model import OBSERVED, SPARED, Fate, Job, Process, Stage, Verdict
from jobreaper.policy import ENFORCE, OBSERVE, Policy
from jobreaper.search import Revise, Search
from jobreaper.spool import entries, find, live
from jobreaper.spool.live import Watch

# ssh takes its time to bring a job's age, and clocks differ.
_AGE_SLACK = 30.0
_FILES_PATIENCE = 2.0  # the scheduler's files may be on NFS


def end(
    request: dict[str, Any], policy: Policy, *, log_finds: bool = False, policy_fault: str = ""
) -> dict[str, Any]:
    """Reaps the job's logins, and what its tasks have left. A running task has its own hook."""
    visitor = _visitor(request, policy, "ssh", request["age"])
    if policy_fault:
        log.write(policy.log, "error", "policy_broken", visitor.job, error=policy_fault)
    stages = tuple(Stage(*stage) for stage in request["stages"])
    visitor = visitor._replace(stages=stages, mode=OBSERVE if request["observe"] else visitor.mode)
    names = [visitor.job.key, *(watch.job.key for watch in _watches(visitor.job))]
    # A sister's own clean-up may be at work, and nobody should get TERM twice.
    with live.claim(names, sum(stage.wait for stage in stages)) as claimed:
        here = [watch for watch in _watches(visitor.job) if watch.job.key in claimed]
        waiting = [watch for watch in here if watch.state == live.WAITING]
        untold = _never_told(here, visitor.job, policy)
        # Those keep their own mode. One of the two only observes, and so takes no time.
        observes = partial(lifecycle.observes, policy=policy)
        fates: list[Fate] = []
        if unlike := [watch for watch in untold if observes(watch) != observes(visitor)]:
            apart = Harvest(unlike, _is_ours)
            lifecycle.conclude(apart, policy)
            fates += chain(*apart.fates.values())
        alike = [watch for watch in untold if watch not in unlike]
        harvest = Harvest([visitor, *waiting, *alike], _is_ours)
        if not request.get("only_if_tied") or any(not v.objection for v in harvest.verdicts):
            _conclude(harvest, policy, request["age"], log_finds)
    fates += chain(*harvest.fates.values())
    # What one spared as not its own, the other may have dealt with.
    fates.sort(key=lambda fate: fate.outcome != SPARED)
    return {"fates": count({fate.verdict.process.id: fate for fate in fates}.values())}


def reap(request: dict[str, Any], policy: Policy) -> dict[str, Any]:
    """A person's word: it holds in observe mode too."""
    policy = policy._replace(mode=ENFORCE, queues=())
    age = max(0.0, time.time() - request["started"])
    visitor = _visitor(request, policy, "reap", age)
    job = visitor.job
    began = proc.ticks_at(request["started"] - 1)
    if os.geteuid() not in (0, job.uid):
        raise Failure(f"job {job.label} is {job.owner}'s: only she and root may reap it")
    if request["ended"]:  # the scheduler could not be asked, so the id may be running again
        job = job._replace(until=proc.ticks_at(request["ended"] + 1))
    if not request["force"] and any(map(_runs, _watches(job))):
        raise Failure(f"job {job.label} still runs here; --force reaps it all the same")
    history = (
        schedulers.module(job.scheduler, "history") if job.scheduler in schedulers.NAMES else None
    )
    revise: Revise | None = history.reviser(job, request["facts"]) if history else None
    records = find.of_job([policy.spool], job.label, lambda complaint: None)
    # Where a hook tracked the job, a process with nothing but its mark was not started by it.
    was_tracked = any(r.is_of_hooks and r.events[-1]["time"] >= request["started"] for r in records)
    visitor = visitor._replace(job=job._replace(trust_marks=not was_tracked))
    names = [job.key, *(watch.job.key for watch in _watches(job))]
    with live.claim(names, lifecycle.deadline(visitor)) as claimed:
        known = [_borrowed(w, visitor) for w in _watches(job) if w.job.key in claimed]
        if request["pids"]:
            search = Search([watch.job for watch in (visitor, *known)], _is_ours, revise)
            named = _named(request["pids"], search.look(), search.untied(began))
            visitor = visitor._replace(job=visitor.job._replace(named=named))
        harvest = Harvest([visitor, *known], _is_ours, revise=revise, ending=not request["dry_run"])
        if request["dry_run"]:
            fates = [
                Fate(v, SPARED if v.objection else OBSERVED) for v in reversed(harvest.verdicts)
            ]
        else:
            _conclude(harvest, policy._replace(owner_report=False), age, log_finds=True)
            fates = [fate for each in harvest.fates.values() for fate in each]
    untied = harvest.search.untied(began)[: entries.MAX_LEFTOVERS]
    commands = memory.commands(untied)
    return {
        "fates": count(fates),
        "leftovers": [
            entries.leftover(fate, harvest.commands, detached=True)
            for fate in fates[: entries.MAX_LEFTOVERS]
        ],
        "untied": [
            {**entries.process(each, commands), "age": proc.age(each), **entries.use(each)}
            for each in untied
        ],
    }


def _visitor(request: dict[str, Any], policy: Policy, part: str, age: float) -> Watch:
    me = proc.read(os.getpid())
    here = {
        "boot_id": proc.boot_id(),
        "node": proc.node_name(),
        "start": proc.ticks_at(time.time() - age - _AGE_SLACK),
        "until": max(
            1, proc.now_ticks() - int(request.get("ended_ago", 0) * proc.TICKS_PER_SECOND)
        ),
        "first_node": False,
        "part": part,
        "outer_tag": me.tag if me else 0,
    }
    watch = lifecycle.watch_for(Job.from_json({**request["job"], **here}), policy)
    # It joins the record that this node's own hooks keep of the same run, if they keep one.
    attempts = [each.job.attempt for each in _watches(watch.job)]
    recorded = find.attempt_since(watch.spool, watch.job, time.time() - age - 1)
    attempt = attempts[-1] if attempts else recorded or watch.job.attempt
    watch = watch._replace(job=watch.job._replace(attempt=attempt or lifecycle.new_attempt()))
    former = live.load(watch.job.key) if part == "ssh" else None
    return watch._replace(stuck=former.stuck) if former else watch


def _watches(job: Job) -> list[Watch]:
    return [
        watch
        for watch in live.of_job(job.scheduler, job.id, job.task)
        if watch.job.uid == job.uid and watch.job.boot_id == job.boot_id
    ]


def _never_told(watches: Sequence[Watch], ended: Job, policy: Policy) -> list[Watch]:
    """Parts that the scheduler still holds here, as the news of the job's end was lost."""
    older = [w for w in watches if w.state == live.RUNNING and w.job.start < ended.until]
    if not older or ended.scheduler not in schedulers.NAMES:
        return []
    presence = schedulers.module(ended.scheduler, "presence")
    if not hasattr(presence, "holds_attempt"):
        return []

    def is_held(watch: Watch) -> bool:
        try:
            ask = partial(presence.holds_attempt, watch, ended)
            return bool(children.within(_FILES_PATIENCE, ask))
        except OSError as error:
            fault = f"left alone, as the scheduler's file of it could not be read: {error}"
            lifecycle.note_fault(watch, policy, "hook_failed", fault)
            return False

    def as_its_end_hook_would(watch: Watch) -> Watch:
        job = watch.job._replace(
            marks=tuple(dict.fromkeys((*watch.job.marks, *ended.marks))),
            nodes=ended.nodes,
            addresses=ended.addresses,
            until=ended.until,
        )
        return watch._replace(job=job, mode=watch.mode if presence.enforces(watch) else OBSERVE)

    return [presence.lost(as_its_end_hook_would(watch)) for watch in older if is_held(watch)]


def _runs(watch: Watch) -> bool:
    return watch.state == live.RUNNING and any(map(proc.current, watch.job.supervisors[:1]))


def _borrowed(watch: Watch, visitor: Watch) -> Watch:
    """Its evidence, leaving the watch itself to a hook that may yet come for it."""
    job = watch.job._replace(until=watch.job.until or visitor.job.until)
    if watch.state in (live.RUNNING, live.TERMINATED):
        watch = watch._replace(state=live.ENDED, notes={})
        job = job._replace(part=f"reap of {job.part or 'the job'}")
    return watch._replace(job=job, mode=ENFORCE, spool=visitor.spool, stuck=())


def _named(pids: Sequence[int], verdicts: list[Verdict], untied: list[Process]) -> Any:
    owned = [v.process for v in verdicts if v.process.uid == v.job.uid]
    listed = {process.pid: process.id for process in (*owned, *untied)}
    if strangers := [pid for pid in pids if pid not in listed]:
        raise Failure(f"pid {strangers[0]} is not one that --dry-run lists here; nothing was done")
    return tuple(listed[pid] for pid in pids)


def _conclude(harvest: Harvest, policy: Policy, age: float, log_finds: bool) -> None:
    """A visit that finds nothing leaves no record."""
    visitor, *others = harvest.watches
    job = visitor.job
    if any(verdict.job.key == job.key for verdict in harvest.verdicts):
        is_first = not find.attempt_since(visitor.spool, job, time.time() - age - 1)
        began = proc.now_ticks() - int(age * proc.TICKS_PER_SECOND) * is_first
        lifecycle.add_start(harvest, visitor, [], at=max(0, began))
    else:
        harvest.watches = [visitor._replace(state=live.ENDED), *others]
    lifecycle.conclude(harvest, policy, log_finds=log_finds)


def _is_ours(process: Process) -> bool:
    """The owner may be the one who asks: then we, and the shell that waits for us, are hers too."""
    return process.pgid == os.getpgrp() or process.pid in proc.own_ancestors()
