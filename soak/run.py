"""Play one scheduler's rounds in its lab."""

import sys
import time
from contextlib import ExitStack

from soak import faults, hosts, plan, sabotage, scripts
from soak.audit import Audit
from soak.evidence import Evidence
from soak.job import is_alive
from soak.records import RecordsAudit
from soak.tally import ARCHIVE, OUT, REQUEUED, SIGNALS, SURVIVORS, Tally
from soak.workload import Workload
from tests.lab.upgrade.releases import earlier_release
from tests.support import Listener

_POLL = 0.4  # no scheduler tells of a job's end unasked
_LOOK_FOR_OUTAGE_EVERY = 3.0
_PATIENCE = 240.0
_PATIENCE_WITH_STRAGGLERS = 5.0  # which are then left for the next count
_SWEEP_PATIENCE = 300  # several labs may share the cores
_HOOKS_AT_WORK = (
    "slurm_hook",
    "logue",
    "openpbs_event",
    "sge.helper",
    "-m jobreaper",
    "jobreaper.cluster",
)
_UNSEEN_BY_COLLECT = (plan.NODE_RESTART, plan.SERVER_RESTART, plan.UNINSTALL)
_COLLECT = "jobreaper collect -w node[1-2]"


def soak(site, count, options, stop):
    """`stop` is an event that calls the run off."""
    lab = site.lab
    upgrade, rounds = plan.whole(options.seed, site.name, count, site.endings)
    run = _Run(site, options, stop)
    site.prepare()
    hosts.prepare(lab)
    faults.prepare(lab)
    with ExitStack() as stack, ExitStack() as before_upgrade:
        break_hooks = stack.enter_context(sabotage.applied(site, options.broken))
        if site.is_in_earlier_release:
            before_upgrade.enter_context(earlier_release(lab, *hosts.HOSTS))
        hosts.set_policy(lab, hosts.STAGES)
        hosts.wire_all(site)
        run.begin(upgrade)
        if options.upgrade and site.is_in_earlier_release:
            before_upgrade.close()
            run.note_upgrade()
            hosts.wire_all(site)
        hosts.set_policy(lab, hosts.STAGES + hosts.RULES + hosts.NEWER_KEYS * options.upgrade)
        for acts in rounds:
            break_hooks()
            for act in acts:
                run.suffer(act)
            run.count()
        run.count(is_last=True)
    return run.tally


class _Run:
    def __init__(self, site, options, stop):
        self._site, self._lab, self._options, self._stop = site, site.lab, options, stop
        self.tally = Tally()
        self._evidence = Evidence(site, options.keep)
        self._jobs = Workload(site, self.tally, self._evidence.note)
        self._audit = Audit(site, self.tally)
        self._logins, self._collectors = [], []
        self._fault = None
        self._looked_for_outage = 0.0

    def begin(self, act):
        """Until some jobs are over, and others are under way."""
        self._log_in(*act.login)
        jobs = self._jobs.add(act.jobs)
        self._work_until(
            lambda: jobs[0].has("ready") and sum(j.is_over for j in jobs) * 3 + 3 > len(jobs)
        )

    def note_upgrade(self):
        self._evidence.note("upgraded")
        self.tally.count("faults", plan.UPGRADE)

    def suffer(self, act):
        self._log_in(*act.login)
        began, self._fault = time.monotonic(), act.fault
        self._evidence.note(f"making fault: {act.fault} ({act.node})")
        with faults.made(self._site, act):
            jobs, due = self._jobs.add(act.jobs), time.monotonic() + act.seconds
            if act.fault not in _UNSEEN_BY_COLLECT:
                self._start_collect()
            if act.fault in (plan.RESTART_BY_JOB, plan.UNINSTALL):
                self._work_until(lambda: jobs[0].has("go") or jobs[0].is_over)
            elif act.fault != plan.SERVER_RESTART:
                self._work_until(lambda: time.monotonic() > due)
            if act.fault not in plan.OUTAGES:
                self._work_until(lambda: not self._jobs.unsent)
            if act.fault != plan.HOOKS_KILLED:  # the timer's turn, at the worst of times
                self._sweep(act.node)
        self._evidence.note(f"fault over: {act.fault}")
        self._fault = None
        self.tally.count("faults", act.fault)
        if act.fault in (plan.NODE_RESTART, plan.RESTART_BY_JOB):
            self._jobs.restarts.append((began, time.monotonic(), act.node))
        if act.fault in plan.OUTAGES:
            nodes = set(plan.NODES) if act.fault == plan.SERVER_RESTART else {act.node}
            self._audit.outages.append((began, time.monotonic(), nodes))
        self._work_until(lambda: not self._jobs.unsent)

    def count(self, is_last=False):
        """Judges the jobs that are over, after one sweep. Then the long jobs are deleted."""
        self._await_last_end() if is_last else self._await_ends()
        self._work_until(lambda: not self._site.silent() and not self._are_hooks_at_work())
        self._put_back(self._site.out() or self._site.silent())
        self._sweep_all()
        finished, self._jobs.finished = self._jobs.finished, []
        long_jobs = self._jobs.long_jobs()
        self._audit.running(long_jobs)
        self._audit.processes(finished, self._logins)
        self._audit.requeues(finished)
        records = RecordsAudit(self._site, self.tally, finished, self._audit.story)
        records.on_nodes()
        if self._options.upgrade:
            self._await_collect()
            self._start_collect()
            self._await_collect()
            records.in_archive()
        if self._audit.still_spared:
            self._sweep_all()
            self._audit.spared_again()
        self._tally_up(finished, is_last)
        self._evidence.keep([*finished, *long_jobs], self.tally.findings)
        if not is_last:
            self._clear_away(finished)

    def _await_ends(self):
        """For as long as jobs keep ending."""
        while (left := self._jobs.under_way()) and self._work_until(
            lambda: self._jobs.under_way() != left, _PATIENCE_WITH_STRAGGLERS
        ):
            pass

    def _await_last_end(self):
        def is_empty():
            self._delete_long_jobs()
            return not (self._jobs.active or self._jobs.unsent)

        self._work_until(is_empty)
        for job in self._jobs.active:
            self.tally.judge(REQUEUED, f"{job} never left the queue")
        for job in self._jobs.unsent:
            self.tally.judge(OUT, f"{job} could not be submitted")

    def _delete_long_jobs(self):
        """Up to now they were bystanders."""
        due = [job for job in self._jobs.long_jobs() if not job.leader or job.leader.is_over]
        self._audit.running(due)
        self._jobs.delete(due)

    def _tally_up(self, finished, is_last):
        tally = self.tally
        for job in finished:
            tally.count("jobs", self._site.name)
            tally.count("queues", job.plan.queue)
            tally.count("endings", job.plan.ending)
            tally.count("extras", job.plan.extra or "none")
        for host in hosts.HOSTS if is_last else ():
            name = "collect" if host == hosts.ADMIN else "hook"
            tally.count("faults", f"{name} processes killed", len(faults.killed(self._lab, host)))
        done, found = tally.numbers["jobs"][self._site.name], len(tally.findings)
        print(f"{self._site.name}: {done} jobs, {found} findings", file=sys.stderr)

    def _log_in(self, user, *nodes):
        """Younger than the jobs that run, and perhaps from one of their nodes."""
        space = self._lab.workspace()
        name = f"login.{nodes[-1]}.0"
        hops = " ".join(f"ssh {node}" for node in nodes)
        self._lab.call(f"{user}@login", f"{hops} {scripts.listener(f'{space}/{name}', '--detach')}")
        if space.outside(name).exists():  # a job may have stopped sshd
            self._logins.append((space.outside(name), f"a login of {user}'s"))

    def _work_until(self, condition, patience=_PATIENCE):
        deadline = time.monotonic() + patience
        while not (is_met := condition()) and time.monotonic() < deadline:
            self._jobs.submit()
            if self._stop.wait(_POLL):
                raise InterruptedError
            self._jobs.attend()
            if time.monotonic() - self._looked_for_outage > _LOOK_FOR_OUTAGE_EVERY:
                self._look_for_outage()
        return is_met

    def _look_for_outage(self):
        self._looked_for_outage = time.monotonic()
        self._put_back(self._site.out())
        if self._fault not in (plan.NODE_RESTART, plan.CUT_OFF):
            self._jobs.submit_lost_launches_again()
        is_restarting = any(
            j.plan.extra == plan.RESTARTS and not j.has("waiting") for j in self._jobs.active
        )
        if self._fault != plan.NODE_RESTART and not is_restarting:
            self._revive()

    def _revive(self):
        for node, daemon in self._site.revive():
            if daemon in self._site.crash_prone:
                self.tally.count("faults", f"{daemon} found dead")
            else:
                self.tally.judge(SIGNALS, f"{daemon} on {node} has died")

    def _put_back(self, out):
        for each in out:
            self.tally.judge(OUT, each)
        if out:
            self._site.ask(self._site.put_back)

    def _are_hooks_at_work(self):
        """For a job that is over. One that runs may have a hook that waits for its end."""
        lists = (self._lab.run(node, "ps -U root -ww -o args=") for node in plan.NODES)
        running = [f"sge_{job.id}_" for job in self._jobs.active]
        return any(
            any(hook in title for hook in _HOOKS_AT_WORK)
            and not any(word in title for word in (*running, "<defunct>"))
            for title in "\n".join(lists).splitlines()
        )

    def _sweep_all(self):
        self._stop.wait(hosts.BRIEF_SPARING)
        self._audit.swept = time.clock_gettime(time.CLOCK_BOOTTIME)
        for node in plan.NODES:
            self._sweep(node)

    def _sweep(self, node):
        self._evidence.note(f"sweeping {node}")
        sweep = self._lab.start(node, f"timeout -s KILL {_SWEEP_PATIENCE} jobreaper sweep")
        output, errors = sweep.communicate()
        self._evidence.note(f"swept {node}: {output}{errors}".strip())
        if "Traceback" in errors:
            self.tally.judge(SURVIVORS, f"sweep crashed on {node}: {errors.splitlines()[-1]}")
        elif sweep.returncode not in (0, 1, 2):
            self.tally.judge(SURVIVORS, f"sweep hung or died on {node}")
        if self._fault not in plan.OUTAGES:
            self._look_for_outage()

    def _start_collect(self):
        """It runs on into the next fault, as a timer's would."""
        if self._options.upgrade:
            self._collectors.append(self._lab.start(hosts.ADMIN, _COLLECT))

    def _await_collect(self):
        while self._collectors:
            output, errors = self._collectors.pop(0).communicate()
            self._evidence.note(f"collect said: {output}{errors}".strip())
            self.tally.count("examined", "runs of collect")
            if "Traceback" in errors:
                self.tally.judge(ARCHIVE, f"collect crashed: {errors.splitlines()[-1]}")

    def _clear_away(self, finished):
        self._delete_long_jobs()
        logs = [log for log, _ in self._logins]
        for job in finished:
            logs += job.logs(scripts.KEPT, scripts.ATTACHED, scripts.DOOMED)
            for stray in job.strays():
                (stray.parent / "stop").touch()
        for node in plan.NODES:
            pids = [
                str(Listener(log).pid) for log in logs if f".{node}." in log.name and is_alive(log)
            ]
            points = [point for job in finished for point in self._audit.mounts(job, node)]
            self._lab.call(node, f"umount -lc {' '.join(points)}; kill -KILL {' '.join(pids)}")
        self._logins = []
        if not any(job.plan.queue == plan.TRIAL for job in self._jobs.active):
            hosts.wire(self._site, plan.TRIAL)
