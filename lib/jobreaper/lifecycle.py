"""Start, terminate and end: what the hooks of every scheduler and the commands call."""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from jobreaper import beginning, log
from jobreaper.beginning import Forwarding as Forwarding
from jobreaper.beginning import deadline as deadline
from jobreaper.beginning import enclose as enclose
from jobreaper.beginning import new_attempt as new_attempt
from jobreaper.beginning import note_fault as note_fault
from jobreaper.beginning import start as start
from jobreaper.beginning import watch_for as watch_for
from jobreaper.harvest import Harvest
from jobreaper.kernel import cgroup, proc
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import CGROUP_PREFIX, OBSERVED, STUCK, Event, Job
from jobreaper.policy import OBSERVE, Policy
from jobreaper.residue import shared
from jobreaper.search import Skip, skip_none
from jobreaper.spool import append, entries, live
from jobreaper.spool.journal import Journal
from jobreaper.spool.live import Watch

# How a job ended, as far as its end hook saw.
EXITED = "exited"
TERMINATED = "terminated"
SUPERVISOR_LOST = "supervisor-lost"
STALE = "stale"

_OPEN = (live.RUNNING, live.TERMINATED, live.ENDING)
_CROWD = 100
_RETRY_TICKS = 86400 * proc.TICKS_PER_SECOND  # a node that is away longer has been rebooted


class Ending(NamedTuple):
    """What an end hook knows of how the job ended."""

    how: str = EXITED
    exit_status: int | None = None
    signal: str = ""  # that the job's top process died of
    supervisor_signal: str = ""
    top_pid: int = 0
    facts: Sequence[Event] = ()  # from the scheduler's own files


_PLAIN_EXIT = Ending()


@contextmanager
def claimed_for_end(watches: Sequence[Watch]) -> Iterator[list[Watch]]:
    """For an end hook's worker: those that nobody else is ending. Sets the worker's deadline."""
    with live.claim(watch.job.key for watch in watches) as claimed:
        ours = [watch for watch in watches if watch.job.key in claimed]
        for watch in ours:
            live.save(watch)
            signal.alarm(int(deadline(watch)))
        yield ours


def note_newly_broken_policy(watches: Sequence[Watch], policy: Policy, fault: str) -> None:
    """A job that started under a broken policy is observed, and has its note."""
    for watch in watches:
        if fault and watch.mode != OBSERVE:
            note_fault(watch, policy, "policy_broken", fault)


def add_start(harvest: Harvest, watch: Watch, forwarding: Forwarding, *, at: int) -> None:
    """For a job that no hook saw start. `at` is in ticks."""
    harvest.journals[watch.job.key].add_stamped([_late_start(watch, forwarding, at)])


def _late_start(watch: Watch, forwarding: Forwarding, at: int) -> Event:
    start = append.stamped("start", **beginning.start_fields(watch, forwarding, ()))
    return {**start, **proc.moment_of(at)}


def snapshot(watch: Watch) -> None:
    harvest = Harvest([watch], ending=False)
    harvest.add_tree("snapshot")
    harvest.flush()


def observes(watch: Watch, policy: Policy) -> bool:
    """A switch to observe holds at once; a switch to enforce only for jobs that start later."""
    return OBSERVE in (watch.mode, policy.for_queue(watch.job.queue).mode)


def terminate(
    watch: Watch,
    policy: Policy,
    *,
    by: str,
    main: int,
    skip: Skip = skip_none,
) -> Watch:
    """Ends a job that still runs. `main` is the top of its tree; `skip` is left for `end`."""
    observe = observes(watch, policy)
    harvest = Harvest([watch], skip)
    harvest.add_tree("terminate", by=by, mode=OBSERVE if observe else watch.mode)
    watch = watch._replace(notes={**watch.notes, "held": harvest.held(watch.job)})
    # An observer must not delay the scheduler's kill; the other nodes can wait for the end.
    elsewhere = not watch.job.first_node
    harvest.reap(
        observe=observe, main=main, launchers_elsewhere=elsewhere, spread=[] if observe else [watch]
    )
    harvest.flush()
    watch = watch._replace(
        state=live.TERMINATED,
        has_spread=not observe,
        unreached=harvest.unreached.get(watch.job.key, ()),
        stuck=harvest.stuck(watch.job),
        left_behind=harvest.left_behind(watch.job),
    )
    live.save(watch)
    _log_harvest(harvest, watch.job, policy, "job_terminated")
    return watch


def terminate_unwatched(
    watch: Watch,
    policy: Policy,
    forwarding: Forwarding,
    *,
    main: int,
    skip: Skip,
    facts: Sequence[Event],
) -> None:
    """Start, termination and end in one, for a hook that is the first and last to see a job."""
    job = watch.job
    harvest = Harvest([watch], skip, write_as_it_goes=False)
    journal = harvest.journals[job.key]
    add_start(harvest, watch, forwarding, at=job.start)
    harvest.add_tree("terminate", by="terminate_method", mode=watch.mode)
    harvest.reap(observe=watch.mode == OBSERVE, main=main, launchers_elsewhere=not job.first_node)
    journal.add_stamped(facts)
    journal.add("end", how=TERMINATED, exit_status=None)
    harvest.flush()
    _log_harvest(harvest, job, policy, "job_terminated")
    if harvest.left_behind(job):
        _tell_owner(watch, policy, wait=True)


def end(
    watches: Sequence[Watch], policy: Policy, ending: Ending = _PLAIN_EXIT, skip: Skip = skip_none
) -> Harvest:
    """Reaps what is left of jobs that are over, in one run of the stages; closes their records."""
    if sum(len(cgroup.members(watch.job.cgroup)) for watch in watches) > _CROWD:
        log.get_ready()  # during the first look, after which the dying need every CPU
    harvest = Harvest(watches, skip)
    spread = [watch for watch in watches[-1:] if not watch.has_spread and ending.how != STALE]
    conclude(harvest, policy, ending, spread=spread)
    return harvest


def conclude(
    harvest: Harvest,
    policy: Policy,
    ending: Ending = _PLAIN_EXIT,
    *,
    spread: Sequence[Watch] = (),
    retry: bool = False,
    keep_observed: bool = True,
    log_finds: bool = True,
) -> None:
    """With `retry`, nodes that were not reached are called again."""
    watches = harvest.watches
    boot_id = proc.boot_id()
    if retry:
        spread = [watch for watch in watches if watch.unreached and watch.job.boot_id == boot_id]
    observe = any(observes(watch, policy) for watch in watches)
    for watch in (each for each in watches if each.state in _OPEN and each.job.boot_id == boot_id):
        began = watch.job.start or watch.job.until
        harvest.journals[watch.job.key].lost_start = partial(_late_start, watch, (), began)
        # Before the stages, which take time and add signals of our own.
        if ending.facts or ending.exit_status or ending.how == SUPERVISOR_LOST:
            from jobreaper.causes import inquest

            harvest.journals[watch.job.key].add_stamped([*ending.facts, *inquest.gather(watch)])
    closing = [w for w in watches if w.state != live.ENDED and w.job.boot_id == boot_id]
    held = {watch.job.key: harvest.held(watch.job) for watch in closing}
    if harvest.verdicts and log_finds:
        log.get_ready()
    harvest.reap(observe=observe, spread=spread)
    for watch in closing:
        removes = policy.for_queue(watch.job.queue).remove_ipc and not observe
        _settle_shared(watch, harvest, ending.top_pid, held[watch.job.key], remove=removes)
    for watch in watches:
        job = watch.job
        journal = harvest.journals[job.key]
        if job.boot_id == boot_id and (freed := [e for e in watch.stuck if not proc.current(e)]):
            journal.add("cleared", processes=freed)
        if watch.state in _OPEN:
            journal.add("end", **_end_fields(watch, ending))
        _flush_end(watch, journal)
        if job.boot_id == boot_id:
            _keep_if_needed(watch, harvest, observe, keep_observed)
        else:
            live.forget(watch)
        if "scratch" in watch.notes and watch.state != live.ENDED and not _has_running_part(job):
            from jobreaper.residue import scratch

            scratch.discard(job)
        if journal.events and (log_finds or harvest.stuck(job) or journal.fault):
            _log_harvest(harvest, job, policy, "leftovers_found")
        if watch.left_behind or harvest.left_behind(job):
            _tell_owner(watch, policy)


def _flush_end(watch: Watch, journal: Journal) -> None:
    journal.flush()
    if journal.fault and journal.events[-1]["event"] == "end":
        from jobreaper.spool import expiry

        expiry.keep_refused_end(watch, journal.events[-1])


def _has_running_part(job: Job) -> bool:
    """Another task of it may be copying its results out of their scratch."""
    return any(part.state in (live.RUNNING, live.TERMINATED) for part in live.parts_of(job))


def _settle_shared(
    watch: Watch, harvest: Harvest, top_pid: int, held: Sequence[str], *, remove: bool
) -> None:
    fates = harvest.fates[watch.job.key]
    pids = {
        top_pid,
        *(fate.verdict.process.pid for fate in fates if not fate.verdict.objection),
    } - {0}
    if objects := shared.settle(watch, pids, {*held, *watch.notes.get("held", ())}, remove=remove):
        harvest.journals[watch.job.key].add("shared", objects=objects)


def _end_fields(watch: Watch, ending: Ending) -> dict[str, Any]:
    if watch.job.boot_id != proc.boot_id():
        return {"how": STALE, "exit_status": None, "rebooted": True}
    was_terminated = watch.state == live.TERMINATED and ending.how == EXITED
    return {
        "how": TERMINATED if was_terminated else ending.how,
        "exit_status": ending.exit_status,
        "signal": ending.signal,
        "supervisor_signal": ending.supervisor_signal,
    }


def _keep_if_needed(watch: Watch, harvest: Harvest, observe: bool, keep_observed: bool) -> None:
    """A watch outlasts its job for as long as `sweep` has something to look at again."""
    job = watch.job
    is_ours = job.cgroup.endswith(CGROUP_PREFIX + job.key)
    cgroup_stays = is_ours and not cgroup.remove(job.cgroup)
    unreached = harvest.unreached.get(job.key, watch.unreached)
    if job.until and proc.now_ticks() - job.until > _RETRY_TICKS:
        unreached = ()
    observed = keep_observed and harvest.counts(job)[OBSERVED]
    if not (harvest.stuck(job) or observed or unreached or cgroup_stays):
        if not (harvest.search.book.unread and job.trust_marks and watch.state != live.ENDED):
            live.forget(watch)
            return
        # One more try at the marks that could not be read. The rest might tie a later attempt.
        watch = watch._replace(job=job._replace(cgroup="", group=0, tag=0))
    live.save(
        _over(watch)._replace(
            state=live.ENDED,
            mode=OBSERVE if observe else watch.mode,
            stuck=harvest.stuck(job),
            left_behind=False,
            unreached=unreached,
        )
    )


def end_part(watch: Watch, policy: Policy, ending: Ending) -> bool:
    """Closes one task of a job that runs on. True if its leftovers now wait for the job's end."""
    harvest = Harvest([watch])
    is_done = watch.state != live.RUNNING or all(verdict.objection for verdict in harvest.verdicts)
    if is_done and "scratch" not in watch.notes:  # which is the whole job's, and must wait for it
        end([watch], policy, ending)
        return False
    waiting, journal = _over(watch)._replace(state=live.WAITING), harvest.journals[watch.job.key]
    journal.add("end", **_end_fields(watch, ending))
    _flush_end(watch, journal)  # first, as nobody writes an end for a part that waits
    live.save(waiting)
    beginning.log_lost_events(journal, watch.job, policy)
    return True


def close_if_empty(watches: Sequence[Watch], policy: Policy) -> None:
    """For attempts that got no end hook. One that still has processes waits for the next."""
    for watch in watches:
        if not Harvest([watch], ending=False).verdicts:
            end([watch], policy, Ending(STALE), skip=lambda process: True)


def note_signal(watch: Watch, name: str, pids: list[int]) -> None:
    """One that was passed on to a job's detached processes in the scheduler's place."""
    if pids:
        journal = Journal(watch.spool, watch.job)
        journal.add("signal", **entries.signal(name, "detached", pids, sent=True))
        journal.flush()


def _over(watch: Watch) -> Watch:
    """From now on the scheduler may give the job's group id, or its name, to another."""
    return watch._replace(job=watch.job._replace(until=watch.job.until or proc.now_ticks()))


def _log_harvest(harvest: Harvest, job: Job, policy: Policy, event: str) -> None:
    if counts := Counter(fate.outcome for fate in harvest.fates[job.key]):
        log.write(policy.log, "warning" if counts[STUCK] else "info", event, job, **counts)
    for nodes in (each for each in harvest.journals[job.key].events if each["event"] == "nodes"):
        if found := {
            each["node"]: each["fates"] for each in nodes["reached"] if any(each["fates"].values())
        }:
            log.write(policy.log, "info", "other_nodes_reaped", job, nodes=found)
        if nodes["unreached"]:
            log.write(policy.log, "warning", "nodes_not_reached", job, nodes=nodes["unreached"])
    beginning.log_lost_events(harvest.journals[job.key], job, policy)


def _tell_owner(watch: Watch, policy: Policy, *, wait: bool = False) -> None:
    if policy.for_queue(watch.job.queue).owner_report:
        from jobreaper.report import owner

        owner.leave_report(watch.spool, watch.job, wait=wait)
