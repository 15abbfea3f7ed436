"""One run of the stages over some watched jobs, written to their records as it goes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from jobreaper.beginning import supervising
from jobreaper.kernel import memory, proc
from jobreaper.light_typing import TYPE_CHECKING
from jobreaper.model import (
    ENDED,
    OBSERVED,
    SPARED,
    STUCK,
    Fate,
    Job,
    Process,
    ProcessId,
    Stage,
    Verdict,
)
from jobreaper.residue import shared
from jobreaper.search import Revise, Search, Skip, skip_none
from jobreaper.spool import entries
from jobreaper.spool.journal import Journal
from jobreaper.spool.live import Watch

if TYPE_CHECKING:
    from jobreaper.cluster.spread import OtherNodes

_MOST_TELLING_FIRST = (STUCK, SPARED, OBSERVED, ENDED)


class Harvest:
    """The jobs share the first one's stages. Making one takes the first look."""

    def __init__(
        self,
        watches: Sequence[Watch],
        skip: Skip = skip_none,
        *,
        revise: Revise | None = None,
        ending: bool = True,
        write_as_it_goes: bool = True,
    ) -> None:
        self._write_as_it_goes = write_as_it_goes
        self.watches = watches
        self.journals = {watch.job.key: Journal(watch.spool, watch.job) for watch in watches}
        self.fates: dict[str, list[Fate]] = {key: [] for key in self.journals}
        self.unreached: dict[str, tuple[str, ...]] = {}
        self.search = Search([watch.job for watch in watches], skip, revise)
        if ending:
            self.search.book.release(self.search.jobs)
        self.verdicts = self.search.look()
        self._by_job = _by_job(self.verdicts)
        # The owner reads the record, so other accounts' command lines stay out of it.
        owned = [v.process for v in reversed(self.verdicts) if v.process.uid == v.job.uid]
        wanted = owned[: entries.MAX_LEFTOVERS]
        self.commands = memory.commands(wanted)
        self._unread = {p.id for p in wanted if p.id not in self.commands and proc.current(p.id)}

    def held(self, job: Job) -> list[str]:
        """The shared memory that the job's processes hold. Ask before the stages."""
        members = [v.process for v in self._by_job[job.key] if not v.objection]
        return shared.held_by(job, members[: entries.MAX_LEFTOVERS])

    def add_tree(self, kind: str, **fields: object) -> None:
        for watch in self.watches:
            members = [verdict.process for verdict in self._by_job[watch.job.key]]
            tree = entries.tree(supervising(watch.job) + members, self.commands)
            self.journals[watch.job.key].add(kind, **fields, **tree)

    def reap(
        self,
        *,
        observe: bool,
        main: int = 0,
        launchers_elsewhere: bool = False,
        spread: Sequence[Watch] = (),
    ) -> None:
        """What descends from `main` was still in the job's tree, and so not left behind.

        The other nodes of the watches in `spread` follow as soon as this one has been warned.
        """
        others = {}
        for watch in (each for each in spread if each.unreached or each.job.nodes[1:]):
            from jobreaper.cluster.spread import OtherNodes

            others[watch.job.key] = OtherNodes(watch, observe=observe)
        if self.verdicts:
            self._reap_here(observe, main, launchers_elsewhere, list(others.values()))
        last_alive = proc.uptime() if self.verdicts and not observe else 0.0
        for each in others.values():
            each.begin()
        for key, each in others.items():
            if fields := each.finish(last_alive):
                self.unreached[key] = tuple(node["node"] for node in fields["unreached"])
                if fields["reached"] or not each.is_retry:
                    self.journals[key].add("nodes", **fields)

    def _reap_here(
        self, observe: bool, main: int, launchers_elsewhere: bool, others: list[OtherNodes]
    ) -> None:
        from jobreaper.reaper import Reaper  # a job that ends clean has no use for it

        plan = self.watches[0]
        known_stuck = {identity for watch in self.watches for identity in watch.stuck}

        def call_others() -> None:
            for each in others:
                each.begin()

        reaper = Reaper(
            self.search,
            plan.stages,
            plan.launchers,
            lambda stage, reached: self._note_signal(stage, reached, sent=not observe),
            observe=observe,
            known_stuck=known_stuck,
            once_warned=call_others,
        )
        for fate in reaper.run(launchers_elsewhere=launchers_elsewhere):
            self.fates[fate.verdict.job.key].append(fate)
        for key, fates in self.fates.items():
            if news := [fate for fate in fates if fate.verdict.process.id not in known_stuck]:
                self._note_fates(self.journals[key], news, main)

    def counts(self, job: Job) -> dict[str, int]:
        return count(self.fates[job.key])

    def stuck(self, job: Job) -> tuple[ProcessId, ...]:
        return tuple(f.verdict.process.id for f in self.fates[job.key] if f.outcome == STUCK)

    def left_behind(self, job: Job) -> bool:
        events = self.journals[job.key].events
        return any(event.get("detached") and event["fate"] != SPARED for event in events)

    def flush(self) -> None:
        for journal in self.journals.values():
            journal.flush()

    def _note_signal(self, stage: Stage, reached: list[Verdict], *, sent: bool) -> None:
        for key, verdicts in _by_job(reached).items():
            pids = [verdict.process.pid for verdict in verdicts]
            fields = entries.signal(stage.signal, stage.to, pids, sent=sent)
            self.journals[key].add("signal", **fields)
        if self._write_as_it_goes:
            self.flush()

    def _note_fates(self, journal: Journal, fates: list[Fate], main: int) -> None:
        detached = _detached((fate.verdict.process for fate in fates), main)
        ranked = sorted(fates, key=lambda fate: _MOST_TELLING_FIRST.index(fate.outcome))
        for fate in ranked[: entries.MAX_LEFTOVERS]:
            is_detached = fate.verdict.process.id in detached
            journal.add("leftover", **entries.leftover(fate, self.commands, detached=is_detached))
        journal.add(
            "reaped",
            fates=count(fates),
            omitted=max(0, len(fates) - entries.MAX_LEFTOVERS),
            unread=sorted(each.pid for each in self._unread | self.search.book.unread)[
                : entries.MAX_PIDS
            ],
        )


def count(fates: Iterable[Fate]) -> dict[str, int]:
    counts = Counter(fate.outcome for fate in fates)
    return {outcome: counts[outcome] for outcome in _MOST_TELLING_FIRST}


def _by_job(verdicts: Iterable[Verdict]) -> defaultdict[str, list[Verdict]]:
    grouped = defaultdict(list)
    for verdict in verdicts:
        grouped[verdict.job.key].append(verdict)
    return grouped


def _detached(processes: Iterable[Process], main: int) -> set[ProcessId]:
    attached = {main}
    detached = set()
    for process in sorted(processes, key=lambda process: (process.start, process.pid)):
        if main and (process.pid == main or process.ppid in attached):
            attached.add(process.pid)
        else:
            detached.add(process.id)
    return detached
