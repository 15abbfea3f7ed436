"""The first node's part in ending a job on its other nodes, while its own stages run."""

from __future__ import annotations

import os
from contextlib import suppress

from jobreaper.kernel import children, network, proc
from jobreaper.light_typing import Any
from jobreaper.model import Job, TrackedJob
from jobreaper.schedulers import marks
from jobreaper.state import refused_logins

# The system's own ssh, with nothing of whatever environment the hook was given.
_ENVIRONMENT = {"PATH": "/usr/bin:/bin:/usr/local/bin"}
_SLACK = 4.0
_TIME_TO_LOG_IN = 0.1
_PORTABLE = (
    "scheduler",
    "id",
    "task",
    "attempt",
    "label",
    "uid",
    "owner",
    "name",
    "queue",
    "account",
)


def portable(job: Job) -> dict[str, Any]:
    """What of a job means the same on another node."""
    fields = {name: getattr(job, name) for name in _PORTABLE}
    return {**fields, "nodes": job.nodes, "marks": job.tracking.marks, "hints": job.tracking.hints}


class OtherNodes:
    """A child process makes the calls. `begin` starts it once, and `finish` waits for it."""

    def __init__(self, tracked: TrackedJob, *, observe: bool) -> None:
        job = tracked.job
        wanted = job.first_node and tracked.ssh_timeout and os.geteuid() == 0
        self._nodes = (
            [n for n in job.nodes if not network.is_among(job.node, [n])] if wanted else []
        )
        self.is_retry = bool(tracked.unreached)
        if self.is_retry:
            self._nodes = list(tracked.unreached)
        self._tracked = tracked
        self._observe = observe
        self._stages = tuple(stage for stage in tracked.stages if stage.to == "all")
        self._work = tracked._replace(stages=self._stages).longest_end + _SLACK
        self._child: children.Background[dict[str, Any]] | None = None
        self._began = self._deadline = 0.0

    def begin(self) -> None:
        if self._nodes and not self._child:
            self._began = proc.uptime()
            patience = self._work + _SLACK + refused_logins.PAUSE * self.is_retry
            self._deadline = proc.uptime() + self._tracked.ssh_timeout + patience
            with suppress(OSError):  # a failed fork must not stop this node's own stages
                self._child = children.Background(lambda: [self._ask()], patience)

    def finish(self, last_alive: float) -> dict[str, Any] | None:
        """The fields of the record's `nodes` event, if the job has other nodes.

        A job that lived on here after they were called may have logged in to them again.
        """
        first = self._await()
        if not first or not first["reached"] or last_alive - self._began < _TIME_TO_LOG_IN:
            return first
        earlier = {each["node"]: each["fates"] for each in first["reached"]}
        self._nodes, self._child = list(earlier), None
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
            if not self._child:
                raise OSError("no process could be started for ssh")
            (fields,) = self._child.results(self._deadline - proc.uptime())
        except OSError as error:
            return _fields({}, dict.fromkeys(self._nodes, str(error)))
        return fields

    def _ask(self) -> dict[str, Any]:
        os.environ.clear()
        os.environ.update(_ENVIRONMENT)
        from jobreaper.cluster import pacing  # ClusterShell is slow to import

        if self.is_retry:
            pacing.await_turn(self._nodes)
        tracked = self._tracked
        job, ended_ago = _for_request(tracked, is_retry=self.is_retry)
        request = {
            "verb": "end",
            "job": {**portable(job), "addresses": network.own_addresses()},
            "age": _seconds_since(tracked.job.start),
            "stages": self._stages,
            "program_stages": tracked.program_stages,
            "observe": self._observe,
            "ended_ago": ended_ago,
        }
        return _fields(
            *pacing.ask(dict.fromkeys(self._nodes, request), tracked.ssh_timeout, self._work)
        )


def _for_request(tracked: TrackedJob, *, is_retry: bool) -> tuple[Job, float]:
    """The job for the request, and the seconds since a new login could be a later run's."""
    job = tracked.job
    released = job.tracking.until if is_retry else tracked.released
    if released is None or _seconds_since(released) + tracked.ssh_timeout <= 0:
        return job, 0.0  # the scheduler still waits for us when the call arrives
    if of_run := tuple(m for m in job.tracking.marks if m.partition("=")[0] in marks.RUN_VARIABLES):
        return job.tracked_by(marks=of_run), max(0.0, _seconds_since(released))
    # Only the time tells the runs apart, and the time that ssh takes must not blur it.
    ago = _seconds_since(released) + tracked.ssh_timeout
    return job, ago if is_retry else min(ago, _seconds_since(job.tracking.until))


def _fields(replies: dict[str, Any], unreached: dict[str, str]) -> dict[str, Any]:
    return {
        "reached": [{"node": node, "fates": reply["fates"]} for node, reply in replies.items()],
        "unreached": [{"node": node, "reason": reason} for node, reason in unreached.items()],
    }


def _seconds_since(ticks: int) -> float:
    return proc.uptime() - ticks / proc.TICKS_PER_SECOND
