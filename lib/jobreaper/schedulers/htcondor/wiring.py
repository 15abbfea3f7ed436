"""Wire this node's HTCondor, and unwire it. Each starter reads the configuration anew."""

from __future__ import annotations

import os
import re
import sys

from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import proc
from jobreaper.light_typing import Any
from jobreaper.model import file_name
from jobreaper.policy import ENFORCE, OBSERVE
from jobreaper.schedulers import commands, hook_files, wiring
from jobreaper.schedulers.htcondor import PROGRAMS, notices, site
from jobreaper.schedulers.wiring import Plan, Wish

WRAPPER = f"{hook_files.FOLDER}/{site.WRAPPER_NAME}"
SETTING = "USER_JOB_WRAPPER"
# With the prefix it outranks the site's own wherever that is set, and leaves it to be asked for.
OUR_SETTING = f"STARTER.{SETTING}"
# Hosts may share the folder of drop-ins, but not this file.
_CONFIG = f"{hook_files.STATE_FOLDER}/htcondor.config"
_DROP_IN = f"# Written by `jobreaper install htcondor`.\ninclude ifexist : {_CONFIG}\n"


def on_node(wish: Wish, order: Any) -> Plan:
    if wish.queues:
        raise UsageError("HTCondor has no queues: leave out --queue")
    return _uninstall() if wish.remove else _install(OBSERVE if wish.observe else ENFORCE)


def _install(mode: str) -> Plan:
    advice = wiring.check_interpreter()
    _refuse_hidden_wrapper()
    if value(OUR_SETTING) not in ("", WRAPPER):
        raise Failure(f"the site sets {OUR_SETTING}: rename it to {SETTING}, which is kept")
    sites = value(SETTING)
    sites = "" if hook_files.is_our_command(sites) else sites
    if sites:
        advice.append(f"The site's {sites} runs after ours; install again if {SETTING} changes.")
    notes = site.Notes(mode, _drop_in(), value("STARTER_LOG"))
    former = site.read()
    script = hook_files.render(site.WRAPPER_NAME, SITE_WRAPPER=sites)
    changes = [
        *wiring.make_dropbox(notices.FOLDER),
        *wiring.write_file(WRAPPER, script, 0o755),
        *wiring.write_file(site.NOTES, notes.to_json().encode()),
        *wiring.write_file(_CONFIG, f"{OUR_SETTING} = {WRAPPER}\n".encode()),
        *wiring.write_file(notes.drop_in, _DROP_IN.encode()),
    ]
    if former and former.drop_in != notes.drop_in:
        changes += wiring.remove_file(former.drop_in)
    return Plan(changes, advice)


def _refuse_hidden_wrapper() -> None:
    """Jobs get these folders empty, so all would fail. The setting may be an expression."""
    needed = [find(path) for path in (sys.executable, WRAPPER) for find in (str, os.path.realpath)]
    for folder in re.findall(r'/[^\s,"]+', value("MOUNT_UNDER_SCRATCH")):
        for path in needed:
            if path.startswith(f"{folder.rstrip('/')}/"):
                raise Failure(f"MOUNT_UNDER_SCRATCH hides {folder} from jobs, which need {path}")


def _uninstall() -> Plan:
    """The wrapper's file stays, for starters that have read the configuration already."""
    notes = site.read()
    paths = (*([notes.drop_in] if notes else []), _CONFIG, site.NOTES)
    return Plan([change for path in paths for change in wiring.remove_file(path)])


def value(name: str) -> str:
    program = commands.beside(PROGRAMS[0], PROGRAMS[0])
    return commands.run(program, name, empty_if="Not defined: .*").strip()


def _drop_in() -> str:
    folders = list(filter(os.path.isdir, re.split(r"[,\s]+", value("LOCAL_CONFIG_DIR"))))
    if not folders:
        raise Failure("HTCondor reads no folder of drop-ins here: set LOCAL_CONFIG_DIR to one")
    return f"{folders[-1]}/99-jobreaper-{file_name(proc.node_name())}.config"
