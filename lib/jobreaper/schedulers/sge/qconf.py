"""Read and change Grid Engine's configuration."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping

from jobreaper.schedulers.commands import run

GLOBAL = "global"


def show(*arguments: str, empty_if: str | None = None) -> dict[str, str]:
    text = re.sub(r"\s*\\\n\s*", " ", run("qconf", *arguments, empty_if=empty_if))
    lines = (line.split(None, 1) for line in text.split("\n") if not line.startswith("#"))
    return {line[0]: line[1].strip() for line in lines if len(line) == 2}


def exec_host(name: str) -> str:
    """The name by which Grid Engine knows a host."""
    return show("-se", name)["hostname"]


def queues_on(host: str) -> list[str]:
    return [
        name.partition("@")[0] for name in run("qselect", "-q", f"*@{host}", empty_if="").split()
    ]


def terminate_method(queue: str, host: str) -> str:
    """The one in force on that host."""
    return show("-sq", f"{queue}@{host}")["terminate_method"]


def has_own_terminate_method(queue: str, host: str) -> bool:
    return f"[{host}=".lower() in show("-sq", queue)["terminate_method"].lower()


def set_terminate_method(queue: str, host: str, method: str | None) -> None:
    """For one host, in one request: installs on other hosts cannot undo it. None inherits."""
    if method is None:
        run("qconf", "-purge", "queue", "terminate_method", f"{queue}@{host}")
    else:
        run("qconf", "-mattr", "queue", "terminate_method", method, f"{queue}@{host}")


def configuration(name: str) -> dict[str, str] | None:
    """A host's own configuration, if it has one, or the global one."""
    if name != GLOBAL and not run("qconf", "-sconf", name, empty_if="configuration .* not defined"):
        return None
    return show("-sconf", name)


def save_configuration(name: str, settings: Mapping[str, str] | None) -> None:
    """None removes a host's configuration."""
    existed = configuration(name) is not None
    if settings is None:
        run("qconf", "-dconf", name)
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, name)  # qconf takes the host from the file's name
            with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
                file.writelines(f"{key} {value}\n" for key, value in settings.items())
            run("qconf", "-Mconf" if existed else "-Aconf", path)
    if name != GLOBAL:
        # An execd that started with no configuration of its own hears of one only with the global.
        save_configuration(GLOBAL, show("-sconf", GLOBAL))
