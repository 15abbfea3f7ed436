"""Runs a scheduler's own commands, each under a deadline."""

from __future__ import annotations

import os
import re
import shutil

from jobreaper.errors import Failure
from jobreaper.light_typing import TYPE_CHECKING
from jobreaper.schedulers import base
from jobreaper.state import environment as noted_environment

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

PATIENCE = 30
_LONGEST_MESSAGE = 1 << 16  # bytes


class NotInstalled(Failure):
    """This host has none of that scheduler's commands."""


class NoAnswer(Failure):
    """The next call would hang too."""


class Refused(Failure):
    """This host or user has no right to that."""


def are_installed(scheduler: str) -> bool:
    return bool(_folder_of(base.REGISTERED[scheduler].program))


def _folder_of(own_program: str) -> str:
    """Empty if it is not on PATH. A scheduler's heir may have kept the program's name."""
    heirs = [each.program_of_heir for each in base.every() if each.program == own_program]
    for folder in environment()["PATH"].split(os.pathsep):
        found = shutil.which(own_program, path=folder)
        if found and not any(shutil.which(each, path=folder) for each in heirs if each):
            return os.path.dirname(found)
    return ""


def own_environment() -> dict[str, str]:
    """The part of our environment that finds the schedulers' commands and their servers."""
    found = filter(None, map(shutil.which, [each.program for each in base.every()]))
    path = os.pathsep.join(dict.fromkeys(os.path.dirname(os.path.abspath(each)) for each in found))
    settings = {
        "PATH": path,
        **{name: os.environ.get(name, "") for name in base.gathered(lambda each: each.settings)},
    }
    return {name: value for name, value in settings.items() if value}


def environment() -> dict[str, str]:
    noted = noted_environment.read()
    path = os.pathsep.join(filter(None, (os.environ.get("PATH", os.defpath), noted.get("PATH"))))
    fixed = dict(pair for each in base.every() for pair in each.command_variables.items())
    return {**noted, **os.environ, **fixed, "PATH": path, "LC_ALL": "C"}


def beside(own_program: str, program: str) -> str:
    """Two schedulers may each have a `qstat`, so it is found by a program that only one has."""
    if not (folder := _folder_of(own_program)):
        raise NotInstalled(f"{own_program} is not on PATH")
    return os.path.join(folder, program)


def run(*command: str, empty_if: str | None = None, patience: float = PATIENCE) -> str:
    """The output. A failure whose whole message matches `empty_if` only means "none"."""
    from jobreaper.kernel import programs  # `ps` loads this module, and mostly has nothing to ask

    name = os.path.basename(command[0])
    try:
        status, output, errors = programs.run(command, environment(), patience)
    except FileNotFoundError:
        raise Failure(f"{name} is not on PATH") from None
    except programs.NameServiceHangs:
        raise NoAnswer(f"{name} got no answer, and the name service gives none") from None
    except TimeoutError:
        raise NoAnswer(f"{name} got no answer in {patience:g} s: is the scheduler up?") from None
    except programs.TooMuchOutput:
        limit = programs.MAX_OUTPUT_MIB
        raise Failure(f"{name} printed more than the limit of {limit} MiB") from None
    if status == 0:
        return output.decode(errors="surrogateescape").replace("\r\n", "\n")
    said = errors[:_LONGEST_MESSAGE] + output[:_LONGEST_MESSAGE]
    message = " ".join(said.decode(errors="surrogateescape").split())
    if empty_if is not None and re.fullmatch(empty_if, message):
        return ""
    # Their exit status does not tell a refusal from any other failure.
    kind = Refused if "denied" in message else Failure
    question = (word for word in command[1:3] if "=" not in word)  # a format tells nobody anything
    raise kind(f"{' '.join((name, *question))}: {message}")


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
