"""Submit the planned jobs, and end each as its plan says."""

import time
from collections import defaultdict, deque

from soak import faults, plan, scripts
from soak.job import Job
from soak.tally import REQUEUED

_AT_ONCE = 16
_TIME_TO_ARRIVE = 45.0  # a launch that met an outage may still be on its way


class Workload:
    def __init__(self, site, tally, note):
        self._site, self._lab, self._tally, self._note = site, site.lab, tally, note
        self.unsent = deque()
        self.active = []
        self.finished = []  # since the last count
        self.restarts = []  # of a node's daemon: from when to when, and the node

    def add(self, plans):
        jobs = [Job(self._site.adapted(each), self._lab.workspace()) for each in plans]
        self.unsent += jobs
        return jobs

    def long_jobs(self):
        """Those that have begun, and wait to be deleted."""
        staying = (job for job in self.active if job.plan.ending == plan.STAYS)
        return [job for job in staying if job.has("ready") and not job.is_deleted]

    def under_way(self):
        return len(self.unsent) + len(self.active) - len(self.long_jobs())

    def submit(self):
        room = _AT_ONCE - sum(not (job.has("ready") or job.has("waiting")) for job in self.active)
        by_user = defaultdict(list)
        for job in list(self.unsent)[: max(room, 0)]:
            by_user[job.plan.user].append(job)
        for user, jobs in by_user.items():
            commands = " && ".join(map(self._submission, jobs))
            now = time.monotonic()
            # A server that has just started may refuse.
            for job, name in zip(jobs, self._lab.call(f"{user}@login", commands).stdout.split()):
                job.full_id, job.id, job.submitted = name, name.partition(".")[0], now
                self._note(f"submitted {job}")
                self.unsent.remove(job)
                self.active.append(job)

    def _submission(self, job):
        script = job.space.script("job", scripts.Script(job, self._site).text())
        return self._site.submission(job.plan, script)

    def attend(self):
        if (listed := self._site.listed()) is None:
            return
        for job in [each for each in self.active if each.id not in listed]:
            self._note(f"no longer listed: {job}")
            job.is_over = True
            self.active.remove(job)
            self.finished.append(job)
        for job in self.active:
            if job.has("waiting") and not job.has("go") and self._has_company(job):
                job.space.outside("go").touch()
        self.delete([job for job in self.active if not job.is_deleted and self._is_due(job)])

    def _has_company(self, job):
        """Sets up what is to be there when the job ends. False until it is."""
        node = job.plan.nodes[0]
        if job.plan.extra == plan.COPIED:
            log = f"{job.space}/{scripts.KEPT}/login.{node}.0"
            command = f". {job.space}/variables; {scripts.listener(log, '--detach')}"
            self._lab.call(f"{job.plan.user}@login", f"{scripts.ssh(node)} '{command}'")
        elif job.plan.extra == plan.OUTLIVES_WIRING:
            faults.lose_end_hook(self._lab, node, job)
            self._site.uninstall(node, plan.TRIAL)
        elif not job.follower:
            job.follower = Job(plan.follower(job.plan), self._lab.workspace(), job)
            self.unsent.appendleft(job.follower)
        return not job.follower or job.follower.has("ready") or job.follower.is_over

    def _is_due(self, job):
        ending = plan.DELETED if self._has_lost_its_limit(job) else job.plan.ending
        if ending == plan.DELETED_EARLY:
            return bool(job.starts())
        if ending == plan.SUPERVISOR_KILLED and job.has("ready"):
            self._site.kill_supervisor(job)
        return ending in (plan.DELETED, plan.SUPERVISOR_KILLED) and job.has("ready")

    def _has_lost_its_limit(self, job):
        first, *others = job.plan.nodes
        restarted = (end for _, end, node in self.restarts if node == first)
        is_taken_over = job.submitted < max(restarted, default=0) and not others
        return job.plan.ending == plan.TIME_LIMIT and self._site.forgets_limits and is_taken_over

    def delete(self, jobs):
        if not jobs:
            return
        self._note(f"deleting {', '.join(map(str, jobs))}")
        for job in jobs:
            job.space.outside("deleted").touch()
        if self._site.ask(f"{self._site.delete} {' '.join(job.id for job in jobs)}") is not None:
            for job in jobs:
                job.is_deleted = True

    def submit_lost_launches_again(self):
        """As an admin would, who does not want to wait for the server to send them again."""
        now = time.monotonic()
        late = [j for j in self.active if now > j.submitted + _TIME_TO_ARRIVE and not j.starts()]
        for job in self._site.withdraw_lost_launches(late, self.restarts):
            self._note(f"withdrawn, as its launch never reached its node: {job}")
            exemption = "its launch was lost in an outage, and it was submitted again"
            self._tally.judge(REQUEUED, str(job), exemption)
            self.active.remove(job)
            job.move_to(self._lab.workspace())  # in case it arrives after all
            self.unsent.appendleft(job)
