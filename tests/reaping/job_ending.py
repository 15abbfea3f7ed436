"""One job's end on a generated node: what the admin has said, and so what must live or end."""

from __future__ import annotations

from itertools import takewhile

from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, OBSERVE, POLICY_ALONE, UNWIRED, Policy
from jobreaper.reaping import mode
from jobreaper.reaping.decision import Orders
from jobreaper.schedulers import marks
from tests.reaping.node_history import QUEUES, SUBORDINATE, SYSTEM_UIDS, History
from tests.reaping.simulated_looks import look_as_hook, look_as_sweep

# The situations in which a wrong permit is counted, but is no failure.
DAEMON_HAS_GONE = "a restarted daemon has gone, and left an orphan with the job's tag or cgroup"
ONLY_VARIABLES = "an orphan has a copy of the job's variables, where nothing else tracks"
REUSED_GROUP = "an earlier job with no tag left an orphan with the reused group id"
EARLIER_ATTEMPT = "an ended attempt of the same id left it in a login or in Slurm's cgroup"

_SERVING = ("the system", "a restarted daemon")
_HOLDS_JOBS = ("slurmd", "pbs_mom", "gridengine-exec", "condor", "ssh")


def _adopts_orphans(task):
    return task.pid == 1 or (task.is_subreaper and task.name == "jobreaper")


class Ending:
    def __init__(self, seed):
        self.history = history = History(seed)
        history.go_on(history.pick((4, 8, 12, 18)))
        self.run = run = history.pick([e for e in history.runs if e.is_tracked] or history.runs)
        # Only Grid Engine and `run` call us while the job's own tree still lives.
        is_deleted = run.scheduler in ("sge", "run") and history.chance(0.4)
        if not run.is_over and not is_deleted:
            run.end(is_lost=history.chance(0.2))
        if run.is_lost:
            history.go_on(history.pick((0, 4)))
            for rerun in filter(run.shares_id_with, history.runs):
                if run.scheduler == "slurm" and not rerun.is_tracked and not rerun.is_over:
                    rerun.end(is_lost=False)  # `sweep` waits while Slurm has a step of that id
        self.job = run.as_found_by_sweep() if run.is_lost else run.job
        self.look = look_as_sweep if history.chance(0.3) else look_as_hook
        self._choose_orders()

    def _choose_orders(self):
        history, run = self.history, self.run
        chance = history.chance

        def some_mode():
            return ENFORCE if chance(0.93) else OBSERVE

        default, at_start = some_mode(), some_mode() if run.is_tracked else OBSERVE
        by_queue = {queue: some_mode() for queue in QUEUES if chance(0.4)}
        wiring = {queue: some_mode() for queue in history.wired_queues if chance(0.95)}
        if run.scheduler == "run":
            wiring = dict(POLICY_ALONE)
        elif chance(0.3):
            wiring = {EVERY_QUEUE: some_mode(), history.pick(QUEUES): UNWIRED}
            wiring = wiring if chance(0.4) else {EVERY_QUEUE: some_mode()}
        self.reaps_system_jobs, dry_run = chance(0.5), chance(0.04)
        self.is_queue_known = not run.has_queues or chance(0.9)

        wired = wiring.get(run.queue) or wiring.get(EVERY_QUEUE, UNWIRED)
        reasons = {
            "a dry run": dry_run,
            "the policy observes": by_queue.get(run.queue, default) == OBSERVE,
            "the queue is wired to observe": wired == OBSERVE,
            "the queue is not wired": wired == UNWIRED,
            "the job started observed": at_start == OBSERVE,
        }
        self.why_no_signal = next((reason for reason, holds in reasons.items() if holds), "")
        all_modes = {default, *by_queue.values(), *wiring.values(), wiring.get(EVERY_QUEUE)}
        self.must_reap = not self.why_no_signal and (self.is_queue_known or all_modes == {ENFORCE})

        queues = tuple((queue, {"mode": each}) for queue, each in by_queue.items())
        policy = Policy(default, reap_system_jobs=self.reaps_system_jobs, queues=queues)
        told = run.queue if self.is_queue_known else None
        self.job = self.job._replace(queue=told or "")
        modes = {self.job.key: mode.of_job(told, policy, wiring, at_start)}
        self.orders = Orders(policy, modes, dry_run)

    def why_it_must_live(self, task):
        """Empty for a process that a signal may reach."""
        if self.run not in task.works_for:
            return f"from {task.origin}".replace("from a job", "from another job")
        if not self._is_owners(task) and task.uid not in SYSTEM_UIDS:
            return "another person's"
        if self._spares_leftovers() and not set(task.ancestors()) & set(self.run.supervisors):
            return "left by a system account's job"
        return self.why_no_signal

    def why_it_must_end(self, task):
        """The kind of plain descendant that it is; empty if the gate is free to spare it.

        A plain descendant came from the job by fork, setsid, double fork or ssh, runs as the owner
        or her subordinate uid, and still has something that the hooks track the job by. Once a job
        has restarted a daemon, only what is older than that daemon is plain. A setuid program that
        has become root is plain only in the job's cgroup and with its group id.
        """
        run, job = self.run, self.job
        if not self.must_reap or task.works_for[-1:] != (run,) or self._spares_leftovers():
            return ""
        if "became another person" in task.changes or self._follows_restart(task):
            return ""
        if self.look is look_as_sweep and self._is_part_of_nested_run(task):
            return ""
        in_cgroup = run.has_cgroup and "left its cgroup" not in task.changes
        in_time = not run.is_lost and not 0 < job.tracking.until < task.start
        has_group = run.group in task.groups and in_time
        if task.origin == "a job's login":
            return "in its login" if in_time and self._is_untouched_login(task) else ""
        if not self._is_owners(task):
            return "a setuid program" if in_cgroup and has_group and task.uid == 0 else ""
        if job.tracking.shared_with_site_hooks and not has_group:
            return ""  # only the group id tells it from what the site's prolog left
        if run.has_tag:
            return "with its tag"
        if in_cgroup and not (run.path and self._may_be_reruns(task)):
            return "in its cgroup"
        if run.scheduler == "run":
            return "" if run.is_lost else "below the keeper of run"
        if not in_time or task.daemons_above:
            return ""
        if has_group:
            return "with its group id"
        is_unchanged = task.changes <= {"has a reused job id", "took a daemon's name"}
        if job.tracking.trust_marks and is_unchanged and not self._may_be_reruns(task):
            return "with its variables"
        return ""

    def why_it_is_left_out(self, task):
        """For a process that is not the job's, but looks on the node just like one that is."""
        run, job = self.run, self.job
        if run in task.works_for or self.why_no_signal:
            return ""
        has_other_tag = task.tag not in (0, job.tracking.outer_tag)
        is_earlier = any(run.shares_id_with(each) and each.is_over for each in task.works_for)
        is_held = run.holds(task) or self._is_in_login_of_same_id(task)
        if is_earlier and is_held and not has_other_tag:
            return EARLIER_ATTEMPT
        above = list(takewhile(lambda each: not _adopts_orphans(each), task.ancestors()))
        if above and (excuse := self.why_it_is_left_out(above[0])):
            return excuse
        # A living daemon or supervisor above it shows where it came from.
        is_serving = task.origin in _SERVING and task.name != "shepherd_cmd"
        if is_serving or any(each.origin in _SERVING for each in above):
            return ""
        if task.daemons_above and not self.history.kernel.lives(task.daemons_above[-1]):
            return DAEMON_HAS_GONE
        if has_other_tag or any(self._shows_its_job(task, each) for each in task.works_for):
            return ""
        is_young = task.start >= job.start
        older = [each for each in above if each.start < job.start]
        has_group = is_young and run.group in task.groups
        has_better = job.tracking.tag and job.has_our_cgroup
        if has_group and not has_better and not any(run.group in each.groups for each in older):
            return REUSED_GROUP
        login = self.history.login_of(task)
        unit = task.service.rpartition("/")[2].removesuffix(".service")
        if login.startswith(("audit-", "cgroup-")) or unit not in ("", *_HOLDS_JOBS):
            return ""
        if self._is_in_login_of_same_id(task):
            return ONLY_VARIABLES  # with no audit session or cgroup, a login is its SSH_CONNECTION
        has_copy = is_young and not set(marks.of(task.env)).isdisjoint(job.tracking.marks)
        is_told = any(each.env is task.env for each in older)
        return ONLY_VARIABLES if job.tracking.trust_marks and has_copy and not is_told else ""

    def _shows_its_job(self, task, its_run):
        """By its cgroup, unless that is also where our hook runs."""
        is_in_ours = its_run.job.has_our_cgroup and task.cgroup == its_run.job.tracking.cgroup
        is_hooks = (task.cgroup, task.freezer) == (
            self.run.hook_parent.cgroup,
            self.run.hook_parent.freezer,
        )
        return (is_in_ours or its_run.holds(task)) and not is_hooks

    def _is_owners(self, task):
        owner = self.run.uid
        return task.uid == owner or any(task.uid in each for each in SUBORDINATE.get(owner, ()))

    def _spares_leftovers(self):
        is_system_job = self.run.uid in SYSTEM_UIDS and self.run.scheduler != "run"
        return is_system_job and not self.reaps_system_jobs

    def _follows_restart(self, task):
        """Whatever the job's scheduler, prolog or login started may have restarted it."""
        return any(
            daemon.start <= task.start
            and (
                self.run in daemon.descends_from
                or self.run.holds(daemon)
                or self.run.group in daemon.groups
            )
            for daemon in self.history.restarted
        )

    def _is_part_of_nested_run(self, task):
        """With both jobs known, the outer one may get it, and `run`'s own are supervisors."""
        is_nested = self.run.scheduler == "run" and not self.run.is_outside_jobs
        return is_nested or task.name == "jobreaper"

    def _may_be_reruns(self, task):
        is_rerun = any(map(self.run.shares_id_with, self.history.runs))
        return is_rerun or 0 < self.job.tracking.cgroup_until < task.start

    def _is_untouched_login(self, task):
        """Nobody in it has changed uid, cgroup or variables, and no other attempt claims it."""
        if task.changes or task.daemons_above or self._may_be_reruns(task):
            return False
        company = [e for e in self.history.kernel.tasks.values() if e.audit == task.audit]
        return not task.audit or all(
            not each.daemons_above and (each.uid == task.uid or each.origin == "the system")
            for each in company
        )

    def _is_in_login_of_same_id(self, task):
        claimant = self.history.claimants.get(self.history.login_of(task))
        return claimant is self.run or (claimant is not None and claimant.shares_id_with(self.run))
