"""`sweep`: do what no hook came to do. It may run beside a hook; each job is claimed first."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence

from jobreaper import lifecycle, log, schedulers
from jobreaper.cluster import spread, visit
from jobreaper.errors import Failure
from jobreaper.harvest import Harvest
from jobreaper.kernel import cgroup, network, proc, witness
from jobreaper.logins import claims, judge
from jobreaper.model import OBSERVED, STUCK, Job, ProcessId
from jobreaper.policy import ENFORCE, OBSERVE, Policy
from jobreaper.report import story, text
from jobreaper.residue import scratch
from jobreaper.schedulers import standing, wired
from jobreaper.spool import expiry, live
from jobreaper.spool.journal import Journal
from jobreaper.spool.live import Watch
from jobreaper.upkeep import enforcement, metrics, portraits, snapshots
from jobreaper.upkeep.census import LIVE, ROGUE, UNKNOWN, Census
from jobreaper.upkeep.memo import Deed, Memo

_PATIENCE = 60.0
_MOST_LOGGED = 20
_MOST_LOOK_UPS = 5  # each may read all of the accounting
_ASK_AGAIN_AFTER = 900.0


def run(policy: Policy, *, dry_run: bool) -> list[Deed]:
    if os.geteuid() != 0:
        raise Failure("this needs root; `jobreaper ps --rogue` does not")
    with live.claim([] if dry_run else ["sweep"], _PATIENCE) as claimed:
        if not claimed and not dry_run:
            raise Failure("another sweep is still at work")
        deeds = _Sweep(policy, dry_run).run()
    # A timer shows nobody its output.
    if undone := [deed._asdict() for deed in deeds if deed.undone and not dry_run]:
        log.write(policy.log, "warning", "sweep_left_undone", undone=undone[:_MOST_LOGGED])
    return deeds


class _Sweep:
    def __init__(self, policy: Policy, dry_run: bool) -> None:
        self._policy = policy
        self._dry_run = dry_run
        self._deeds: list[Deed] = []
        self._begun = self._start_records()
        self._census = Census()
        self._rogues: dict[str, set[ProcessId]] = defaultdict(set)
        for entry in self._census.entries:
            if entry.job and entry.verdict == ROGUE:
                self._rogues[entry.job.key].add(entry.process.id)
        self._short_of_nodes: list[Job] = []
        self._memo = Memo.load()
        self._deeds += [Deed(None, doubt, undone=True) for doubt in self._census.doubts]

    def run(self) -> list[Deed]:
        # No step may keep the others from their work, least of all on a full disk.
        for step in (
            self._mend_supervisors,
            self._finish_watched,
            self._finish_logins,
            self._keep_to_rules,
            self._take_snapshots,
            self._hear_witness,
            self._tidy_spool,
            self._tidy_claims,
            self._tidy_scratch,
            self._write_metrics,
            self._save_memo,
        ):
            try:
                step()
            except (Failure, OSError) as error:
                self._deeds.append(Deed(None, str(error), undone=True))
        return self._deeds

    def _start_records(self) -> list[Watch]:
        """For the schedulers that run no hook of root's."""
        begun = []
        for name in filter(_has_no_hooks, filter(wired.has, schedulers.NAMES)):
            presence = schedulers.module(name, "presence")
            try:
                begun += presence.start_records(self._policy, dry_run=self._dry_run)
            except (Failure, OSError) as error:
                doubt = f"not every job of {name}'s has a record: {error}"
                self._deeds.append(Deed(None, doubt, undone=True))
        return begun

    def _with_standing(self, wanted: str) -> list[Watch]:
        return [w for w in self._census.watches if self._census.standings[w.job.key] == wanted]

    def _mend_supervisors(self) -> None:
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

    def _finish_watched(self) -> None:
        over = self._with_standing(standing.OVER)
        with live.claim(watch.job.key for watch in over) as claimed:
            # A hook may have come for one since the census.
            unchanged = [w for w in over if w.job.key in claimed and live.load(w.job.key) == w]
            alike: dict[object, list[Watch]] = defaultdict(list)
            unsaved = [watch for watch in self._begun if self._dry_run and watch.job.until]
            due = map(self._as_now, filter(self._needs_finishing, [*unchanged, *unsaved]))
            for watch in filter(None, map(self._in_place_of_end_hook, due)):
                alike[lifecycle.observes(watch, self._policy), watch.stages].append(watch)
            for watches in alike.values():
                self._finish(watches)
            if calls := [each for each in map(self._call_on_other_nodes, unchanged) if each]:
                self._finish(calls)
        for watch in self._with_standing(standing.UNKNOWN):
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

    def _finish_logins(self) -> None:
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

    def _keep_to_rules(self) -> None:
        self._deeds += enforcement.run(
            self._census, self._policy, self._memo, dry_run=self._dry_run
        )

    def _take_snapshots(self) -> None:
        if not self._dry_run:
            members = [e for e in self._census.entries if e.verdict in (LIVE, UNKNOWN)]
            snapshots.take(self._with_standing(standing.LIVE), members, self._memo)

    def _hear_witness(self) -> None:
        if self._dry_run:
            return
        if not self._policy.signal_witness:
            witness.turn_off()
        elif witness.turn_on():
            snapshots.note_signals(
                self._with_standing(standing.LIVE), self._census.entries, self._memo
            )

    def _tidy_spool(self) -> None:
        spool, watches = self._policy.spool, live.load_all()
        would = "would have " if self._dry_run else ""
        if self._memo.boot_id != proc.boot_id():
            if count := expiry.close_from_before_boot(spool, dry_run=self._dry_run):
                closed = text.counted(count, "record")
                self._deeds.append(Deed(None, f"{would}closed {closed} from before the last boot"))
            self._memo.boot_id = proc.boot_id()
        if count := expiry.write_refused_ends(dry_run=self._dry_run):
            closed = f"{would}closed {text.counted(count, 'record')}"
            self._deeds.append(Deed(None, f"{closed} whose end the spool had refused"))
        if count := expiry.expire(self._policy, watches, dry_run=self._dry_run):
            self._deeds.append(Deed(None, f"{would}expired {text.counted(count, 'record')}"))

    def _tidy_claims(self) -> None:
        if self._dry_run:
            return
        claims.reclaim_folders()
        for uid in claims.claimants():
            claims.prune(uid, self._census.logins_of(uid))

    def _tidy_scratch(self) -> None:
        links = scratch.abandoned(
            [watch.job for watch in live.load_all() if watch.state != live.ENDED]
        )
        if links and self._dry_run:
            self._deeds.append(
                Deed(None, f"would remove {text.counted(len(links), 'scratch folder')}")
            )
        elif links:
            left = scratch.catch_up(links, _PATIENCE)
            if removed := len(links) - len(left):
                self._deeds.append(Deed(None, f"removed {text.counted(removed, 'scratch folder')}"))
            for path in left:
                why = "a mount or another's folder in it, or just its size"
                self._deeds.append(
                    Deed(None, f"{path} is still in the trash beside it, for {why}", undone=True)
                )

    def _write_metrics(self) -> None:
        if self._policy.metrics_file and not self._dry_run:
            after = Census() if self._deeds and not self._census.doubts else self._census
            metrics.write(
                self._policy.metrics_file, portraits.draw(after, self._policy), after.doubts
            )

    def _save_memo(self) -> None:
        if not self._dry_run:
            self._memo.swept = self._census.taken
            self._memo.save()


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
