"""A node's part in its reboot, at the admin host's request."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Mapping

from jobreaper.errors import Failure
from jobreaper.kernel import children, proc, signals
from jobreaper.light_typing import Any
from jobreaper.ps import job_states
from jobreaper.schedulers import base
from jobreaper.state import job_files, reboots

_LONGEST_REASON = 200


def vitals(request: Mapping[str, Any]) -> dict[str, Any]:
    tracked_jobs = [
        tracked for tracked in job_files.load_all() if tracked.job.boot_id == proc.boot_id()
    ]
    stuck = sum(
        proc.current(each) is not None for tracked in tracked_jobs for each in tracked.stuck
    )
    return {"boot_id": proc.boot_id(), "uptime": proc.uptime(), "stuck": stuck}


def run_command(request: Mapping[str, Any]) -> dict[str, Any]:
    # To a file, as a daemon that it starts would hold a pipe open.
    with tempfile.TemporaryFile(dir="/run") as output:
        command = subprocess.Popen(
            request["command"],
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = command.wait(request["patience"])
        except subprocess.TimeoutExpired:
            signals.kill_own_command(command.pid)
            raise Failure(f"no end in {request['patience']:g} s") from None
        output.seek(max(0, output.seek(0, os.SEEK_END) - _LONGEST_REASON))
        last_line = os.fsdecode(output.read()).strip().rpartition("\n")[2]
    if status:
        raise Failure(f"exit status {status}{': ' * bool(last_line)}{last_line}")
    return {}


def reboot(request: Mapping[str, Any]) -> dict[str, Any]:
    """An order may come again, if the tick that gave it was killed. It is obeyed once."""
    if request["boot_id"] != proc.boot_id():
        return {}
    tracked_jobs, unreadable = job_files.find()
    if unreadable:  # that job may still run
        raise unreadable[0]
    states = job_states.of_tracked(tracked_jobs)
    if running := [
        tracked.job.label for tracked in tracked_jobs if states[tracked.job.key] != base.OVER
    ]:
        raise Failure(f"job {running[0]} still runs here")
    if not reboots.take_order(float(request["turn"])):
        return {}
    # Detached, so that our reply does not depend on how fast the node goes down.
    children.detach(lambda: os.execv("/bin/sh", ["sh", "-c", request["command"]]), lifetime=0)
    return {}
