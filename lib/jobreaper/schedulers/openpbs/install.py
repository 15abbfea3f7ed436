"""Wires this node's OpenPBS, unwires it and checks it. The server's part is in `server_hook`."""

from __future__ import annotations

import os
from collections.abc import Iterator

from jobreaper import files
from jobreaper.config.policy import Policy
from jobreaper.kernel import proc
from jobreaper.light_typing import Any
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Finding, InstallRequest, Plan
from jobreaper.schedulers.openpbs import NAME, adapter, server_hook
from jobreaper.schedulers.openpbs.adapter import OPENPBS
from jobreaper.schedulers.openpbs.server_hook import CGROUPS_HOOK, EPILOGUE, HOOK
from jobreaper.state import install_notes
from jobreaper.wiring import findings, hook_files, plans

_PROGRAM, _STARTER = "openpbs_event", "openpbs_starter"
_ON_SERVER = "as root on the server's host"


def on_node(wanted: InstallRequest, order: Any) -> Plan:
    """`order` says whether the server has been seen to."""
    return _uninstall(wanted, order) if wanted.remove else _install(wanted, order)


def _install(wanted: InstallRequest, has_server: bool) -> Plan:
    advice = plans.check_interpreter()
    before = OPENPBS.wiring() or base.REGISTERED[OPENPBS.replaces].wiring()
    modes = install_notes.after_install(before, wanted.queues, observe=wanted.observe)
    changes = plans.write_notes(NAME, {"modes": modes})
    for name in (_STARTER, _PROGRAM):
        changes += plans.write_hook(name, hook_files.render(name))
    if not has_server and (wanted.image or any(_of_servers_hook(""))):
        node = "NODES" if wanted.image else proc.node_name()
        command = findings.from_afar(findings.reinstall(NAME, modes), node)
        advice.append(f"The server needs its hook too: run `{command}` {_ON_SERVER}.")
    return Plan(changes, advice)


def _uninstall(wanted: InstallRequest, has_server: bool) -> Plan:
    """The starter's file stays, as a job that is being launched may be about to run it."""
    if modes := install_notes.after_uninstall(install_notes.modes_of(NAME), wanted.queues):
        return Plan(plans.write_notes(NAME, {"modes": modes}), stays_wired=True)
    changes = plans.remove_hook(_PROGRAM) + plans.remove_notes(NAME)
    if has_server or not changes:
        return Plan(changes)
    command = f"jobreaper uninstall {NAME} -w {proc.node_name()}"
    advice = (
        f"The server's hook now does nothing here. To disable it, run `{command}` {_ON_SERVER}."
    )
    return Plan(changes, [advice])


def examine(policy: Policy, reinstall: str) -> Iterator[Finding]:
    yield from findings.of_hook(hook_files.path(_PROGRAM), reinstall, only_root=True)
    yield from findings.of_hook(hook_files.path(_STARTER), reinstall)
    yield from _of_servers_hook(f"{reinstall}  # {_ON_SERVER}, with -w")


def hooks_in_force() -> Iterator[str]:
    """The server's hook runs only what `install` wrote."""
    ours = _hooks_in(f"{adapter.mom_priv()}/hooks").get(HOOK, {"enabled": "false"})
    if ours.get("enabled") != "false":
        yield from filter(os.path.exists, hook_files.paths(_PROGRAM))


def _of_servers_hook(mend: str) -> Iterator[Finding]:
    folder = f"{adapter.mom_priv()}/hooks"
    hooks = _hooks_in(folder)
    if HOOK not in hooks or not (script := plans.read_file(f"{folder}/{HOOK}.PY")):
        yield Finding("hook-missing", f"the server has sent this node no hook {HOOK}", mend)
        return
    if not hook_files.is_current(server_hook.SCRIPT, script):
        problem = "the server's hook was written by another release"
        yield Finding("hook-old", problem, mend, is_fault=False)
    for name, value in server_hook.wrong_settings(hooks).items():
        problem = f"{name} of the server's hook {HOOK} is not {value}"
        if name == "event" and (EPILOGUE in value) != (EPILOGUE in hooks[HOOK].get(name, "")):
            problem = (
                "an epilogue hook of the site's may kill a job's processes before they are warned"
                if EPILOGUE in value
                else f"the server's hook {HOOK} alone keeps a classic epilogue from running"
            )
        yield Finding("setting", problem, mend)
    cgroups = hooks.get(CGROUPS_HOOK, {"enabled": "false"})
    if cgroups.get("enabled") != "false" and cgroups.get("order", "1") == "1":
        problem = f"{CGROUPS_HOOK} has order 1, so may kill processes before they are warned"
        yield Finding("setting", problem, f"qmgr -c 'set hook {CGROUPS_HOOK} order = 100'")


def _hooks_in(folder: str) -> server_hook.Hooks:
    """The site's, as this MOM has them. Only root can read them."""
    hooks = {}
    for name in files.names_in(folder) if os.access(folder, os.R_OK) else ():
        if name.endswith(".HK"):
            lines = os.fsdecode(plans.read_file(f"{folder}/{name}") or b"").splitlines()
            hooks[name.removesuffix(".HK")] = dict(line.partition("=")[::2] for line in lines)
    return {name: each for name, each in hooks.items() if each.get("type") != "pbs"}
