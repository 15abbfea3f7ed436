"""Submits a small messy job to a node, and sees what becomes of its leftovers."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import time
from collections.abc import Mapping

from jobreaper.cluster import Answerer, calls
from jobreaper.cluster.records import answer
from jobreaper.config.policy import EVERY_QUEUE, OBSERVE, UNWIRED, Policy
from jobreaper.errors import Failure
from jobreaper.kernel import accounts
from jobreaper.light_typing import Any
from jobreaper.ps import listing
from jobreaper.report import job_report
from jobreaper.schedulers import base, commands
from jobreaper.schedulers.base import Finding
from jobreaper.spool.record import ENDED, Record
from jobreaper.state import environment as noted_environment

PATIENCE = 120
_JOB_NAME = "jobreaper-trial"
_PAUSE = 1.0
_NEXT_TRY = 10.0
_STRAYS_LAST = 90
_SKEW = 600
# The two leave its session and environment behind. They end by themselves, if nothing ends them.
_SCRIPT = """#!/bin/sh
setsid env -i /bin/sleep {seconds} </dev/null >/dev/null 2>&1 &
setsid env -i /bin/sh -c "trap '' TERM; exec /bin/sleep {seconds}" </dev/null >/dev/null 2>&1 &
sleep 1
"""


def run(node: str, report: Mapping[str, Any], user: str, queue: str, policy: Policy) -> Finding:
    host, queue = report["hostname"], queue or _first_queue(report)
    able = {each.name: each for each in base.every() if each.trial_command(_JOB_NAME, host, queue)}
    if not (scheduler := next((able[name] for name in report["wired"] if name in able), None)):
        wired = [name for name in report["wired"] if base.find(name)]
        why = f"there is none for {wired[0]}" if wired else "no scheduler is wired"
        problem = f"no trial job was run: {why}"
        return Finding("trial", problem, "jobreaper demo", is_fault=not report["wired"])
    program, *options = scheduler.trial_command(_JOB_NAME, host, queue)
    command = [commands.beside(scheduler.program, program), *options]
    deadline = time.monotonic() + PATIENCE
    try:
        while True:
            seconds = f"{_STRAYS_LAST}.{int.from_bytes(os.urandom(4), 'big')}"
            label = _submit(command, _SCRIPT.format(seconds=seconds), user)
            record = _await_end(scheduler, node, label, deadline, policy)
            # A node's daemon may hear of its new wiring only with its next load report.
            if record or time.monotonic() + _NEXT_TRY > deadline:
                break
            time.sleep(_NEXT_TRY)
        request = {"verb": "processes", "users": [user]}
        processes = _ask(node, request, listing.answer, policy)["processes"]
    except Failure as failure:
        by_hand = f"echo true | runuser -u {shlex.quote(user)} -- {shlex.join(command)}"
        return Finding("trial", f"the trial job failed: {failure}", by_hand)
    if not record or record.state() != ENDED:
        problem = f"trial job {label} ran, but no hook {'closed' if record else 'began'} its record"
        return Finding("trial", problem, f"ssh {node} tail {policy.log}  # and syslog")
    show, summary = f"jobreaper show {label} -w {node}", record.summary()
    left = sum(seconds in each["command"] for each in processes)
    outcome = job_report.outcome(summary["fates"]) or "the scheduler ended its two strays"
    if left and summary["mode"] != OBSERVE:
        return Finding("trial", f"trial job {label} left {left} of its two strays alive", show)
    return Finding("trial", f"trial job {label} of {user}: {outcome}", show, is_fault=False)


def _first_queue(report: Mapping[str, Any]) -> str:
    wired = (
        name
        for modes in report["wired"].values()
        for name, mode in modes.items()
        if mode != UNWIRED
    )
    return next(wired, "").removeprefix(EVERY_QUEUE)


def _submit(command: list[str], script: str, user: str) -> str:
    uid = accounts.uid_of(user)
    settings = {**noted_environment.read(), **commands.own_environment()}
    path = os.pathsep.join(filter(None, (settings.get("PATH"), "/usr/bin:/bin")))
    try:
        done = subprocess.run(
            command,
            input=script,
            env={**settings, "PATH": path, "USER": user, "LOGNAME": user},
            cwd="/",
            user=uid,
            group=accounts.group_of(uid),
            extra_groups=[],
            capture_output=True,
            text=True,
            timeout=commands.PATIENCE,
        )
    except subprocess.TimeoutExpired:
        raise Failure("the scheduler gave no answer") from None
    if done.returncode or not (number := re.search(r"(?m)^\d+", done.stdout)):
        raise Failure(" ".join((done.stderr + done.stdout).split()))
    return number[0]


def _await_end(
    scheduler: base.Scheduler, node: str, label: str, deadline: float, policy: Policy
) -> Record | None:
    """Its record, if it has one, once the job has left the queue."""
    while label in scheduler.server().queued_jobs(commands.PATIENCE).numbers:
        if time.monotonic() > deadline:
            raise Failure(f"job {label} is still in the queue after {PATIENCE} s")
        time.sleep(_PAUSE)
    found = _ask(node, {"verb": "records", "job": label}, answer, policy)["records"]
    # An older job may have had the same id. The node's clock may be somewhat off.
    records = map(Record.from_json, found[-1:])
    return next((each for each in records if each.events[-1]["time"] > time.time() - _SKEW), None)


def _ask(node: str, request: dict[str, Any], here: Answerer, policy: Policy) -> Any:
    replies, unreached = calls.ask_all([node], request, here, policy.ssh_timeout)
    if unreached:
        raise Failure(unreached[node])
    return replies[node]
