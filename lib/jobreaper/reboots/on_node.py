"""A node's part in its reboot, at the admin host's request."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.kernel import children, proc, signals
from jobreaper.light_typing import Any
from jobreaper.schedulers import standing
from jobreaper.spool import live

_ORDERS = f"{live.FOLDER}/reboots"
_LONGEST_REASON = 200


def vitals() -> dict[str, Any]:
    watches = [watch for watch in live.load_all() if watch.job.boot_id == proc.boot_id()]
    stuck = sum(proc.current(each) is not None for watch in watches for each in watch.stuck)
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
            signals.send_to_group(command.pid, signal.SIGKILL)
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
    watches = live.load_all()
    standings = standing.of_watches(watches)
    if running := [
        watch.job.label for watch in watches if standings[watch.job.key] != standing.OVER
    ]:
        raise Failure(f"job {running[0]} still runs here")
    files.make_folders(_ORDERS)
    try:
        os.mkdir(f"{_ORDERS}/{float(request['turn'])}")
    except FileExistsError:
        return {}
    # Detached, so that our reply does not depend on how fast the node goes down.
    children.detach(lambda: os.execv("/bin/sh", ["sh", "-c", request["command"]]), lifetime=0)
    return {}
