"""Run a scheduler's own commands, each under a deadline."""

from __future__ import annotations

import json
import os
import re
import shutil

from jobreaper import schedulers
from jobreaper.errors import Failure
from jobreaper.light_typing import TYPE_CHECKING
from jobreaper.schedulers import hook_files

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

PATIENCE = 30
ENVIRONMENT_FILE = f"{hook_files.STATE_FOLDER}/environment.json"


class NotInstalled(Failure):
    """This host has none of that scheduler's commands."""


class NoAnswer(Failure):
    """The next call would hang too."""


class Refused(Failure):
    """This host or user has no right to that."""


def are_installed(scheduler: str) -> bool:
    program = schedulers.module(scheduler).PROGRAMS[0]
    return shutil.which(program, path=environment()["PATH"]) is not None


def own_environment() -> dict[str, str]:
    """What of ours finds a scheduler's commands, and their server."""
    found = filter(None, map(shutil.which, schedulers.gathered("PROGRAMS")))
    path = os.pathsep.join(dict.fromkeys(os.path.dirname(os.path.abspath(each)) for each in found))
    settings = {
        "PATH": path,
        **{name: os.environ.get(name, "") for name in schedulers.gathered("SETTINGS")},
    }
    return {name: value for name, value in settings.items() if value}


def noted_environment() -> dict[str, str]:
    """The same, as `install` found it."""
    try:
        with open(ENVIRONMENT_FILE, "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}


def environment() -> dict[str, str]:
    noted = noted_environment()
    path = os.pathsep.join(filter(None, (os.environ.get("PATH", os.defpath), noted.get("PATH"))))
    return {**noted, **os.environ, "PATH": path, "SGE_SINGLE_LINE": "1", "LC_ALL": "C"}


def beside(own_program: str, program: str) -> str:
    """Grid Engine and Torque both have a `qstat`, so find it by a program that only one has."""
    if not (found := shutil.which(own_program, path=environment()["PATH"])):
        raise NotInstalled(f"{own_program} is not on PATH")
    return os.path.join(os.path.dirname(found), program)


def run(*command: str, empty_if: str | None = None, patience: float = PATIENCE) -> str:
    """The output. A failure whose whole message matches `empty_if` only means "none"."""
    import subprocess  # `ps` loads this module, and mostly has nothing to ask

    name = os.path.basename(command[0])
    try:
        done = subprocess.run(
            command,
            env=environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=patience,
        )
    except FileNotFoundError:
        raise Failure(f"{name} is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{name} got no answer in {patience:g} s: is the scheduler up?") from None
    if done.returncode == 0:
        return done.stdout
    message = " ".join((done.stderr + done.stdout).split())
    if empty_if is not None and re.fullmatch(empty_if, message):
        return ""
    # Their exit status does not tell a refusal from any other failure.
    kind = Refused if "denied" in message else Failure
    raise kind(f"{' '.join((name, *command[1:3]))}: {message}")


def xml(*command: str, root: str, patience: float = PATIENCE) -> Element:
    """Some commands report an error as another document, and exit 0."""
    from xml.etree import ElementTree

    name = os.path.basename(command[0])
    try:
        answer = ElementTree.fromstring(run(*command, patience=patience).encode(errors="replace"))
    except ElementTree.ParseError as error:
        raise Failure(f"{name}'s answer cannot be read: {error}") from None
    if answer.tag != root:
        raise Failure(f"{name} answered with {answer.tag}")
    return answer
