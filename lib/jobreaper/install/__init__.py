"""`jobreaper install` and `uninstall`."""

from __future__ import annotations

import os

from jobreaper.config.policy import Wiring
from jobreaper.errors import Failure
from jobreaper.schedulers import base
from jobreaper.ssh import install as ssh_installer
from jobreaper.state import install_notes

SSH = "ssh"
TARGETS = (*base.REGISTERED, SSH)


def installer(target: str) -> base.Installer:
    return ssh_installer if target == SSH else base.REGISTERED[target].installer()


def central_wiring(target: str) -> base.CentralWiring | None:
    return scheduler.central_wiring() if (scheduler := base.find(target)) else None


def wiring(target: str) -> Wiring:
    """For a target that has been installed here, and so must have its notes. ssh has no modes."""
    if not (scheduler := base.find(target)):
        return {}
    if not os.path.exists(path := install_notes.path(target)):
        raise Failure(f"{path} is missing")
    return scheduler.wiring()
