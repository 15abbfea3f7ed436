"""What runs `sweep`: a systemd timer, or cron. It stays for as long as anything is wired."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from functools import partial

from jobreaper import files
from jobreaper.kernel import witness
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Change, Plan
from jobreaper.state import environment as noted_environment
from jobreaper.state import install_notes
from jobreaper.wiring import plans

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
_IMAGE_CRON_TEXT = _CRON_TEXT.replace(" root ", " root [ -d /run/systemd/system ] || ")


def units(python: str) -> dict[str, str]:
    return {_SERVICE: _SERVICE_TEXT.format(python=python), _TIMER: _TIMER_TEXT}


def install(target: str, environment: Mapping[str, str], *, image: bool) -> Plan:
    """`environment` finds the scheduler's commands, which a timer's own would not."""
    settings = noted_environment.as_text({**noted_environment.read(), **environment})
    changes = plans.write_twice(install_notes.mark_name(target), b"")
    changes += plans.write_twice(noted_environment.NAME, settings.encode())
    if image:  # which may boot with systemd or without
        return Plan(changes + _write_units() + _enable_by_link() + _write_cron(_IMAGE_CRON_TEXT))
    is_from_image = plans.read_file(_CRON) == _for_this_python(_IMAGE_CRON_TEXT)
    if not has_systemd():
        return Plan(changes + ([] if is_from_image else _write_cron(_CRON_TEXT)))
    steps = _write_units()
    if steps or not os.path.lexists(_ENABLED):
        steps += [_systemctl("daemon-reload"), _systemctl("enable", "--now", _TIMER)]
    return Plan(changes + steps + ([] if is_from_image else plans.remove_file(_CRON)))


def _for_this_python(text: str) -> bytes:
    return text.format(python=sys.executable).encode()


def _write_cron(text: str) -> list[Change]:
    return plans.write_file(_CRON, _for_this_python(text))


def _write_units() -> list[Change]:
    steps = []
    for name, text in units(sys.executable).items():
        if _folder_of_unit(name) == _UNITS:
            steps += plans.write_file(f"{_UNITS}/{name}", text.encode())
    return steps


def _folder_of_unit(name: str) -> str:
    """The package's unit serves, unless it differs, or one under /etc outranks it."""
    packaged = plans.read_file(f"{PACKAGED_UNITS}/{name}")
    serves = packaged == units(sys.executable)[name].encode()
    return PACKAGED_UNITS if serves and not os.path.exists(f"{_UNITS}/{name}") else _UNITS


def _enable_by_link() -> list[Change]:
    """What `systemctl enable` does, which an image may lack."""
    unit = f"{_folder_of_unit(_TIMER)}/{_TIMER}"

    def link() -> None:
        files.make_folders(os.path.dirname(_ENABLED))
        os.symlink(unit, _ENABLED)

    return [] if os.path.lexists(_ENABLED) else [Change(f"link {_ENABLED} to {unit}", link)]


def is_set() -> bool:
    return os.path.exists(_ENABLED if has_systemd() else _CRON)


def is_another_pythons() -> bool:
    """As where the last `install` was that of a venv, and a package lies unused beside it."""
    text = plans.read_file(f"{_UNITS}/{_SERVICE}") or plans.read_file(_CRON) or b""
    named = re.search(_COMMAND.format(python=r"(/\S+)"), os.fsdecode(text))
    # By their folders: a venv's Python is a link to the system's, and /bin one to /usr/bin.
    pythons = (sys.executable, named[1] if named else sys.executable)
    return len({os.path.realpath(os.path.dirname(each)) for each in pythons}) > 1


def uninstall(target: str, *, image: bool) -> Plan:
    changes = plans.remove_twice(install_notes.mark_name(target))
    if set(install_notes.targets()) - {target}:
        return Plan(changes)
    return Plan(switch_off(image=image) + plans.remove_twice(noted_environment.NAME) + changes)


def switch_off(*, image: bool) -> list[Change]:
    steps = plans.remove_file(f"{_UNITS}/{_TIMER}") + plans.remove_file(f"{_UNITS}/{_SERVICE}")
    if image or not has_systemd():
        steps = plans.remove_file(_ENABLED) + steps
    elif steps or os.path.lexists(_ENABLED):
        steps = [_systemctl("disable", "--now", _TIMER), *steps, _systemctl("daemon-reload")]
    if not image and witness.is_on():
        steps.append(Change("remove the signal witness", witness.turn_off))
    return steps + plans.remove_file(_CRON)


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")  # as sd_booted(3) tells


def _systemctl(*arguments: str) -> Change:
    return Change(
        f"run systemctl {' '.join(arguments)}", partial(commands.run, "systemctl", *arguments)
    )
