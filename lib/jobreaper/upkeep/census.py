"""Every process of this node with its job and a verdict, from one pass and one question at most."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from jobreaper import attribution, marks, model, schedulers
from jobreaper.errors import Failure
from jobreaper.kernel import accounts, children, proc, scan, sessions
from jobreaper.light_typing import NamedTuple
from jobreaper.logins import judge
from jobreaper.logins.book import ANY_ADDRESS, Book
from jobreaper.model import Job, Process, Verdict
from jobreaper.schedulers import standing, wired
from jobreaper.schedulers.standing import OVER, Listed
from jobreaper.search import without_dead_anchor
from jobreaper.spool import live
from jobreaper.spool.live import Watch

ROGUE = "rogue"
UNKNOWN = "unknown"
UNTIED = "untied"
LIVE = "live"
LOGIN = "login"
SYSTEM = "system"
VERDICTS = (ROGUE, UNKNOWN, UNTIED, LIVE, LOGIN, SYSTEM)  # most telling first

_BY_STANDING = {standing.LIVE: LIVE, OVER: ROGUE, standing.UNKNOWN: UNKNOWN}
_QUESTION_PATIENCE = 3.0
_SAME_JOB_TICKS = 10 * proc.TICKS_PER_SECOND
_FILES_PATIENCE = 2.0


class Entry(NamedTuple):
    process: Process
    verdict: str
    job: Job | None = None
    evidence: tuple[str, ...] = ()
    remark: str = ""
    may_be_a_jobs: bool = False  # by evidence that conflicts, or that could not be read


class Census:
    def __init__(self, *, brief: bool = False) -> None:
        """With `brief`, no further evidence is read of a process that its cgroup ties to a job."""
        self.taken = proc.uptime()
        self.doubts: list[str] = []
        # Processes first: the job of each one seen had then begun, and has its watch.
        self._processes = scan.afresh(model.is_jobs_cgroup) if brief else scan.afresh()
        self.watches = live.load_all()
        if brief:
            self._read_where_cgroup_is_not_enough()
        self.standings = standing.of_watches(self.watches)
        self._listings: dict[str, dict[str, Listed] | None] = {}
        self._silences: dict[str, str] = {}
        self._settle_starts()
        uids = {process.uid for process in self._processes}
        self._book = Book(uids | {watch.job.uid for watch in self.watches})
        self._first_user = accounts.first_user_uid()
        boot_id = proc.boot_id()
        self._jobs = [self._evidence_of(w) for w in self.watches if w.job.boot_id == boot_id]
        self._ending = {watch.job.key for watch in self.watches if _is_being_reaped(watch)}
        self._add_unwatched()
        verdicts = self._attribute()
        self._book.learn(
            each
            for each in self._processes
            if each.pid not in verdicts and not each.of_kernel and not sessions.is_transport(each)
        )
        self._processes = self._book.annotated(self._processes)
        self._add_named()
        self._ask_about_watches()
        if self._book.has_evidence():
            verdicts = self._attribute()
        self._met = self._judge(verdicts)
        self.entries = [e for e in self._met if e.verdict != ROGUE or not self._left_in_time(e)]
        self.unread = self._book.unread

    def with_standing(self, wanted: str) -> list[Watch]:
        return [watch for watch in self.watches if self.standings[watch.job.key] == wanted]

    def logins_of_unwatched(self) -> list[Job]:
        """The jobs, known only by their logins' claims, that their scheduler no longer lists."""
        watched = {watch.job.key for watch in self.watches}
        jobs = {
            entry.job.key: entry.job
            for entry in self._met  # one that has left since may have a successor
            if entry.job and entry.job.key not in watched and model.LOGIN in entry.evidence
        }
        return [job for key, job in jobs.items() if self.standings[key] == OVER]

    def logins_of(self, uid: int) -> set[str]:
        """Those of which something lives: a process of hers, or the sshd that may start another."""
        hers = (process for process in self._processes if process.uid == uid)
        return {process.login or sessions.login_of(process) for process in hers}

    def _read_where_cgroup_is_not_enough(self) -> None:
        jobs = (watch.job for watch in self.watches)
        owners = {job.cgroup: job.uid for job in jobs if not job.shared_with_site_hooks}
        whole = (
            proc.with_evidence(each)
            if each.is_brief and owners.get(each.cgroup) != each.uid
            else each
            for each in self._processes
        )
        self._processes = list(filter(None, whole))

    def _attribute(self) -> dict[int, Verdict]:
        jobs = list(map(without_dead_anchor, self._jobs))
        return attribution.attribute(self._processes, jobs, logins=self._book.ties(jobs))

    def _evidence_of(self, watch: Watch) -> Job:
        is_lost = self.standings[watch.job.key] != standing.LIVE and not watch.job.until
        if is_lost and watch.job.scheduler in schedulers.NAMES:
            watch = schedulers.module(watch.job.scheduler, "presence").lost(watch)
        return watch.job

    def _add_unwatched(self) -> None:
        watched = {each for job in self._jobs for each in job.supervisors}
        parents = {each.pid for each in watched}
        others = [
            p
            for p in self._processes
            if p.uid == 0 and p.id not in watched and p.ppid not in parents
        ]

        names = {process.name for process in others}
        # Between two steps, a job's tag is all that shows of it.
        has_strange_tag = {p.tag for p in self._processes} - {0, *(job.tag for job in self._jobs)}

        def may_have_any(name: str) -> bool:
            adapter = schedulers.module(name)
            may_hide = has_strange_tag or getattr(adapter, "STARTS_UNSEEN", False)
            return not names.isdisjoint(adapter.SUPERVISORS) or bool(may_hide and wired.has(name))

        adapters = list(filter(may_have_any, schedulers.NAMES))

        def find() -> Iterable[dict[str, object]]:
            for name in adapters:
                for job in schedulers.module(name, "presence").unwatched(others):
                    yield job.to_json()

        try:
            for job in map(
                Job.from_json, children.stream(_FILES_PATIENCE, find) if adapters else ()
            ):
                self._book.read_claims(job.uid)
                is_over = job.until or (not job.supervisors and self.is_confirmed_over(job))
                self._add(job, OVER if is_over else standing.LIVE)
        except OSError as error:
            self.doubts.append(f"the scheduler's files on this node could not be read: {error}")

    def _add_named(self) -> None:
        """The jobs that processes or logins name, of which no hook here has told us."""
        known = {(job.uid, mark): job for job in self._jobs for mark in job.marks}
        here = {
            (job.uid, self._mark_of(job)): job
            for job in self._jobs
            if job.scheduler in schedulers.NAMES and self.standings[job.key] == standing.LIVE
        }
        groups = self._extra_groups() if self._book.named else {}
        for (uid, mark), name in self._book.named.items():
            former = known.get((uid, mark))
            if uid == 0 or (former and not former.until):
                continue
            local = here.get((uid, mark))
            is_here = local or self._is_here(name)
            listing = None if is_here else self._listing(name.scheduler)
            listed = listing.get(mark) if listing else None
            if former and not (is_here or listed or listing is None):
                continue  # its id is not running again
            job = Job(
                name.scheduler,
                name.id,
                uid,
                proc.boot_id(),
                former.until + 1 if former else 0,
                attempt=f"of-{uid}",
                task=name.task,
                label=local.label if local else listed.label if listed else name.label,
                node=proc.node_name(),
                nodes=listed.nodes if listed else (),
                addresses=() if listed else (ANY_ADDRESS,),
                marks=(mark,),
                trust_marks=True,
            )
            fate = (
                standing.LIVE
                if is_here or listed
                else standing.UNKNOWN
                if listing is None
                else OVER
            )
            self._add(job, fate)
            self._jobs += [job._replace(group=g, marks=()) for g in groups.get((uid, mark), ())]

    def _extra_groups(self) -> dict[tuple[int, str], set[int]]:
        """A nameless group that only one job's marked processes hold is that job's extra one."""
        holders = defaultdict(set)
        first_marked: dict[int, int] = {}
        for process in self._processes:
            for mark in marks.strong(process.marks):
                for group in process.groups:
                    holders[group].add((process.uid, mark))
                    first_marked[group] = min(process.start, first_marked.get(group, process.start))
        for process in self._processes:  # one of her usual groups is held outside the job too
            for group in first_marked.keys() & set(process.groups):
                if process.login or process.start < first_marked[group] - _SAME_JOB_TICKS:
                    holders[group].add((process.uid, ""))
        taken = {job.group for job in self._jobs if not job.until}
        sole = [group for group, jobs in holders.items() if len(jobs) == 1 and group not in taken]
        groups = defaultdict(set)
        for group in accounts.nameless_groups(sole):
            groups[holders[group].pop()].add(group)
        return groups

    def _settle_starts(self) -> None:
        """A job is listed from before its first hook. With no list, it counts as live."""
        for watch in (w for w in self.watches if self.standings[w.job.key] == standing.STARTING):
            key, listing = watch.job.key, self._listing_if_any(watch.job.scheduler)
            is_dropped = (
                listing is not None
                and self._mark_of(watch.job) not in listing
                # It may have begun meanwhile, and been suspended, which no list shows.
                and standing.of_watches([watch])[key] == standing.STARTING
            )
            self.standings[key] = OVER if is_dropped else standing.LIVE

    def _ask_about_watches(self) -> None:
        """Where the files here leave a doubt, the scheduler's list may settle it."""
        for watch in self.watches:
            job = watch.job
            if self.standings[job.key] != standing.UNKNOWN:
                continue
            if self.is_confirmed_over(job):
                self.standings[job.key] = OVER
            elif not job.supervisors and self._mark_of(job) in (
                self._listings.get(job.scheduler) or ()
            ):
                self.standings[job.key] = standing.LIVE  # it has had no supervisor to lose

    def is_confirmed_over(self, job: Job) -> bool:
        """By the scheduler, for any attempt on any node."""
        if not schedulers.module(job.scheduler, "presence").LISTS_EVERY_JOB:
            return False
        listing = self._listing(job.scheduler)
        return listing is not None and self._mark_of(job) not in listing

    def _is_here(self, name: marks.Name) -> bool:
        presence = schedulers.module(name.scheduler, "presence")
        try:
            return bool(children.within(_FILES_PATIENCE, lambda: presence.is_here(name)))
        except OSError:
            return True

    def _add(self, job: Job, fate: str) -> None:
        self._jobs.append(job)
        self.standings[job.key] = fate

    def _mark_of(self, job: Job) -> str:
        return str(schedulers.module(job.scheduler, "presence").mark_of(job))

    def _listing(self, scheduler: str) -> dict[str, Listed] | None:
        listing = self._listing_if_any(scheduler)
        if error := self._silences.pop(scheduler, ""):
            self.doubts.append(f"the scheduler could not be asked which jobs run: {error}")
        return listing

    def _listing_if_any(self, scheduler: str) -> dict[str, Listed] | None:
        if scheduler not in self._listings:
            self._listings[scheduler] = None
            try:
                listing = schedulers.module(scheduler, "presence").listing(_QUESTION_PATIENCE)
                self._listings[scheduler] = listing
            except (Failure, OSError) as error:
                self._silences[scheduler] = str(error)
        return self._listings[scheduler]

    def _judge(self, verdicts: dict[int, Verdict]) -> list[Entry]:
        supervised = {each: job for job in self._jobs for each in job.supervisors}
        in_login: set[int] = set()
        entries = []
        for process in sorted(self._processes, key=model.eldest_first):
            verdict = verdicts.get(process.pid)
            if process.ppid in in_login or (not process.is_brief and self._is_login(process)):
                in_login.add(process.pid)
            if verdict and verdict.objection in ("", judge.SHARED):
                entries.append(self._of_job(verdict))
                continue
            is_users = process.uid >= self._first_user and process.uid != accounts.NOBODY
            kind = LOGIN if process.pid in in_login else UNTIED if is_users else SYSTEM
            if job := supervised.get(process.id):
                entries.append(Entry(process, SYSTEM, job, remark="supervises the job"))
            elif verdict:
                is_near = (
                    self.standings[verdict.job.key] != OVER and verdict.objection != judge.UNCLAIMED
                )
                remark = f"not job {verdict.job.label}'s: {verdict.objection}"
                entries.append(Entry(process, kind, None, verdict.evidence, remark, is_near))
            else:
                entries.append(Entry(process, kind, may_be_a_jobs=process.id in self._book.unread))
        return entries

    def _of_job(self, verdict: Verdict) -> Entry:
        process, job, evidence, objection = verdict
        key = job.key
        if objection or key in self._ending:
            return Entry(process, LIVE, job, evidence, objection or "its job is ending")
        return Entry(process, _BY_STANDING[self.standings[key]], job, evidence)

    def _left_in_time(self, entry: Entry) -> bool:
        """Its job ended, and it with it, between our pass and the scheduler's answer."""
        by_mark = {model.MARK, model.LOGIN, model.ANCESTRY}.issuperset(entry.evidence[:1])
        return by_mark and not proc.current(entry.process.id)

    def _is_login(self, process: Process) -> bool:
        return bool(process.login) or (process.uid != 0 and sessions.is_transport(process))


def _is_being_reaped(watch: Watch) -> bool:
    """Its processes are having their grace, which should set off no alarm."""
    if watch.state != live.ENDING:
        return False
    from jobreaper import lifecycle  # which `ps` has no other use for

    since_end = (proc.now_ticks() - watch.job.until) / proc.TICKS_PER_SECOND
    return since_end < lifecycle.deadline(watch)
