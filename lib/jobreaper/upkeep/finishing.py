"""A sweep's work on jobs: start and end them where no hook did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from jobreaper import lifecycle, schedulers
from jobreaper.cluster import spread, visit
from jobreaper.errors import Failure
from jobreaper.harvest import Harvest
from jobreaper.kernel import cgroup, network, proc
from jobreaper.logins import judge
from jobreaper.model import OBSERVED, STUCK, Job, ProcessId
from jobreaper.policy import ENFORCE, OBSERVE, Policy
from jobreaper.report import story, text
from jobreaper.schedulers import standing, wired
from jobreaper.spool import live
from jobreaper.spool.journal import Journal
from jobreaper.spool.live import Watch
from jobreaper.upkeep.census import ROGUE, Census
from jobreaper.upkeep.memo import Deed, Memo

_MOST_LOOK_UPS = 5  # each may read all of the accounting
_ASK_AGAIN_AFTER = 900.0


def start_records(policy: Policy, deeds: list[Deed], *, dry_run: bool) -> list[Watch]:
    """For the schedulers that run no hook of root's."""
    begun = []
    for name in filter(_has_no_hooks, filter(wired.has, schedulers.NAMES)):
        presence = schedulers.module(name, "presence")
        try:
            begun += presence.start_records(policy, dry_run=dry_run)
        except (Failure, OSError) as error:
            doubt = f"not every job of {name}'s has a record: {error}"
            deeds.append(Deed(None, doubt, undone=True))
    return begun


class Finisher:
    """Adds what it does to `deeds`."""

    def __init__(
        self, census: Census, policy: Policy, memo: Memo, deeds: list[Deed], *, dry_run: bool
    ) -> None:
        self._census = census
        self._policy = policy
        self._memo = memo
        self._deeds = deeds
        self._dry_run = dry_run
        self._rogues: dict[str, set[ProcessId]] = defaultdict(set)
        for entry in self._census.entries:
            if entry.job and entry.verdict == ROGUE:
                self._rogues[entry.job.key].add(entry.process.id)
        self._short_of_nodes: list[Job] = []

    def mend_supervisors(self) -> None:
        watches = [
            watch
            for watch in self._census.watches
            if watch.job.scheduler in schedulers.NAMES and watch.job.boot_id == proc.boot_id()
        ]
        stopped = {
            entry.process.ppid for entry in self._census.entries if entry.process.state == "T"
        }
        stopped |= {
            entry.process.pid for entry in self._census.entries if entry.process.state == "T"
        }
        for watch in watches:
            if stopped.isdisjoint(each.pid for each in watch.job.supervisors[1:]):
                continue
            with live.claim([watch.job.key]) as claimed:  # a helper that stops it has the claim
                presence = schedulers.module(watch.job.scheduler, "presence")
                if claimed and self._dry_run:
                    self._deeds.append(Deed(watch.job.label, "would continue a stopped supervisor"))
                elif claimed and (done := presence.mend(watch)):
                    lifecycle.note_fault(watch, self._policy, "supervisor_continued", done)
                    self._deeds.append(Deed(watch.job.label, done))

    def finish_watched(self, begun: Sequence[Watch]) -> None:
        """`begun` are the watches that this sweep started, which a dry run has not saved."""
        over = self._census.with_standing(standing.OVER)
        with live.claim(watch.job.key for watch in over) as claimed:
            # A hook may have come for one since the census.
            unchanged = [w for w in over if w.job.key in claimed and live.load(w.job.key) == w]
            alike: dict[object, list[Watch]] = defaultdict(list)
            unsaved = [watch for watch in begun if self._dry_run and watch.job.until]
            due = map(self._as_now, filter(self._needs_finishing, [*unchanged, *unsaved]))
            for watch in filter(None, map(self._in_place_of_end_hook, due)):
                alike[lifecycle.observes(watch, self._policy), watch.stages].append(watch)
            for watches in alike.values():
                self._finish(watches)
            if calls := [each for each in map(self._call_on_other_nodes, unchanged) if each]:
                self._finish(calls)
        for watch in self._census.with_standing(standing.UNKNOWN):
            doubt = "its supervisor is gone, but the scheduler has not let go of it"
            self._deeds.append(Deed(watch.job.label, doubt, undone=True))

    def _in_place_of_end_hook(self, watch: Watch) -> Watch | None:
        """Records the end of a job that has no hook for it. None if it left nothing to reap."""
        is_open = watch.state == live.RUNNING and watch.job.boot_id == proc.boot_id()
        if not (is_open and _has_no_hooks(watch.job.scheduler)):
            return watch
        if self._dry_run:
            return watch if Harvest([watch], ending=False).verdicts else None
        ending = schedulers.module(watch.job.scheduler, "coroner").ending(watch)
        journal = Journal(watch.spool, watch.job)
        journal.add_stamped(ending.facts)
        journal.flush()
        waits = lifecycle.end_part(watch, self._policy, ending._replace(facts=()))
        return live.load(watch.job.key) if waits else None

    def _call_on_other_nodes(self, lost: Watch) -> Watch | None:
        """For a job whose first node never told the others of its end."""
        job = lost.job
        others = tuple(node for node in job.nodes if not network.is_among(job.node, [node]))
        was_told = lost.has_spread or lost.state not in (live.RUNNING, live.TERMINATED)
        if (
            was_told
            or not (others and job.first_node and lost.ssh_timeout)
            or job.boot_id != proc.boot_id()
        ):
            return None
        if self._dry_run or lifecycle.observes(self._as_now(lost), self._policy):
            return None
        # Logins that are younger than the last sign of this attempt may be a later attempt's.
        last_seen = self._census.taken if self._census.is_confirmed_over(job) else self._memo.swept
        until = max(job.start, int(last_seen * proc.TICKS_PER_SECOND))
        kept = live.load(job.key) or lost._replace(state=live.ENDED)
        return kept._replace(job=job._replace(group=0, until=until), unreached=others)

    def _needs_finishing(self, watch: Watch) -> bool:
        """One that is closed is looked at again only if there is news of it."""
        if watch.state != live.ENDED or watch.job.boot_id != proc.boot_id() or watch.unreached:
            return True
        rogues = self._rogues[watch.job.key]
        if not rogues:  # a site's daemon may keep its cgroup
            return bool(watch.stuck) or not cgroup.members(watch.job.cgroup)
        if lifecycle.observes(self._as_now(watch), self._policy):
            return False
        if rogues == set(watch.stuck):
            self._deeds.append(Deed(watch.job.label, f"{len(rogues)} still STUCK", undone=True))
            return False
        return True

    def _as_now(self, watch: Watch) -> Watch:
        if watch.job.scheduler not in schedulers.NAMES:
            return watch
        presence = schedulers.module(watch.job.scheduler, "presence")
        if presence.mode_of(watch.job.queue) == OBSERVE:
            watch = watch._replace(mode=OBSERVE)
        return watch if watch.job.until else presence.lost(watch)

    def _finish(self, watches: Sequence[Watch]) -> None:
        harvest = Harvest(watches, ending=not self._dry_run)
        if self._dry_run:
            for watch in watches:
                count = sum(
                    v.job.key == watch.job.key and not v.objection for v in harvest.verdicts
                )
                verb = "observe" if lifecycle.observes(watch, self._policy) else "reap"
                self._deeds.append(
                    Deed(watch.job.label, f"would {verb} {_processes(count)}", undone=True)
                )
            return
        lifecycle.conclude(
            harvest, self._policy, lifecycle.Ending(lifecycle.SUPERVISOR_LOST), retry=True
        )
        for watch in watches:
            self._tell(watch, harvest)
            if _has_login_from_elsewhere(watch.job, harvest) and not live.load(watch.job.key):
                self._short_of_nodes.append(watch.job)

    def _tell(self, watch: Watch, harvest: Harvest) -> None:
        fates = harvest.counts(watch.job)
        kept = live.load(watch.job.key)
        was_missed = watch.state != live.ENDED and not _has_no_hooks(watch.job.scheduler)
        news = [
            "its end hook never came" if was_missed else "",
            story.outcome(fates)
            if watch.state != live.ENDED or fates["ended"] or fates[STUCK]
            else "",
            "no longer stuck" if watch.stuck and not fates[STUCK] else "",
        ]
        if watch.job.boot_id != proc.boot_id():
            news = ["closed: the node has been rebooted"]
        elif watch.unreached:
            left = kept.unreached if kept else ()
            news.append(
                f"{' '.join(left)} still not reached" if left else "its other nodes reached"
            )
        if any(news):
            undone = bool(fates[STUCK] or fates[OBSERVED] or (kept and kept.unreached))
            self._deeds.append(Deed(watch.job.label, "; ".join(filter(None, news)), undone))

    def finish_logins(self) -> None:
        """On a node that the job's first node did not reach, or that the job was not given."""
        now = proc.uptime()
        asked = {key: at for key, at in self._memo.asked.items() if now - at < _ASK_AGAIN_AFTER}
        self._memo.asked = asked
        due = [
            job
            for job in (*self._short_of_nodes, *self._census.logins_of_unwatched())
            if job.key not in asked
            and self._policy.mode == ENFORCE
            and ENFORCE in schedulers.module(job.scheduler, "presence").modes()
        ]
        for named in due[:_MOST_LOOK_UPS]:
            try:
                self._finish_logins_of(named)
            except (Failure, OSError) as error:
                self._deeds.append(Deed(named.label, f"its logins are left: {error}", undone=True))
            asked[named.key] = now

    def _finish_logins_of(self, named: Job) -> None:
        history = schedulers.module(named.scheduler, "history")
        past = history.look_up(named.label, named.id, named.task)
        if not past or past.running is not False or past.job.uid != named.uid:
            raise Failure("the scheduler does not confirm that it was hers, and is over")
        mode = schedulers.module(named.scheduler, "presence").mode_of(past.job.queue)
        if mode != ENFORCE or self._policy.for_queue(past.job.queue).mode != ENFORCE:
            return  # `ps` shows them, and `reap` ends them
        if self._dry_run:
            self._deeds.append(Deed(past.job.label, "would reap its ssh logins", undone=True))
            return
        # It may have been started again since it was looked up: that attempt's logins are younger.
        request = {
            "job": spread.portable(past.job),
            "age": proc.uptime() - proc.ticks_at(past.started) / proc.TICKS_PER_SECOND,
            "ended_ago": proc.uptime() - self._census.taken,
            "stages": self._policy.for_queue(past.job.queue).stages,
            "observe": False,
            "only_if_tied": True,
        }
        fates = visit.end(request, self._policy, log_finds=True)["fates"]
        if fates["ended"] or fates[STUCK]:
            outcome = f"ssh logins: {story.outcome(fates)}"
            self._deeds.append(Deed(past.job.label, outcome, undone=bool(fates[STUCK])))


def _has_no_hooks(scheduler: str) -> bool:
    """None that runs as root: its records are ours to start and to end."""
    return scheduler in schedulers.NAMES and hasattr(
        schedulers.module(scheduler, "presence"), "start_records"
    )


def _has_login_from_elsewhere(job: Job, harvest: Harvest) -> bool:
    """Its start hook may not have been told of all its nodes. The scheduler knows them."""
    return job.scheduler in schedulers.NAMES and any(
        fate.verdict.objection == judge.FROM_ELSEWHERE for fate in harvest.fates[job.key]
    )


def _processes(count: int) -> str:
    return text.counted(count, "process", "processes")
