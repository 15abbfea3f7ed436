"""Look, decide, signal: one run of the stages over some jobs, added to their records as it goes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from jobreaper.config.policy import ENFORCE, Policy
from jobreaper.kernel import clock, ipc, memory, proc
from jobreaper.lifecycle import job_start
from jobreaper.light_typing import TYPE_CHECKING
from jobreaper.model import (
    ENDED,
    MOUNT_NOTE,
    OBSERVED,
    PATH_NOTE,
    SPARED,
    STUCK,
    Exemption,
    Fate,
    Job,
    Process,
    ProcessId,
    Spared,
    Stage,
    TrackedJob,
    Verdict,
    eldest_first,
    is_leak,
)
from jobreaper.reaping import current_mode
from jobreaper.reaping.decision import Callers, Orders
from jobreaper.reaping.search import Search, own_callers
from jobreaper.residue import shared_memory
from jobreaper.schedulers.base import Revise
from jobreaper.spool import entries
from jobreaper.spool.writer import RecordWriter
from jobreaper.state import job_files

if TYPE_CHECKING:
    from jobreaper.lifecycle.measures import Measures
    from jobreaper.reaping.server_search import ServerSearch

_MOST_TELLING_FIRST = (STUCK, SPARED, OBSERVED, ENDED)
_QUICK_END = 0.1  # seconds; the signals of a quicker one are written with its fates, by one child
_STILL_FORKING = "new processes were still starting when the last stage ran out"


class Cleanup:
    """Making one looks at the node's processes, and decides which of them may get a signal.

    A `dry_run` allows no signal. What is done `by_person` holds in observe mode too, and takes the
    policy's stages in place of the first job's. `listed` is as in `Orders`.
    `main` is the top of the tree of a job that is being terminated.
    What `is_doomed` cannot outlive its job, and so is handed to no other job.
    Every dictionary here is by the job's key.
    """

    def __init__(
        self,
        tracked_jobs: Sequence[TrackedJob],
        policy: Policy,
        callers: Callers | None = None,
        *,
        revise: Revise | None = None,
        dry_run: bool = False,
        by_person: bool = False,
        write_as_it_goes: bool = True,
        main: int = 0,
        is_doomed: Callable[[Process], bool] | None = None,
        listed: Mapping[ProcessId, bool] | None = None,
        ahead: memory.CommandsAhead | None = None,
    ) -> None:
        self.tracked_jobs = tracked_jobs
        self._persons_policy = policy if by_person else None
        self._devices = policy.devices
        self.writers = {each.job.key: RecordWriter(each.spool, each.job) for each in tracked_jobs}
        self.fates: dict[str, list[Fate]] = {key: [] for key in self.writers}
        self.waiting_mounts: dict[str, tuple[str, ...]] = {}  # as residue/mounts.py notes them
        self.kept_files: dict[str, tuple[str, ...]] = {}  # what ties those that were not removed
        self.unreached: dict[str, tuple[str, ...]] = {}
        self.was_cut_short = False
        self.still_forking: Collection[str] = ()  # as in `Stages`
        # Pids that the caller knows as the job's own. They and what they run are no leak.
        self.own: Collection[int] = ()
        self.had_term: Collection[ProcessId] = ()  # from the scheduler
        self._survivors = shared_memory.Survivors(self.writers.keys(), self._write_signals)
        self._write_as_it_goes = write_as_it_goes
        self._unwritten_since: float | None = None  # the time of a signal that the record lacks
        self.modes = {
            each.job.key: ENFORCE if by_person else current_mode.mode_of(each, policy)
            for each in tracked_jobs
        }
        now = proc.now_ticks()
        # No hook saw the end of what only `reap` names. It is then timed as in `ps`.
        seen = (t for t in tracked_jobs if not by_person or t.state != job_files.RUNNING)
        self._spared = {each.job.key: job_files.spared_of(each, now) for each in seen}
        callers = callers or own_callers()
        orders = Orders(policy, self.modes, dry_run, callers, self._spared, main, listed or {})
        self.servers: ServerSearch | None = None
        self._is_doomed = is_doomed or (lambda p: main != 0 and main in (p.pid, p.pgid, p.sid))
        jobs = [each.job for each in tracked_jobs]
        self.search = Search(jobs, orders, revise, self._hand_over, self._is_doomed)
        if not dry_run:
            self.search.logins_met.release(self.search.jobs)
        self.verdicts = self.search.look()
        self._visible = _by_job(each for each in self.verdicts if not each.process.is_hidden)

        # The owner reads the record, so other accounts' command lines stay out of it.
        owned = [v.process for v in reversed(self.verdicts) if self.search.is_owners(v)]
        wanted = owned[: entries.MAX_LEFTOVERS]
        self.commands = ahead.of(wanted) if ahead else memory.commands(wanted)
        self._unread = {p.id for p in wanted if p.id not in self.commands and proc.current(p.id)}

    def _hand_over(self, leftovers: list[Verdict]) -> dict[int, Exemption]:
        from jobreaper.reaping.server_search import ServerSearch  # a clean job has no use for it

        self.servers = self.servers or ServerSearch(self.search.jobs, self._is_doomed)
        return self.servers.exemptions(leftovers)

    # Before the signals.

    def observes(self, job: Job) -> bool:
        return self.modes[job.key] != ENFORCE

    def shared_memory_of(self, job: Job) -> list[str]:
        """With the temporary files that its processes hold."""
        return shared_memory.held_by(job, self._members(job)[: entries.MAX_LEFTOVERS])

    def mounts_of(self, job: Job) -> list[str]:
        if not (self._members(job) and proc.fuse_mounts(job.uid)):
            return []
        from jobreaper.residue import mounts  # most jobs have none

        older = next(t.older_mounts for t in self.tracked_jobs if t.job.key == job.key)
        return mounts.served_by(job, self._members(job), self.commands, older or ())

    def held_by(self, job: Job) -> list[str]:
        return [*self.shared_memory_of(job), *self.mounts_of(job)]

    def _members(self, job: Job) -> list[Process]:
        return [each.process for each in self._visible[job.key] if each.is_the_jobs]

    def add_start(
        self, tracked: TrackedJob, *, at: int, forwarding: job_start.Forwarding = ()
    ) -> None:
        """For a job that no hook saw start. `at` is in ticks."""
        self.writers[tracked.job.key].add_stamped([job_start.late_start(tracked, forwarding, at)])

    def add_tree(self, kind: str, **fields: object) -> None:
        for job in (tracked.job for tracked in self.tracked_jobs):
            tree = entries.tree(job_start.supervising(job) + self._members(job), self.commands)
            self.writers[job.key].add(kind, **fields, **tree)

    # The signals.

    def signal(
        self,
        *,
        main: int = 0,
        launchers_elsewhere: bool = False,
        call_nodes_of: Sequence[TrackedJob] = (),
        within: float = float("inf"),
    ) -> None:
        """Runs the first job's stages on all. Other nodes follow once this one has been warned.

        What descends from `main` was still in the job's tree, and so was not left behind.
        The waits before KILL are shortened to end `within` so many seconds.
        """
        others = {}
        for tracked in (each for each in call_nodes_of if each.unreached or each.job.nodes[1:]):
            from jobreaper.cluster.other_nodes import OtherNodes  # most jobs have one node

            others[tracked.job.key] = OtherNodes(tracked, observe=self.observes(tracked.job))

        def call_others() -> None:
            for each in others.values():
                each.begin()

        if self.verdicts:
            # The other nodes are waited for, however quickly this one is done.
            write_signals = partial(self._write_signals, after=0.0 if others else _QUICK_END)
            self._run_stages(main, launchers_elsewhere, within, call_others, write_signals)
        self.record_servers()
        last_alive = proc.uptime() if any(each.permit for each in self.verdicts) else 0.0
        call_others()  # unless the stages have done so
        for key, each in others.items():
            if fields := each.finish(last_alive):
                self.unreached[key] = tuple(node["node"] for node in fields["unreached"])
                if fields["reached"] or not each.is_retry:
                    self.writers[key].add("nodes", **fields)

    def detached(self, processes: Iterable[Process], main: int = 0) -> set[ProcessId]:
        return _detached(processes, {main, *self.own} - {0})

    def record_servers(self) -> None:
        if self.servers:
            from jobreaper.lifecycle import server_records

            for job in self.search.jobs:
                ended = 0 if self.observes(job) else self.search.looked
                writer, fates = self.writers[job.key], self.fates[job.key]
                server_records.add(job, self.servers, writer, fates, stages_ended=ended)

    def _run_stages(
        self,
        main: int,
        launchers_elsewhere: bool,
        within: float,
        once_warned: Callable[[], None],
        while_waiting: Callable[[], None],
    ) -> None:
        from jobreaper.lifecycle.measures import Measures  # a clean job has no use for these
        from jobreaper.reaping.stages import Stages

        began = clock.now()
        detached = self.detached((each.process for each in self.verdicts), main)
        left = [each for each in self.verdicts if each.is_the_jobs and each.process.id in detached]
        measures = Measures(left, self._devices, within)
        within = max(0.0, within - (clock.now() - began))

        first = self._persons_policy or self.tracked_jobs[0]
        known_stuck = {identity for tracked in self.tracked_jobs for identity in tracked.stuck}
        stages = Stages(
            self.search,
            first.stages,
            first.launchers,
            self._add_signal,
            program_stages=first.program_stages,
            known_stuck=known_stuck,
            had_term=self.had_term,
            once_warned=once_warned,
            while_waiting=while_waiting,
        )
        for fate in stages.run(launchers_elsewhere=launchers_elsewhere, within=within):
            self.fates[fate.verdict.job.key].append(fate)
        self.was_cut_short, self.still_forking = stages.was_cut_short, stages.still_forking
        for key, fates in self.fates.items():
            if new := [fate for fate in fates if fate.verdict.process.id not in known_stuck]:
                self._add_fates(self.writers[key], new, main, measures)
            if key in self.still_forking:
                self.writers[key].add("unchecked", reason=_STILL_FORKING)

    def _add_signal(self, stage: Stage, reached: list[Verdict]) -> None:
        for key, verdicts in _by_job(reached).items():
            pids = [verdict.process.pid for verdict in verdicts]
            sent = verdicts[0].permit is not None
            self.writers[key].add(
                "signal", **entries.signal(stage.signal, stage.to, pids, sent=sent)
            )
            if sent and self._unwritten_since is None:
                self._unwritten_since = clock.now()

    def _write_signals(self, after: float = 0.0) -> None:
        """Once one is so many seconds old. The record then has it, should the hook be killed."""
        since = self._unwritten_since
        if self._write_as_it_goes and since is not None and clock.now() >= since + after:
            self.flush()

    def _add_fates(
        self, writer: RecordWriter, fates: list[Fate], main: int, measures: Measures
    ) -> None:
        detached = self.detached((fate.verdict.process for fate in fates), main)
        visible = (fate for fate in fates if not fate.verdict.process.is_hidden)
        # Leaks come before the job's own tree, so that a later run lists the same ones.
        ranked = (
            sorted(visible, key=lambda fate: fate.verdict.process.id not in detached)
            if main or self.own
            else list(visible)
        )
        ranked.sort(key=lambda fate: _MOST_TELLING_FIRST.index(fate.outcome))
        listed = ranked[: entries.MAX_LEFTOVERS]
        for fate in listed:
            is_detached = fate.verdict.process.id in detached
            fields = entries.leftover(fate, self.commands, detached=is_detached)
            writer.add("leftover", **fields, **measures.of(fate))
        unread = sorted(each.pid for each in self._unread | self.search.logins_met.unread)
        hidden = (fate for fate in fates if fate.verdict.process.is_hidden)
        omitted = [*ranked[entries.MAX_LEFTOVERS :], *hidden]
        writer.add(
            "reaped",
            fates=count(fates),
            omitted=len(omitted),
            omitted_leaks=measures.summed([each for each in omitted if _is_leak(each, detached)]),
            unread=unread[: entries.MAX_PIDS],
        )

    # After the signals.

    def clear_mounts(self, tracked: TrackedJob, held: Collection[str]) -> None:
        job = tracked.job
        new = {each.key for each in proc.fuse_mounts(job.uid)} - {*(tracked.older_mounts or ())}
        if not (new or any(each.startswith(MOUNT_NOTE) for each in held)):
            return
        from jobreaper.residue import mounts

        outcome = mounts.settle(tracked, held, self._survivors, detach=not self.observes(job))
        self.waiting_mounts[job.key] = outcome.notes
        if outcome.entries:
            self.writers[job.key].add("mounts", mounts=outcome.entries)

    def clear_files(
        self, tracked: TrackedJob, policy: Policy, held: Collection[str], top_pid: int
    ) -> None:
        """Nothing is removed while a process is exempt, as it may yet open any of them.

        `held` is what its processes held before these stages.
        """
        job, policy = tracked.job, policy.for_queue(tracked.job.queue)
        pids = {top_pid, *self._pids(job)} - {0}
        may_remove = not (self.observes(job) or self.may_have_survivors(job))
        shared = shared_memory.settle(
            tracked, pids, held, self._survivors, remove=may_remove and policy.remove_ipc
        )
        found = []
        made = [each for each in shared_memory.new_files(job) if each.name != tracked.scratch]
        if made or any(each.startswith(PATH_NOTE) for each in (*held, *tracked.held_ipc)):
            from jobreaper.residue import temporary_files

            folders = shared_memory.folders_to_clear(policy) if may_remove else []
            others = self._survivors.outside(job, pids)
            found = temporary_files.settle(tracked, made, pids, held, others, remove_in=folders)
        if any(each["tie"] and not each["removed"] for each in (*shared, *found)):
            locks = (PATH_NOTE + each["name"] for each in found if each["tie"] == "pid")
            earlier = (each for each in tracked.held_ipc if not each.startswith(MOUNT_NOTE))
            self.kept_files[job.key] = tuple(sorted({*earlier, *held, *locks}))
        shared += (each for each in found if each["name"].startswith(f"{ipc.FILES}/"))
        temporary = [each for each in found if each not in shared]
        for kind, objects in (("shared", shared), ("temporary", temporary)):
            if tracked.state == job_files.ENDED:  # the record has the rest already
                objects = [each for each in objects if each["removed"]]
            if objects:
                self.writers[job.key].add(kind, objects=objects[: shared_memory.MAX_OBJECTS])

    def may_have_another_job(self, job: Job) -> bool:
        return self._survivors.may_have_job(job.uid)

    def _pids(self, job: Job) -> set[int]:
        return {f.verdict.process.pid for f in self.fates[job.key] if f.verdict.is_the_jobs}

    def counts(self, job: Job) -> dict[str, int]:
        return count(self.fates[job.key])

    def may_have_survivors(self, job: Job) -> bool:
        return bool(self.stuck(job) or self.exempted(job)) or job.key in self.still_forking

    def stuck(self, job: Job) -> tuple[ProcessId, ...]:
        return tuple(f.verdict.process.id for f in self.fates[job.key] if f.outcome == STUCK)

    def exempted(self, job: Job) -> list[Verdict]:
        return [fate.verdict for fate in self.fates[job.key] if fate.verdict.exemption]

    def spared(self, job: Job) -> Spared | None:
        """What later looks must know of the processes that the policy's entries have spared."""
        by_entry = defaultdict(set)
        for verdict in self.exempted(job):
            if (exemption := verdict.exemption) and exemption.entry:
                by_entry[exemption.entry].update([verdict.process.id] * exemption.is_sure)
        if not by_entry or not (earlier := self._spared.get(job.key)):
            return None
        stages_ended = 0 if self.observes(job) else earlier.stages_ended or self.search.looked
        processes = {name: frozenset(each) for name, each in by_entry.items() if each}
        return Spared(earlier.job_ended, stages_ended, processes)

    def left_behind(self, job: Job) -> bool:
        events = self.writers[job.key].events
        return any(event.get("detached") and event["fate"] != SPARED for event in events)

    def flush(self) -> None:
        self._unwritten_since = None
        for writer in self.writers.values():
            writer.flush()


def count(fates: Iterable[Fate]) -> dict[str, int]:
    counts = Counter(fate.outcome for fate in fates)
    return {outcome: counts[outcome] for outcome in _MOST_TELLING_FIRST}


def _by_job(verdicts: Iterable[Verdict]) -> defaultdict[str, list[Verdict]]:
    grouped = defaultdict(list)
    for verdict in verdicts:
        grouped[verdict.job.key].append(verdict)
    return grouped


def _is_leak(fate: Fate, detached: Collection[ProcessId]) -> bool:
    process, exemption = fate.verdict.process, fate.verdict.exemption
    by_entry = bool(exemption and exemption.entry)
    return is_leak(fate.outcome, detached=process.id in detached, by_entry=by_entry)


def _detached(processes: Iterable[Process], tops: Collection[int]) -> set[ProcessId]:
    if not tops:
        return {process.id for process in processes}
    attached = set(tops)
    detached = set()
    for process in sorted(processes, key=eldest_first):
        if process.pid in tops or process.ppid in attached:
            attached.add(process.pid)
        else:
            detached.add(process.id)
    return detached
