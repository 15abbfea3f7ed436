"""For a rule with `user_gone`: what shows that a user is on the node, and what stays anyway. Pure.

Such a rule is the admin's word against the veto on what a service starts. It passes that veto for
what the user herself has handed to a service, and not for what the admin runs under her account.
"""

from __future__ import annotations

from jobreaper.model import Process
from jobreaper.reaping.node import SERVICE_MANAGERS, Node
from jobreaper.reaping.services import CRON_AND_AT, Service

# Her user manager needs them.
_USERS_BUS = ("dbus.service", "dbus-broker.service")


def may_serve_login(process: Process, node: Node) -> bool:
    """sshd, `login`, `su` and the like stay as root for as long as the session that they open."""
    return node.accounts.is_system(process.uid) and process.name not in SERVICE_MANAGERS


def shows_login(process: Process, node: Node) -> bool:
    """What a login has left behind, such as a detached tmux, has no such parent."""
    parent = node.parent_of(process)
    return parent is not None and may_serve_login(parent, node)


def must_stay(process: Process, service: Service | None, node: Node) -> bool:
    if service and (not service.is_users_own or service.name in _USERS_BUS):
        return True
    if not (launcher := node.launcher_of(process)):
        return False
    if _is_in_docker(process, node):  # which may have a cron or a user manager of its own
        return True
    if launcher.name in CRON_AND_AT:  # its own fork may have taken her uid
        return process.name == launcher.name and process.ppid == launcher.pid
    return node.accounts.is_system(launcher.uid)


def _is_in_docker(process: Process, node: Node) -> bool:
    launcher = node.launcher_of(process)
    while launcher and launcher.name != "containerd-shim":
        launcher = node.launcher_of(launcher)
    return launcher is not None
