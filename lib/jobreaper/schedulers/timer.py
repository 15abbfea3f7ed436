"""What runs `sweep`: a systemd timer, or cron. It stays for as long as anything is wired."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping
from functools import partial

from jobreaper.kernel import witness
from jobreaper.schedulers import commands, wired, wiring
from jobreaper.schedulers.wiring import Change, Plan

MINUTES = 2
PACKAGED_UNITS = "/usr/lib/systemd/system"

_CRON = "/etc/cron.d/jobreaper"
_UNITS = "/etc/systemd/system"
_SERVICE = "jobreaper-sweep.service"
_TIMER = "jobreaper-sweep.timer"
_ENABLED = f"{_UNITS}/timers.target.wants/{_TIMER}"
_COMMAND = "{python} -I -m jobreaper sweep"

_SERVICE_TEXT = f"""\
[Unit]
Description=Finish the batch jobs whose end hook never came

[Service]
Type=oneshot
ExecStart={_COMMAND}
SuccessExitStatus=1
TimeoutStartSec=3h
# A job's owner gets her report from a process that may outlast the sweep.
KillMode=process
"""
_TIMER_TEXT = f"""\
[Unit]
Description=Run jobreaper sweep every {MINUTES} minutes

[Timer]
OnActiveSec=30s
OnUnitInactiveSec={MINUTES}min
RandomizedDelaySec=30s
AccuracySec=1s

[Install]
WantedBy=timers.target
"""
_CRON_TEXT = f"""\
# Written by `jobreaper install`. What a sweep does is in jobreaper's log.
*/{MINUTES} * * * * root {_COMMAND} >/dev/null 2>&1
"""


def units(python: str) -> dict[str, str]:
    return {_SERVICE: _SERVICE_TEXT.format(python=python), _TIMER: _TIMER_TEXT}


def install(target: str, environment: Mapping[str, str]) -> Plan:
    """`environment` finds the scheduler's commands, which a timer's own would not."""
    settings = json.dumps({**commands.noted_environment(), **environment}, indent=2, sort_keys=True)
    changes = wiring.write_file(f"{wired.FOLDER}/{target}", b"")
    changes += wiring.write_file(commands.ENVIRONMENT_FILE, f"{settings}\n".encode())
    if not has_systemd():
        text = _CRON_TEXT.format(python=sys.executable)
        return Plan(changes + wiring.write_file(_CRON, text.encode()))
    steps = []
    for name, text in units(sys.executable).items():
        is_packaged = wiring.read_file(f"{PACKAGED_UNITS}/{name}") == text.encode()
        if not is_packaged or os.path.exists(f"{_UNITS}/{name}"):  # which outranks the package's
            steps += wiring.write_file(f"{_UNITS}/{name}", text.encode())
    if steps or not os.path.lexists(_ENABLED):
        steps += [_systemctl("daemon-reload"), _systemctl("enable", "--now", _TIMER)]
    return Plan(changes + steps + wiring.remove_file(_CRON))


def is_set() -> bool:
    return os.path.exists(_ENABLED if has_systemd() else _CRON)


def is_another_pythons() -> bool:
    """As where the last `install` was that of a venv, and a package lies unused beside it."""
    text = wiring.read_file(f"{_UNITS}/{_SERVICE}") or wiring.read_file(_CRON) or b""
    named = re.search(_COMMAND.format(python=r"(/\S+)"), os.fsdecode(text))
    # By their folders: a venv's Python is a link to the system's, and /bin one to /usr/bin.
    pythons = (sys.executable, named[1] if named else sys.executable)
    return len({os.path.realpath(os.path.dirname(each)) for each in pythons}) > 1


def uninstall(target: str) -> Plan:
    changes = wiring.remove_file(f"{wired.FOLDER}/{target}")
    if set(wired.targets()) - {target}:
        return Plan(changes)
    return Plan(switch_off() + wiring.remove_file(commands.ENVIRONMENT_FILE) + changes)


def switch_off() -> list[Change]:
    steps = wiring.remove_file(f"{_UNITS}/{_TIMER}") + wiring.remove_file(f"{_UNITS}/{_SERVICE}")
    if has_systemd() and (steps or os.path.lexists(_ENABLED)):
        steps = [_systemctl("disable", "--now", _TIMER), *steps, _systemctl("daemon-reload")]
    if witness.is_on():
        steps.append(Change("remove the signal witness", witness.turn_off))
    return steps + wiring.remove_file(_CRON)


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")  # as sd_booted(3) tells


def _systemctl(*arguments: str) -> Change:
    return Change(
        f"run systemctl {' '.join(arguments)}", partial(commands.run, "systemctl", *arguments)
    )
