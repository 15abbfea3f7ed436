"""Have a running MOM read its config again, without the harm that a bare HUP does.

On HUP a MOM blanks its copy command, its host's name and the path of xauth, which it sets only when
it starts; it then delivers no job's output. So they are put in the config while it reads.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
from functools import partial

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.kernel import memory, proc, signals
from jobreaper.model import Process
from jobreaper.schedulers import commands
from jobreaper.schedulers.torque import mom
from jobreaper.schedulers.wiring import Change, Plan

_PATIENCE = 10


def plan(mom_priv: str) -> Plan:
    if not (main := mom.main_process(mom_priv)):
        return Plan([])
    try:
        settings = _settings_in_force(main)
    except Failure as failure:
        return Plan([], [f"Restart pbs_mom for its new config to hold ({failure})."])
    reload = partial(_reload, mom_priv, main, settings)
    return Plan([Change("have pbs_mom read its config again", reload)])


def _settings_in_force(main: Process) -> str:
    if re.search(r" -\w*[cmM]", memory.commands([main]).get(main.id, " -c")):
        raise Failure("it was given a config or a port of its own, which a HUP would lose")
    status = _status(main)
    host = re.search(r"(?m)^Host: \S*/(\S*)", status)
    copy = re.search(r"(?m)^Copy Command: *(.*)", status)
    if not host or not copy:
        raise Failure("momctl does not tell its settings")
    values = {
        "mom_host": host[1],
        "rcpcmd": copy[1].strip(),
        "xauthpath": shutil.which("xauth"),
        "thread_unlink_calls": "true",
    }
    return "".join(f"${name} {value}\n" for name, value in values.items() if value)


def _reload(mom_priv: str, main: Process, settings: str) -> None:
    path = os.path.realpath(f"{mom_priv}/config")
    config, mode = mom.read_config(mom_priv), os.stat(path).st_mode & 0o777
    files.replace(path, os.fsencode(settings + config), mode)  # first, so that the site's own win
    try:
        signals.send(main.id, signal.SIGHUP)
        # It acts on a HUP at the top of its loop, which it passes between any two answers.
        _status(main)
        _status(main)
    finally:
        files.replace(path, os.fsencode(config), mode)


def _status(main: Process) -> str:
    beside_mom = shutil.which("momctl", path=os.path.dirname(proc.program(main.pid)))
    return commands.run(beside_mom or "momctl", "-d", "1", patience=_PATIENCE)
