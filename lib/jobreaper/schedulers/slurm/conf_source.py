"""Which slurm.conf is this host's, and which of Slurm's daemons run here."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.kernel import accounts, memory, scan
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Process
from jobreaper.schedulers import commands
from jobreaper.schedulers.slurm import NAME, SLURMCTLD, SLURMD
from jobreaper.schedulers.slurm.conf import CACHE, USUAL_PATHS, Conf
from jobreaper.state import install_notes

_REQUIRED_SETTINGS = ("ClusterName", "SlurmctldHost", "ControlMachine")
_HANDOVER_PATIENCE = 10.0


class NoConf(Failure):
    """As in an image for configless nodes."""


class Source(NamedTuple):
    conf: Conf
    slurmd: Process | None = None
    has_controller: bool = False

    @property
    def is_copy(self) -> bool:
        """slurmd has it from the controller, and overwrites it."""
        return _is_copy(self.conf.path)

    @property
    def is_configless(self) -> bool:
        """Whether any node may get this config from the controller."""
        return self.is_copy or "enable_configless" in self.conf.value("SlurmctldParameters").lower()

    @property
    def is_sent_to_nodes(self) -> bool:
        return self.has_controller and self.is_configless and not self.is_copy


def find(*, image: bool = False) -> Source:
    """That of the running daemon, which may have been given another than the commands'."""
    daemons = [] if image else [e for e in scan.processes() if e.name in (*SLURMD, *SLURMCTLD)]
    slurmd = _oldest(daemons, SLURMD, 0)
    controller = _oldest(daemons, SLURMCTLD, 0)
    candidates = (
        _given_to(slurmd or controller),
        commands.environment().get("SLURM_CONF"),
        (install_notes.read(NAME) or {}).get("conf"),
        *USUAL_PATHS,
        CACHE,
    )
    if candidates[0] == CACHE and not os.path.isfile(CACHE):
        raise NoConf("slurmd has not got its config from the controller yet")
    if not (paths := _existing(candidates)):
        raise NoConf(
            f"there is no {USUAL_PATHS[0]}: set SLURM_CONF to where it is,"
            " or give --keep-config if this node will get it later"
        )
    path = paths[0]
    if _is_copy(path) and _has_controller(daemons, Conf(path)):  # which has the original
        paths = _existing((_given_to(controller), *paths))
        path = next((each for each in paths if not _is_copy(each)), path)
    conf = Conf(CACHE if _is_copy(path) and os.path.isfile(CACHE) else os.path.abspath(path))
    return Source(conf, slurmd, _has_controller(daemons, conf))


def find_as_asked(asked: str | None, *, image: bool) -> Source:
    """For `install`, which must change no other file than the one that SLURM_CONF names."""
    if asked and not os.path.isfile(asked):
        raise Failure(f"SLURM_CONF names {asked}, which is no file: correct it, or unset it")
    source = find(image=image)
    path = source.conf.path
    typed = os.environ.get("SLURM_CONF")
    if typed and not source.is_copy and not os.path.samefile(typed, path):
        raise Failure(f"SLURM_CONF names {typed}, but Slurm runs here on {path}: unset it")
    if source.conf.text(path).startswith("\ufeff"):
        raise Failure(f"{path} begins with a byte order mark, which Slurm cannot read")
    if not any(map(source.conf.value, _REQUIRED_SETTINGS)):
        raise Failure(f"{path} has no ClusterName line: is it a slurm.conf, saved as plain text?")
    return source


def settled_slurmd() -> Process | None:
    """From 23.11 a reconfigure starts a new slurmd, and the old one then takes no more signals."""
    deadline = time.monotonic() + _HANDOVER_PATIENCE
    while True:
        daemons = [each for each in scan.processes() if each.name in SLURMD and each.uid == 0]
        if len(daemons) < 2 or time.monotonic() > deadline:
            return _oldest(daemons, SLURMD, 0)
        time.sleep(0.1)


def runs_every_line() -> bool:
    """From 24.05 Slurm runs every Prolog= and Epilog= line; before, only the last."""
    for program in ("slurmd", "slurmctld", "/usr/sbin/slurmd", "scontrol"):
        with suppress(Failure):
            if version := re.search(r" (\d+)\.(\d+)", commands.run(program, "-V")):
                return (int(version[1]), int(version[2])) >= (24, 5)
    raise Failure("Slurm's version decides which Prolog= lines count: put slurmd on PATH")


def _existing(paths: Iterable[str | None]) -> list[str]:
    return [path for path in paths if path and os.path.isfile(path)]


def _is_copy(path: str) -> bool:
    return path == CACHE or os.path.realpath(path).endswith("/conf-cache/slurm.conf")


def _oldest(daemons: list[Process], names: tuple[str, ...], uid: int) -> Process | None:
    """Any user can start a program of that name."""
    own = (each for each in daemons if each.name in names and each.uid == uid)
    return min(own, key=lambda each: each.start, default=None)


def _has_controller(daemons: list[Process], conf: Conf) -> bool:
    uids = accounts.uids_of([conf.value("SlurmUser", "root")])
    return any(_oldest(daemons, SLURMCTLD, uid) for uid in uids.values())


def _given_to(daemon: Process | None) -> str | None:
    if not daemon:
        return None
    command = memory.commands([daemon]).get(daemon.id, "")
    if " --conf-server" in command:
        return CACHE
    if option := re.search(r" -[cDsv]*f *(\S+)", command):
        return option[1]
    return memory.environments([daemon], ["SLURM_CONF"]).get(daemon.id, {}).get("SLURM_CONF")
