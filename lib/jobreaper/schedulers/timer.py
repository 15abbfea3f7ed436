"""What runs `sweep`: a systemd timer, or cron. It stays for as long as anything is wired."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from functools import partial

from jobreaper.kernel import witness
from jobreaper.schedulers import commands, wired, wiring
from jobreaper.schedulers.wiring import Change, Plan

MINUTES = 2

_CRON = "/etc/cron.d/jobreaper"
_UNIT = "jobreaper-sweep"
_SERVICE = f"/etc/systemd/system/{_UNIT}.service"
_TIMER = f"/etc/systemd/system/{_UNIT}.timer"
_ENABLED = f"/etc/systemd/system/timers.target.wants/{_UNIT}.timer"
_COMMAND = f"{sys.executable} -I -m jobreaper sweep"

SERVICE_TEXT = f"""\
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
TIMER_TEXT = f"""\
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


def install(target: str, environment: Mapping[str, str]) -> Plan:
    """`environment` finds the scheduler's commands, which a timer's own would not."""
    settings = json.dumps({**commands.noted_environment(), **environment}, indent=2, sort_keys=True)
    changes = wiring.write_file(f"{wired.FOLDER}/{target}", b"")
    changes += wiring.write_file(commands.ENVIRONMENT_FILE, f"{settings}\n".encode())
    if not has_systemd():
        return Plan(changes + wiring.write_file(_CRON, _CRON_TEXT.encode()))
    units = []
    for path, text in ((_SERVICE, SERVICE_TEXT), (_TIMER, TIMER_TEXT)):
        is_packaged = wiring.read_file(path.replace("/etc/", "/usr/lib/", 1)) == text.encode()
        units += [] if is_packaged else wiring.write_file(path, text.encode())
    if units or not os.path.lexists(_ENABLED):
        units += [_systemctl("daemon-reload"), _systemctl("enable", "--now", f"{_UNIT}.timer")]
    return Plan(changes + units + wiring.remove_file(_CRON))


def is_set() -> bool:
    return os.path.exists(_ENABLED if has_systemd() else _CRON)


def uninstall(target: str) -> Plan:
    changes = wiring.remove_file(f"{wired.FOLDER}/{target}")
    if set(wired.targets()) - {target}:
        return Plan(changes)
    if witness.is_on():
        changes.append(Change("remove the signal witness", witness.turn_off))
    units = wiring.remove_file(_TIMER) + wiring.remove_file(_SERVICE)
    if has_systemd() and (units or os.path.lexists(_ENABLED)):
        units = [
            _systemctl("disable", "--now", f"{_UNIT}.timer"),
            *units,
            _systemctl("daemon-reload"),
        ]
    return Plan(
        units + wiring.remove_file(_CRON) + wiring.remove_file(commands.ENVIRONMENT_FILE) + changes
    )


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")  # as sd_booted(3) tells


def _systemctl(*arguments: str) -> Change:
    return Change(
        f"run systemctl {' '.join(arguments)}", partial(commands.run, "systemctl", *arguments)
    )
