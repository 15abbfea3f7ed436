"""Wires this node's HTCondor, unwires it and checks it. Each starter reads the config anew."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

from jobreaper.config.policy import ENFORCE, OBSERVE, Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import proc
from jobreaper.light_typing import Any
from jobreaper.model import file_name
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Finding, InstallRequest, Plan
from jobreaper.schedulers.htcondor import NAME, adapter, notices
from jobreaper.schedulers.htcondor.adapter import HTCONDOR
from jobreaper.state import two_copies
from jobreaper.wiring import findings, hook_files, plans

WRAPPER = hook_files.path(adapter.WRAPPER_NAME)
_OUR_WRAPPERS = hook_files.paths(adapter.WRAPPER_NAME)
SETTING = "USER_JOB_WRAPPER"
# With the prefix it outranks the site's own wherever that is set, and leaves it to be asked for.
OUR_SETTING = f"STARTER.{SETTING}"
# Hosts may share the folder of drop-ins, but not this file.
_CONFIG, _EARLIER_CONFIG = two_copies.paths("htcondor.config")
_DROP_IN = f"# Written by `jobreaper install htcondor`.\ninclude ifexist : {_CONFIG}\n"


def on_node(wanted: InstallRequest, order: Any) -> Plan:
    if wanted.queues:
        raise UsageError("HTCondor has no queues: leave out --queue")
    return _uninstall() if wanted.remove else _install(OBSERVE if wanted.observe else ENFORCE)


def _install(mode: str) -> Plan:
    advice = plans.check_interpreter()
    _refuse_hidden_wrapper()
    if _value(OUR_SETTING) not in ("", *_OUR_WRAPPERS):
        raise Failure(f"the site sets {OUR_SETTING}: rename it to {SETTING}, which is kept")
    sites = _value(SETTING)
    sites = "" if hook_files.is_our_command(sites) else sites
    if sites:
        advice.append(f"The site's {sites} runs after ours; install again if {SETTING} changes.")
    notes = adapter.Notes(mode, _drop_in(), _value("STARTER_LOG"))
    former = adapter.read_notes()
    script = hook_files.render(adapter.WRAPPER_NAME, SITE_WRAPPER=sites)
    changes = [
        *plans.make_user_folders(notices.FOLDER),
        *plans.write_hook(adapter.WRAPPER_NAME, script),
        *plans.write_notes(NAME, notes._asdict()),
        *plans.write_file(_CONFIG, f"{OUR_SETTING} = {WRAPPER}\n".encode()),
        *plans.write_file(notes.drop_in, _DROP_IN.encode()),
        *plans.remove_file(_EARLIER_CONFIG),
    ]
    if former and former.drop_in != notes.drop_in:
        changes += plans.remove_file(former.drop_in)
    return Plan(changes, advice)


def _refuse_hidden_wrapper() -> None:
    """Jobs get these folders empty, so none would be tagged. The setting may be an expression."""
    needed = [find(path) for path in (sys.executable, WRAPPER) for find in (str, os.path.realpath)]
    for folder in re.findall(r'/[^\s,"]+', _value("MOUNT_UNDER_SCRATCH")):
        for path in needed:
            if path.startswith(f"{folder.rstrip('/')}/"):
                raise Failure(f"MOUNT_UNDER_SCRATCH hides {folder} from jobs, which need {path}")


def _uninstall() -> Plan:
    """The wrapper's file stays, for starters that have read the configuration already."""
    notes = adapter.read_notes()
    paths = (*([notes.drop_in] if notes else []), _CONFIG, _EARLIER_CONFIG)
    changes = [change for path in paths for change in plans.remove_file(path)]
    return Plan(changes + plans.stop_making_at_boot(notices.FOLDER) + plans.remove_notes(NAME))


def _value(name: str) -> str:
    program = commands.beside(HTCONDOR.program, HTCONDOR.program)
    return commands.run(program, name, empty_if="Not defined: .*").strip()


def _drop_in() -> str:
    folders = list(filter(os.path.isdir, re.split(r"[,\s]+", _value("LOCAL_CONFIG_DIR"))))
    if not folders:
        raise Failure("HTCondor reads no folder of drop-ins here: set LOCAL_CONFIG_DIR to one")
    return f"{folders[-1]}/99-jobreaper-{file_name(proc.node_name())}.config"


def examine(policy: Policy, reinstall: str) -> Iterator[Finding]:
    yield from findings.of_hook(WRAPPER, reinstall)
    if _value(OUR_SETTING) not in _OUR_WRAPPERS:
        yield Finding("setting", f"{OUR_SETTING} is not ours, so jobs get no tag", reinstall)


def hooks_in_force() -> Iterator[str]:
    return map(_value, (OUR_SETTING, SETTING))
