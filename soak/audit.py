"""Judge one round, after its sweep. Each exemption needs evidence that names the job."""

import json
from collections import defaultdict
from pathlib import Path

from soak import plan
from soak.faults import SWITCHES
from soak.job import is_alive
from soak.tally import RECORDS, REQUEUED, SIGNALS, SURVIVORS
from tests.support import Listener

_READER = (Path(__file__).parent / "host/records.py").read_text()
_WITHOUT_MARKS = ("bare-env", "hopping", "retitled", "dead-leader", "container")
_TIME_TO_LAUNCH = 3.0


class Audit:
    def __init__(self, site, tally, jobs, outages):
        """`outages` tell from when to when the server could not reach which nodes."""
        self._site, self._tally, self._outages = site, tally, outages
        self._logged = defaultdict(set)  # by job and node, as is the next
        self._killed = defaultdict(dict)
        self._jobs, self._records = jobs, {}
        self._untold = site.untold()
        numbers = " ".join(job.id for job in jobs)
        for node in plan.NODES:
            self._records[node] = json.loads(site.lab.run(node, f"python -I - {numbers}", _READER))
            for line in site.lab.log(node):
                self._logged[line.get("job", "").partition(".")[0], node].add(line["event"])
            for line in site.lab.run(node, f"cat {SWITCHES}/killed").splitlines():
                job, part, where = line.split()
                self._killed[job, node][part] = where

    def bystanders(self, logs):
        """`logs` has each listener's file, and whose it is."""
        for log, whose in logs:
            listener = Listener(log)
            self._tally.seen["bystanders"] += 1
            for signal in listener.heard or ["KILL"] * (not listener.alive):
                self._tally.judge(SIGNALS, f"{signal} to {log.stem} of {whose}")

    def survivors(self):
        for job in self._jobs:
            for stray in job.strays():
                self._tally.seen["strays"] += 1
                if is_alive(stray):
                    finding = f"{stray.parent.name}/{stray.name} of {self._story(job)}"
                    self._tally.judge(SURVIVORS, finding, self._may_survive(job, stray))

    def _may_survive(self, job, stray):
        launch, node, _ = stray.parent.name.split(".")
        first = job.starts()[-1][0]
        node = first if launch == plan.LOCAL else node
        deciders = {node, first} if launch in self._site.ended_by_first_node else {node}
        if any("policy_broken" in self._logged[job.id, each] for each in deciders):
            return "the log says that a broken policy had the job observed"
        killed = self._killed[job.id, node]
        if "start" in killed and launch != plan.SSH and stray.name in _WITHOUT_MARKS:
            return "its start hook was killed, and the stray has no mark"
        if "start" in killed and launch == plan.TASK and self._site.name == "sge":
            return "its task's start was killed, after which Grid Engine runs no hook for it"
        is_unnoted = "start" in killed and not self._records[node][job.id]["is_tracked"]
        if is_unnoted and launch == plan.TASK and (job.id, node) in self._untold:
            return "its start hook was killed before it noted the job, and its MOM missed the end"
        if {"start", "end"} <= killed.keys() and not self._records[node][job.id]["count"]:
            return "both its hooks were killed before either had noted the job"
        return None

    def requeues(self):
        runs, undelivered = self._site.runs(), self._site.undelivered()
        interrupted = self._site.interrupted()
        for job in self._jobs:
            ran = len(job.starts())
            count = max(ran, runs.get(job.id, 0))
            if count > 1 or not ran:
                launches = (at for each, at in undelivered if each == job.id)
                lost = sum(_is_cut_off(job, at, self._outages) for at in launches)
                late = (at for each, at in interrupted if each == job.id)
                cut_short = sum(_is_cut_off(job, at, self._outages, _TIME_TO_LAUNCH) for at in late)
                exemption = None
                if ran <= 1 and count - lost <= 2 and _was_submitted_in_outage(job, self._outages):
                    exemption = "it was submitted while its server could not reach its node"
                elif ran == 1 == count - lost:
                    exemption = "the server's log says that a launch met its node's outage"
                elif ran and count - lost - cut_short == 1:
                    exemption = "the MOM's log says that it was restarted during the job's start"
                finding = f"{count} launches and {ran} runs of {self._story(job)}"
                self._tally.judge(REQUEUED, finding, exemption)

    def records(self):
        for node, found in self._records.items():
            for job in self._jobs:
                count, flaws = found[job.id]["count"], found[job.id]["flaws"]
                self._tally.seen["records"] += count
                if not (count or flaws) and node in (start[0] for start in job.starts()):
                    flaws = ["no record"]
                if flaws:
                    finding = f"{', '.join(flaws)} on {node} for {self._story(job)}"
                    self._tally.judge(RECORDS, finding, self._may_lack(job, node, flaws))

    def _may_lack(self, job, node, flaws):
        is_refused = "record_not_written" in self._logged[job.id, node]
        if is_refused and flaws == ["1 damaged lines"]:
            return "the log says that the spool refused a write, and one line is torn"
        if not set(flaws) <= {"no record", "no start"}:
            return None
        if is_refused:
            return "the log says that it could not be written"
        if "start" in self._killed[job.id, node]:
            return "its start hook was killed before it wrote"
        return None

    def _story(self, job):
        kills = [
            f"; {part} hook killed on {node} at {where}"
            for node in plan.NODES
            for part, where in self._killed[job.id, node].items()
        ]
        return f"{job}{''.join(kills)}"


def _was_submitted_in_outage(job, outages):
    return _is_cut_off(job, job.submitted, outages, _TIME_TO_LAUNCH)


def _is_cut_off(job, moment, outages, lead=0.0):
    return any(
        began - lead <= moment <= end and nodes & set(job.plan.nodes)
        for began, end, nodes in outages
    )
