"""Judge the processes and the launches of the jobs that are over, after their sweep."""

import json
import re

from soak import faults, plan
from soak.hosts import SPOOL, inside
from soak.job import is_alive
from soak.scripts import ATTACHED, BRIEFLY_SPARED_PROGRAM, DOOMED, KEPT, is_reaped
from soak.sites.base import LONGEST_START
from soak.tally import REQUEUED, SIGNALS, SURVIVORS

_TIME_TO_LAUNCH = 3.0
_LOGS_ROUNDING = 1.0  # they give whole seconds
_ENDS_BY_ITSELF = (plan.EXITS, plan.FAILS, plan.CRASHES)


class Audit:
    def __init__(self, site, tally):
        self._site, self._tally = site, tally
        self.outages = []  # from when to when the server could not reach which nodes
        self.swept = 0.0  # when the last sweeps began, by the boot clock
        self.still_spared = []  # rightly, by those sweeps: each one's log and job
        self._examined, self._touched = set(), set()  # logs, as a long job's are read twice

    def running(self, jobs):
        for job in (each for each in jobs if not each.has("deleted")):
            _, pid = job.starts()[-1]
            for log in job.logs(KEPT, ATTACHED, DOOMED):
                if log.suffix == f".{pid}":
                    self._bystander(log, job)

    def processes(self, finished, logins):
        for log, whose in logins:
            self._bystander(log, whose)
        for job in finished:
            for log in job.logs(KEPT, ATTACHED):
                self._bystander(log, job, may_end=log.parent.name == ATTACHED)
            self._survivors(job)

    def _bystander(self, log, whose, may_end=False):
        self._tally.count("examined", "bystanders", log not in self._examined)
        self._examined.add(log)
        heard = [line.split() for line in log.read_text().splitlines()[1:]]
        senders = [(line[0], line[2]) for line in heard if line[0] != "saved"]
        ours = [f"{name} from {by}" for name, by in senders if not self._site.is_own_sender(by)]
        if not (senders or may_end or is_alive(log)):
            ours = ["KILL"]
        if ours and log not in self._touched:
            self._touched.add(log)
            whose = self.story(whose) if hasattr(whose, "plan") else whose
            self._tally.judge(SIGNALS, f"{', '.join(ours)} to {log.name} of {whose}")

    def _survivors(self, job):
        alive = {
            str(path.relative_to(job.space.outside(DOOMED))): is_alive(path)
            for path in (*job.strays(), *job.logs(DOOMED))
        }
        if job.leader and job.leader.has("server"):
            alive["the shared server"] = job.leader.serves()
        self._tally.count("examined", "strays", len(alive))
        if job.plan.extra == plan.MOUNT and is_reaped(job.plan):
            self._tally.count("examined", "mounts")
            alive["the mount"] = any(self.mounts(job, node) for node in plan.NODES)
        for name in filter(alive.get, alive):
            if name.startswith(BRIEFLY_SPARED_PROGRAM) and self._has_just_ended(job):
                self.still_spared.append((job.space.outside(DOOMED) / name, job))
            else:
                self._tally.judge(SURVIVORS, f"{name} of {self.story(job)}")

    def spared_again(self):
        """Their time is up, and one more sweep has run."""
        while self.still_spared:
            log, job = self.still_spared.pop()
            exemption = (
                "the policy spared it until a second sweep, as the first found its job's end"
            )
            finding = f"{log.name} of {self.story(job)}"
            self._tally.judge(SURVIVORS, finding, None if is_alive(log) else exemption)

    def _has_just_ended(self, job):
        paths = inside(self._site.lab, job.plan.nodes[0], f"{SPOOL}/jobs/{job.id}").glob("*")
        lines = (line for path in paths for line in path.read_text().splitlines())
        ends = (json.loads(line) for line in lines if line.startswith('{"event":"end"'))
        return any(each["uptime"] > self.swept for each in ends)

    def mounts(self, job, node):
        if job.plan.extra != plan.MOUNT:
            return []
        table = inside(self._site.lab, node, "/proc/1/mounts").read_text()
        return re.findall(rf" ({job.space}/mount\.\d+) ", table)

    def requeues(self, finished):
        runs, undelivered = self._site.runs(), self._site.undelivered()
        interrupted = self._site.interrupted()
        for job in finished:
            ran = len(job.starts())
            count = max(ran, runs.get(job.id, 0))
            if count > 1 or not ran:
                launches = (at for each, at in undelivered if each == job.id)
                lost = sum(self._is_cut_off(job, at, _LOGS_ROUNDING) for at in launches)
                late = (at for each, at in interrupted if each == job.id)
                cut_short = sum(self._is_cut_off(job, at, LONGEST_START) for at in late)
                exemption = None
                if ran <= 1 and count - lost <= 2 and self._was_submitted_in_outage(job):
                    exemption = "it was submitted while its server could not reach its node"
                elif ran and count - lost == 1:
                    exemption = "the server's log says that a launch met its node's outage"
                elif ran and count - lost - cut_short == 1:
                    exemption = "the MOM's log says that it was restarted during the job's start"
                finding = f"{count} launches and {ran} runs of {self.story(job)}"
                self._tally.judge(REQUEUED, finding, exemption)
            elif not has_met_its_end(job):
                self._tally.judge(REQUEUED, f"an end before the planned one of {self.story(job)}")

    def _was_submitted_in_outage(self, job):
        return self._is_cut_off(job, job.submitted, _TIME_TO_LAUNCH)

    def _is_cut_off(self, job, moment, lead=0.0):
        return any(
            began - lead <= moment <= end and nodes & set(job.plan.nodes)
            for began, end, nodes in self.outages
        )

    def story(self, job):
        kills = [
            f"; {part} hook killed on {node} at {where}"
            for node in plan.NODES
            for number, part, where in faults.killed(self._site.lab, node)
            if number == job.id
        ]
        return f"{job}{''.join(kills)}"


def has_met_its_end(job):
    if job.plan.ending in _ENDS_BY_ITSELF:
        return job.has("ready")
    return job.has("deleted") or job.plan.ending == plan.TIME_LIMIT
