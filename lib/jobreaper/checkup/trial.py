"""Submit a small messy job to a node, and see what becomes of its leftovers."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Mapping
from typing import Any

from jobreaper import schedulers
from jobreaper.cluster import nodes
from jobreaper.errors import Failure
from jobreaper.kernel import accounts
from jobreaper.policy import OBSERVE, Policy
from jobreaper.report import story
from jobreaper.schedulers import commands
from jobreaper.schedulers.findings import Finding
from jobreaper.schedulers.queue_modes import EVERY_QUEUE, UNWIRED
from jobreaper.spool.record import ENDED, Record

PATIENCE = 120
_PAUSE = 1.0
# The two leave its session and environment behind. They end by themselves, if nothing ends them.
_SCRIPT = """#!/bin/sh
setsid env -i /bin/sleep {seconds} </dev/null >/dev/null 2>&1 &
setsid env -i /bin/sh -c "trap '' TERM; exec /bin/sleep {seconds}" </dev/null >/dev/null 2>&1 &
sleep 1
"""


def run(node: str, report: Mapping[str, Any], user: str, queue: str, policy: Policy) -> Finding:
    checkups = [schedulers.module(name, "checkup") for name in report["wired"]]
    if not (able := [each for each in checkups if hasattr(each, "submission")]):
        problem = "no trial job was run: that needs sge, torque or slurm wired"
        return Finding("trial", problem, "jobreaper demo")
    seconds = f"{PATIENCE + 60}.{int.from_bytes(os.urandom(4), 'big')}"
    command = able[0].submission(report["hostname"], queue or _first_queue(report))
    try:
        label = _submit(command, _SCRIPT.format(seconds=seconds), user)
        record = _await_record(node, label, time.time() - _PAUSE, policy)
        processes = _ask(node, {"verb": "processes", "users": [user]}, policy)["processes"]
    except Failure as failure:
        return Finding("trial", f"the trial job failed: {failure}", f"su {user} -c '{command[0]}'")
    show, summary = f"jobreaper show {label} -w {node}", record and record.summary()
    if not summary:
        problem = f"trial job {label} left no closed record in {PATIENCE} s: has it run?"
        return Finding("trial", problem, show)
    left = sum(seconds in each["command"] for each in processes)
    outcome = story.outcome(summary["fates"]) or "the scheduler ended its two strays"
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
    settings = {**commands.noted_environment(), **commands.own_environment()}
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


def _await_record(node: str, label: str, since: float, policy: Policy) -> Record | None:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        found = _ask(node, {"verb": "records", "job": label}, policy)["records"]
        for record in map(Record.from_json, found[-1:]):
            if record.state() == ENDED and record.events[-1]["time"] > since - PATIENCE:
                return record
        time.sleep(_PAUSE)
    return None


def _ask(node: str, request: dict[str, Any], policy: Policy) -> Any:
    replies, unreached = nodes.ask_all([node], request, policy.ssh_timeout)
    if unreached:
        raise Failure(unreached[node])
    return replies[node]
