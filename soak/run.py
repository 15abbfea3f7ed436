"""Play one scheduler's rounds in its lab."""

import sys
import time
from collections import deque

from soak import faults, plan, sabotage
from soak.audit import Audit
from soak.evidence import Evidence
from soak.job import Job
from soak.tally import OUT, REQUEUED, Tally
from tests.lab.cluster import POLICY

_POLICY = """
stages:
  - {signal: TERM, to: launchers, wait: 0.5}
  - {signal: TERM, wait: 0.5}
  - {signal: KILL, wait: 5}
ssh_timeout: 4
"""
_AT_ONCE = 12
_POLL = 0.4  # no scheduler tells of a job's end unasked
_LOOK_FOR_OUTAGE_EVERY = 3.0
_PATIENCE = 180.0
_LIFETIME = 86400  # of strays and listeners: none may expire before it is counted
_OUTAGES = (plan.NODE_RESTART, plan.SERVER_RESTART, plan.CUT_OFF)
_HOOKS_AT_WORK = ("slurm_hook", "logue", "sge.helper", "-m jobreaper", "jobreaper.cluster")


def soak(site, count, options, stop):
    """`stop` is an event that calls the run off."""
    lab, tally = site.lab, Tally()
    _prepare(site)
    rounds = plan.rounds(options.seed, site.name, count, site.endings)
    with sabotage.applied(site, options.broken):
        for number, acts in enumerate(rounds, 1):
            evidence = Evidence(site, options.keep and options.keep / f"{site.name}-{number}")
            _Round(site, tally, evidence, stop).play(acts)
            found = len(tally.all_findings())
            done = sum(tally.endings.values())
            print(f"{site.name}: {done} of {count} jobs, {found} findings", file=sys.stderr)
    tally.faults["hook processes that died of it"] = sum(
        int(lab.run(node, f"wc -l <{faults.SWITCHES}/killed")) for node in plan.NODES
    )
    return tally


def _prepare(site):
    for node in plan.NODES:
        site.lab.write(node, POLICY, _POLICY)
        for program in ("/usr/local/bin/strays", "/usr/local/bin/listener"):
            prolong = f"sed -i 's/^LIFETIME = .*/LIFETIME = {_LIFETIME}/' {program}"
            site.lab.run(node, f"{prolong} && grep -x 'LIFETIME = {_LIFETIME}' {program}")
    site.wire()
    faults.prepare(site.lab)


class _Round:
    def __init__(self, site, tally, evidence, stop):
        self._site, self._lab, self._tally, self._stop = site, site.lab, tally, stop
        self._evidence = evidence
        self._unsent = deque()
        self._active, self._finished, self._long_jobs = [], [], []
        self._logins = []
        self._outages = []
        self._restarted = {}  # by node: when its daemon was back
        self._looked_for_outage = 0.0

    def play(self, acts):
        earlier = set(self._tally.all_findings())
        for act in acts:
            self._log_in(*act.login)
            self._unsent += act.jobs
            self._suffer(act)
            self._work_until(lambda: not self._unsent)
        self._work_until(
            lambda: not self._active and all(j.is_ready() for j in self._long_jobs),
            extra_time=self._site.resend_delay,
        )
        self._give_up_on_the_rest()
        self._work_until(lambda: not self._site.silent() and not self._are_hooks_at_work())
        self._put_back(self._site.out() or self._site.silent())
        self._sweep()
        self._audit()
        findings = [each for each in self._tally.all_findings() if each not in earlier]
        self._evidence.keep(self._finished, findings)
        self._clear_away()

    def _suffer(self, act):
        began = time.monotonic()
        self._evidence.note(f"making fault: {act.fault} ({act.node})")
        with faults.made(self._site, act):
            due = time.monotonic() + act.seconds
            if act.fault != plan.SERVER_RESTART:
                self._work_until(lambda: time.monotonic() > due)
            if act.fault != plan.HOOKS_KILLED:  # the timer's turn, at the worst of times
                self._sweep([act.node])
        self._evidence.note(f"fault over: {act.fault}")
        self._tally.faults[act.fault] += 1
        if act.fault == plan.NODE_RESTART:
            self._restarted[act.node] = time.monotonic()
        if act.fault in _OUTAGES:
            nodes = set(plan.NODES) if act.fault == plan.SERVER_RESTART else {act.node}
            self._outages.append((began, time.monotonic(), nodes))

    def _log_in(self, user, *hosts):
        """Younger than the jobs that run, and perhaps from one of their nodes."""
        space = self._lab.workspace()
        hops = " ".join(f"ssh {host}" for host in hosts)
        self._lab.run(f"{user}@login", f"{hops} listener {space}/login.log --detach")
        self._logins.append((space.listener("login.log"), user, hosts))

    def _work_until(self, condition, extra_time=0.0):
        deadline = time.monotonic() + _PATIENCE + extra_time
        while not condition() and time.monotonic() < deadline:
            self._submit()
            if self._stop.wait(_POLL):
                raise InterruptedError
            self._attend()

    def _submit(self):
        while self._unsent and len(self._active) < _AT_ONCE:
            job = Job(self._unsent[0], self._lab.workspace())
            script = job.space.script("job", job.script(self._site.as_task))
            job.submitted = time.monotonic()
            done = self._lab.call(f"{job.plan.user}@login", self._site.submission(job.plan, script))
            if done.returncode:
                return  # a server that has just started may refuse
            job.id = done.stdout.strip().partition(".")[0]
            self._evidence.note(f"submitted {job}")
            self._unsent.popleft()
            (self._long_jobs if job.plan.ending == plan.STAYS else self._active).append(job)

    def _attend(self):
        if (listed := self._site.listed()) is None:
            return
        now = time.monotonic()
        for job in list(self._active):
            if job.id not in listed:
                self._evidence.note(f"no longer listed: {job}")
                self._active.remove(job)
                self._finished.append(job)
            elif not job.is_told_to_end:
                job.is_told_to_end = self._end_if_due(job)
        if now - self._looked_for_outage > _LOOK_FOR_OUTAGE_EVERY:
            self._looked_for_outage = now
            self._put_back(self._site.out())
            self._tally.faults.update(f"{name} found dead" for name in self._site.revive())

    def _end_if_due(self, job):
        ending = plan.DELETED if self._has_lost_its_limit(job) else job.plan.ending
        is_due = job.starts() if ending == plan.DELETED_EARLY else job.is_ready()
        if not is_due or ending not in (plan.DELETED, plan.DELETED_EARLY, plan.SUPERVISOR_KILLED):
            return False
        if ending == plan.SUPERVISOR_KILLED:
            self._site.kill_supervisor(job)
        return self._delete([job])

    def _has_lost_its_limit(self, job):
        first, *others = job.plan.nodes
        is_taken_over = job.submitted < self._restarted.get(first, 0) and not others
        return job.plan.ending == plan.TIME_LIMIT and self._site.forgets_limits and is_taken_over

    def _delete(self, jobs):
        self._evidence.note(f"deleting {', '.join(map(str, jobs))}")
        return self._site.ask(f"{self._site.delete} {' '.join(j.id for j in jobs)}") is not None

    def _put_back(self, out):
        for each in out:
            self._tally.judge(OUT, each)
        if out:
            self._site.ask(self._site.put_back)

    def _give_up_on_the_rest(self):
        for job in self._active:
            self._tally.judge(REQUEUED, f"{job} never left the queue")
        for job in self._unsent:
            self._tally.judge(OUT, f"no job could be submitted for {'+'.join(job.nodes)}")
        self._unsent.clear()
        if self._active:
            self._delete(self._active)
        self._active = []

    def _are_hooks_at_work(self):
        titles = "".join(self._lab.run(node, "ps -U root -o args=") for node in plan.NODES)
        return any(hook in titles for hook in _HOOKS_AT_WORK)

    def _sweep(self, nodes=plan.NODES):
        for node in nodes:
            done = self._lab.call(node, "jobreaper sweep")
            self._evidence.note(f"swept {node}: {done.stdout}{done.stderr}".strip())
            if "Traceback" in done.stderr:
                raise RuntimeError(f"sweep crashed on {node}:\n{done.stderr}")

    def _audit(self):
        audit = Audit(self._site, self._tally, self._finished, self._outages)
        logs = [(each.log, f"{user} on {hosts[-1]}") for each, user, hosts in self._logins]
        logs += [(log, job) for job in self._long_jobs for log in job.space.outside().glob("*.log")]
        audit.bystanders(logs)
        audit.survivors()
        audit.requeues()
        audit.records()
        self._tally.endings.update(job.plan.ending for job in self._finished)

    def _clear_away(self):
        self._delete(self._long_jobs)
        for job in self._finished:
            job.release_strays()
        for listener, _, hosts in self._logins:
            if listener.alive:
                self._lab.run(hosts[-1], f"kill -KILL {listener.pid}")
