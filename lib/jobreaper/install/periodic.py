"""A command that runs every few minutes: from a systemd timer, or from cron."""

from __future__ import annotations

import os
import re
import sys
from functools import partial

from jobreaper import files
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Change
from jobreaper.wiring import plans

PACKAGED_UNITS = "/usr/lib/systemd/system"

_UNITS = "/etc/systemd/system"
_COMMAND = "{python} -I -m jobreaper "
_SERVICE_TEXT = """\
[Unit]
Description={purpose}

[Service]
Type=oneshot
ExecStart={command}
SuccessExitStatus=1
TimeoutStartSec=3h
{more}"""
_TIMER_TEXT = """\
[Unit]
Description=Run jobreaper {name} every {minutes} minutes

[Timer]
OnActiveSec=30s
OnUnitInactiveSec={minutes}min
RandomizedDelaySec=30s
AccuracySec=1s

[Install]
WantedBy=timers.target
"""
_CRON_TEXT = """\
# {comment}
*/{minutes} * * * * root {condition}{command} >/dev/null 2>&1
"""


class Periodic(NamedTuple):
    name: str  # of the command
    minutes: int
    purpose: str
    cron_file: str
    cron_comment: str
    service_lines: str = ""
    # What stands before and after the command, quoted so that a shell and systemd read it alike.
    prefix: str = ""
    arguments: str = ""

    def units(self, python: str) -> dict[str, str]:
        command, more = self._command(python), self.service_lines
        return {
            self._service(): _SERVICE_TEXT.format(purpose=self.purpose, command=command, more=more),
            self._timer(): _TIMER_TEXT.format(name=self.name, minutes=self.minutes),
        }

    def switch_on(self, *, image: bool) -> list[Change]:
        if image:  # which may boot with systemd or without
            cron = plans.write_file(self.cron_file, self._cron_text(image=True))
            return self._write_units() + self._enable_by_link() + cron
        is_from_image = plans.read_file(self.cron_file) == self._cron_text(image=True)
        if not has_systemd():
            cron = plans.write_file(self.cron_file, self._cron_text(image=False))
            return [] if is_from_image else cron
        steps = self._write_units()
        if steps or not os.path.lexists(self._link()):
            steps += [_systemctl("daemon-reload"), _systemctl("enable", "--now", self._timer())]
        return steps + ([] if is_from_image else plans.remove_file(self.cron_file))

    def switch_off(self, *, image: bool) -> list[Change]:
        steps = plans.remove_file(f"{_UNITS}/{self._timer()}")
        steps += plans.remove_file(f"{_UNITS}/{self._service()}")
        if image or not has_systemd():
            steps = plans.remove_file(self._link()) + steps
        elif steps or os.path.lexists(self._link()):
            disable = _systemctl("disable", "--now", self._timer())
            steps = [disable, *steps, _systemctl("daemon-reload")]
        return steps + plans.remove_file(self.cron_file)

    def is_set(self) -> bool:
        return os.path.exists(self._link() if has_systemd() else self.cron_file)

    def is_another_pythons(self) -> bool:
        """As where it was set up from a venv, and a package lies unused beside that."""
        text = plans.read_file(f"{_UNITS}/{self._service()}") or plans.read_file(self.cron_file)
        named = re.search(_COMMAND.format(python=r"(/\S+)"), os.fsdecode(text or b""))
        # By their folders: a venv's Python is a link to the system's, and /bin one to /usr/bin.
        pythons = (sys.executable, named[1] if named else sys.executable)
        return len({os.path.realpath(os.path.dirname(each)) for each in pythons}) > 1

    def _service(self) -> str:
        return f"jobreaper-{self.name}.service"

    def _timer(self) -> str:
        return f"jobreaper-{self.name}.timer"

    def _link(self) -> str:
        return f"{_UNITS}/timers.target.wants/{self._timer()}"

    def _command(self, python: str) -> str:
        return self.prefix + _COMMAND.format(python=python) + self.name + self.arguments

    def _cron_text(self, *, image: bool) -> bytes:
        return _CRON_TEXT.format(
            comment=self.cron_comment,
            minutes=self.minutes,
            condition="[ -d /run/systemd/system ] || " if image else "",
            command=self._command(sys.executable),
        ).encode()

    def _write_units(self) -> list[Change]:
        steps = []
        for name, text in self.units(sys.executable).items():
            if self._folder_of_unit(name) == _UNITS:
                steps += plans.write_file(f"{_UNITS}/{name}", text.encode())
        return steps

    def _folder_of_unit(self, name: str) -> str:
        """The package's unit serves, unless it differs, or one under /etc outranks it."""
        packaged = plans.read_file(f"{PACKAGED_UNITS}/{name}")
        serves = packaged == self.units(sys.executable)[name].encode()
        return PACKAGED_UNITS if serves and not os.path.exists(f"{_UNITS}/{name}") else _UNITS

    def _enable_by_link(self) -> list[Change]:
        """What `systemctl enable` does, which an image may lack."""
        unit, link = f"{self._folder_of_unit(self._timer())}/{self._timer()}", self._link()

        def make() -> None:
            files.make_folders(os.path.dirname(link))
            os.symlink(unit, link)

        return [] if os.path.lexists(link) else [Change(f"link {link} to {unit}", make)]


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")  # as sd_booted(3) tells


def _systemctl(*arguments: str) -> Change:
    return Change(
        f"run systemctl {' '.join(arguments)}", partial(commands.run, "systemctl", *arguments)
    )
