"""Wires this node's Slurm, unwires it and checks it.

Slurm calls shell scripts (scripts.py), which call the hook. They get into its config by an edit of
slurm.conf (editing.py), by drop-ins (drop_in.py), or by lines that are added elsewhere: in a
template, or on the controller of configless nodes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from jobreaper.config.policy import Policy, Wiring
from jobreaper.errors import Failure
from jobreaper.kernel import signals
from jobreaper.light_typing import Any
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import DROP_IN, KEEP_CONFIG, Change, Finding, InstallRequest, Plan
from jobreaper.schedulers.slurm import (
    NAME,
    checks,
    conf_source,
    drop_in,
    editing,
    limits,
    scripts,
    settings,
    sharing,
)
from jobreaper.schedulers.slurm.conf import CACHE
from jobreaper.schedulers.slurm.conf_source import NoConf, Source
from jobreaper.state import install_notes
from jobreaper.wiring import findings, hook_files, plans

_HOOK = "slurm_hook"
_NOTES = {**install_notes.WITH_MODES, "method?": frozenset((DROP_IN, KEEP_CONFIG))}
_ON_CONTROLLER = (
    "This node gets slurm.conf from the controller. Once every node is installed, run"
    " `jobreaper install slurm` on the controller, which edits that file."
)


def on_node(wanted: InstallRequest, order: Any) -> Plan:
    source = _find(wanted)
    method = _method(source, wanted.method)
    modes = install_notes.modes_of(NAME)
    if not wanted.remove:
        warnings = plans.check_interpreter() + ([] if method else _of_lost_hooks(source))
        modes = install_notes.after_install(modes, wanted.queues, observe=wanted.observe)
        wiring = _wire(source, method, image=wanted.image)
        # The hook comes last and goes first: with no notes it would serve every partition.
        changes = wiring.changes + _note(source, method, modes)
        changes += plans.write_hook(_HOOK, hook_files.render(_HOOK))
        return Plan(changes, [*warnings, *wiring.advice])
    if left := install_notes.after_uninstall(modes, wanted.queues):
        return Plan(_note(source, method, left), stays_wired=True)
    wiring = _unwire(source, method)
    return Plan(plans.remove_hook(_HOOK) + plans.remove_notes(NAME) + wiring.changes, wiring.advice)


def config_lines(wanted: InstallRequest) -> list[str]:
    source = _find(wanted._replace(method=wanted.method or KEEP_CONFIG))
    return _lines(source, _method(source, wanted.method))


def examine(policy: Policy, reinstall: str) -> Iterator[Finding]:
    source = conf_source.find()
    conf = source.conf
    yield from findings.of_hook(hook_files.path(_HOOK), reinstall, only_root=True)
    yield from checks.of_settings(source, _method(source), reinstall)
    if (limit := conf.hook_timeout("epilog")) < 2 * (needed := findings.longest_end(policy)):
        problem = f"an Epilog has {limit:g} s, so the next job may start while our stages run"
        key = "EpilogTimeout" if conf.value("EpilogTimeout") else "PrologEpilogTimeout"
        mend = f"{limits.edit_command(conf, key)} {key}={2 * needed:.0f} or more"
        yield Finding("time-limit", problem, mend)


def hooks_in_force() -> list[str]:
    try:
        conf = conf_source.find().conf
    except NoConf:
        shown = commands.run("scontrol", "show", "config")
        return re.findall(rf"(?m)^(?:{'|'.join(settings.SCRIPTS)})(?:\[\d+\])? *= (.*)", shown)
    return [setting.value for key in settings.SCRIPTS for setting in conf.settings(key)]


def _find(wanted: InstallRequest) -> Source | None:
    """None where there is no slurm.conf yet, and none has to be edited."""
    asked = (wanted.environment or {}).get("SLURM_CONF")
    try:
        return conf_source.find_as_asked(asked, image=wanted.image)
    except NoConf:
        if wanted.remove or _method(None, wanted.method) or _was_configless():
            return None
        raise


def _of_lost_hooks(source: Source | None) -> list[str]:
    keys = settings.keys_with_lost_hooks(source.conf, _folder(source)) if source else []
    return [
        f"Warning: slurm.conf named our {key} already, but this host has no note of what it"
        f" replaced. If you have your own {key}, it does not run here: add"
        f" `#jobreaper: {key}=/its/path` to slurm.conf, and run install again."
        for key in keys
    ]


def _was_configless() -> bool:
    return (install_notes.read(NAME) or {}).get("conf") == CACHE


def _method(source: Source | None, asked: str = "") -> str:
    """A node keeps its method until `uninstall`. It is empty for the usual one."""
    if notes := install_notes.read(NAME, _NOTES):
        in_use = str(notes.get("method", ""))
    else:  # another node, which shares the folder, may have added the drop-ins
        in_use = DROP_IN if drop_in.existing(source.conf if source else None, "Prolog") else ""
    if in_use and asked not in ("", in_use):
        raise Failure(f"Slurm was wired here with --{in_use}: run `uninstall slurm` first")
    return asked or in_use


def _note(source: Source | None, method: str, modes: Wiring) -> list[Change]:
    path = source.conf.path if source else (install_notes.read(NAME) or {}).get("conf")
    fields = {"conf": path, "modes": modes, "method": method}
    return plans.write_notes(NAME, {name: value for name, value in fields.items() if value})


def _wire(source: Source | None, method: str, *, image: bool) -> Plan:
    if source and not source.is_copy and not method:
        return _with_reload(source, editing.wire(source, image=image))

    def plan(source: Source | None) -> list[Change]:
        conf = source.conf if source else None
        changes = scripts.reading_comments(conf, _folder(source))
        return changes + (drop_in.add(conf, image=image) if method == DROP_IN else [])

    changes = sharing.under_lock(source, plan) if source else plan(None)
    return Plan(changes, _what_is_left_to_do(source, method))


def _unwire(source: Source | None, method: str) -> Plan:
    if source and not source.is_copy and not method:
        return _with_reload(source, editing.unwire(source))

    def plan(source: Source | None) -> list[Change]:
        conf = source.conf if source else None
        changes = drop_in.remove(conf) if method == DROP_IN else []
        if _wired_keys(source):
            changes += scripts.reading_comments(conf, _folder(source), is_leaving=True)
        return changes

    changes = sharing.under_lock(source, plan) if source else plan(None)
    how = "edit it" if method else "run `jobreaper uninstall slurm` on the controller"
    advice = f"slurm.conf still names our scripts, which now run only the site's hooks: {how}."
    return Plan(changes, [advice] if _wired_keys(source) else [])


def _with_reload(source: Source, plan: Plan) -> Plan:
    if not (plan.changes and source.slurmd):
        return plan
    reread = Change("have slurmd read its config again", _reload_slurmd)
    return plan._replace(changes=[*plan.changes, reread])


def _reload_slurmd() -> None:
    if slurmd := conf_source.settled_slurmd():
        signals.ask_to_reload(slurmd.id)


def _what_is_left_to_do(source: Source | None, method: str) -> list[str]:
    wired = _wired_keys(source)
    if not (missing := [key for key in _keys(method) if key not in wired]):
        return []
    if not method:
        return [_ON_CONTROLLER]
    if method == DROP_IN:
        lacks = [f"With no {key} of ours, {checks.WITHOUT[key]}." for key in missing]
        return [*lacks, "`jobreaper install slurm --print-config` prints the lines that add them."]
    first = "Once every node is installed, add these lines and run `scontrol reconfigure`:"
    return [first, *_lines(source, method)]


def _lines(source: Source | None, method: str) -> list[str]:
    folder = _folder(source)
    places = {
        key: settings.place_of(source, folder, key) if source else settings.Place()
        for key in _keys(method)
    }
    return [
        "# For slurm.conf itself, not a file that it includes. Each setting replaces your own,",
        "# which still runs if a comment line names it, in the form `#jobreaper: Prolog=/path`.",
        *settings.as_lines(source.conf if source else None, folder, places),
    ]


def _keys(method: str) -> list[str]:
    """The settings that must name our scripts."""
    return list(settings.TASK_SCRIPTS if method == DROP_IN else settings.SCRIPTS)


def _wired_keys(source: Source | None) -> list[str]:
    return settings.wired_keys(source.conf, _folder(source)) if source else []


def _folder(source: Source | None) -> str:
    return settings.folder_of(source) if source else settings.USUAL_FOLDER
