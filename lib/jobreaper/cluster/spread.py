"""The first node's part in ending a job on its other nodes, while its own stages run."""

from __future__ import annotations

import os
from contextlib import suppress

from jobreaper import schedulers
from jobreaper.kernel import children, network, proc
from jobreaper.light_typing import Any
from jobreaper.model import Job
from jobreaper.spool.live import RELEASED, Watch

# The system's own ssh, with nothing of whatever environment the hook was given.
_ENVIRONMENT = {"PATH": "/usr/bin:/bin:/usr/local/bin"}
_SLACK = 4.0
_TIME_TO_LOG_IN = 0.1
_PORTABLE = ("scheduler", "id", "task", "attempt", "label", "uid", "owner", "name", "queue")


def portable(job: Job) -> dict[str, Any]:
    """What of a job means the same on another node."""
    fields = {name: getattr(job, name) for name in _PORTABLE}
    return {**fields, "nodes": job.nodes, "marks": job.marks, "hints": job.hints}


class OtherNodes:
    def __init__(self, watch: Watch, *, observe: bool) -> None:
        job = watch.job
        wanted = job.first_node and watch.ssh_timeout and os.geteuid() == 0
        self._nodes = (
            [n for n in job.nodes if not network.is_among(job.node, [n])] if wanted else []
        )
        self.is_retry = bool(watch.unreached)
        if self.is_retry:
            self._nodes = list(watch.unreached)
        self._watch = watch
        self._observe = observe
        self._work = sum(stage.wait for stage in watch.stages if stage.to == "all") + _SLACK
        self._errand: children.Errand[dict[str, Any]] | None = None
        self._began = self._deadline = 0.0

    def begin(self) -> None:
        if self._nodes and not self._errand:
            self._began = proc.uptime()
            self._deadline = proc.uptime() + self._watch.ssh_timeout + self._work + _SLACK
            with suppress(OSError):  # a failed fork must not stop this node's own stages
                self._errand = children.Errand(lambda: [self._ask()], self._work + _SLACK)

    def finish(self, last_alive: float) -> dict[str, Any] | None:
        """The fields of the record's `nodes` event, if the job has other nodes.

        A job that lived on here after they were called may have logged in to them again.
        """
        first = self._await()
        if not first or not first["reached"] or last_alive - self._began < _TIME_TO_LOG_IN:
            return first
        earlier = {each["node"]: each["fates"] for each in first["reached"]}
        self._nodes, self._errand = list(earlier), None
        second = self._await() or _fields({}, {})
        for each in second["reached"]:
            before = earlier[each["node"]]
            fates = {fate: max(count, before[fate]) for fate, count in each["fates"].items()}
            each["fates"] = {**fates, "ended": before["ended"] + each["fates"]["ended"]}
        return {**second, "unreached": first["unreached"] + second["unreached"]}

    def _await(self) -> dict[str, Any] | None:
        try:
            self.begin()
            if not self._nodes:
                return None
            if not self._errand:
                raise OSError("no process could be started for ssh")
            (fields,) = self._errand.results(self._deadline - proc.uptime())
        except OSError as error:
            return _fields({}, dict.fromkeys(self._nodes, str(error)))
        return fields

    def _ask(self) -> dict[str, Any]:
        os.environ.clear()
        os.environ.update(_ENVIRONMENT)
        from jobreaper.cluster import fanout  # ClusterShell is slow to import

        watch = self._watch
        job, ended_ago = _as_named(watch, is_retry=self.is_retry)
        request = {
            "verb": "end",
            "job": {**portable(job), "addresses": network.own_addresses()},
            "age": _seconds_since(watch.job.start),
            "stages": [stage for stage in watch.stages if stage.to == "all"],
            "observe": self._observe,
            "ended_ago": ended_ago,
        }
        return _fields(
            *fanout.ask(dict.fromkeys(self._nodes, request), watch.ssh_timeout, self._work)
        )


def _as_named(watch: Watch, *, is_retry: bool) -> tuple[Job, float]:
    """The job as it is to be named, and how long ago its logins last were surely this run's."""
    job = watch.job
    released = job.until if is_retry else watch.notes.get(RELEASED)
    if released is None or _seconds_since(released) + watch.ssh_timeout <= 0:
        return job, 0.0  # the scheduler still waits for us when the call arrives
    variable = getattr(schedulers.module(job.scheduler), "RUN_VARIABLE", None)
    if of_run := tuple(mark for mark in job.marks if mark.partition("=")[0] == variable):
        return job._replace(marks=of_run), max(0.0, _seconds_since(released))
    # Only the time tells the runs apart, and the time that ssh takes must not blur it.
    ago = _seconds_since(released) + watch.ssh_timeout
    return job, ago if is_retry else min(ago, _seconds_since(job.until))


def _fields(replies: dict[str, Any], unreached: dict[str, str]) -> dict[str, Any]:
    return {
        "reached": [{"node": node, "fates": reply["fates"]} for node, reply in replies.items()],
        "unreached": [{"node": node, "reason": reason} for node, reason in unreached.items()],
    }


def _seconds_since(ticks: int) -> float:
    return proc.uptime() - ticks / proc.TICKS_PER_SECOND
