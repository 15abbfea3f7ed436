"""The one hook on the server. Only root on the server's host may see or change hooks.

The server sends it to every MOM. So that host keeps a list of the nodes that were wired from it,
and disables the hook with the last of them. It is not deleted: a MOM on which a job is just ending
would remove the script, but go on calling it.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial

from jobreaper import files
from jobreaper.config.policy import Wiring
from jobreaper.errors import Failure
from jobreaper.light_typing import Any
from jobreaper.model import file_name
from jobreaper.schedulers import commands, pbs
from jobreaper.schedulers.base import Central, Change, Finding, InstallRequest
from jobreaper.schedulers.openpbs import NAME, server
from jobreaper.state import install_notes, two_copies
from jobreaper.wiring import hook_files, plans

HOOK = "jobreaper"
SCRIPT = "openpbs_hook"
CGROUPS_HOOK = "pbs_cgroups"
EPILOGUE = "execjob_epilogue"

_EVENTS = tuple(f"execjob_{each}" for each in ("begin", "launch", "attach", "preterm", "end"))
_DEFAULTS = {"enabled": "true", "order": "1", "user": "pbsadmin", "fail_action": "none"}
_CGROUPS_ORDER = 100
_ALARM = 3600  # an alarm would reject the event, so the script keeps its own deadlines
_NODES = f"{NAME}-nodes"

Hooks = Mapping[str, Mapping[str, str]]  # the attributes of each, by its name


def survey() -> dict[str, Any]:
    return {"is_mom": pbs.is_openpbs_node(), "modes": install_notes.modes_of(NAME)}


def centrally(wanted: InstallRequest, state: dict[str, Any]) -> Central:
    """The order says whether the server has been seen to."""
    if not state["is_mom"] and not wanted.remove:
        raise Failure(
            f"{pbs.OPENPBS_CONF} on {state['node']} has no PBS_START_MOM=1: name the nodes that"
            " run jobs with -w"
        )
    if wanted.image or (hooks := _listed_hooks()) is None:
        return Central(order=False)
    mark = f"{_NODES}/{file_name(state['node'])}"
    if not wanted.remove:
        return Central(_changes(hooks), True, plans.write_twice(mark, b""))
    if install_notes.after_uninstall(state["modes"], wanted.queues):
        return Central(order=True)
    changes = plans.remove_twice(mark)
    if hooks.get(HOOK, {}).get("enabled") == "true" and (changes or not _wired_nodes()):
        disabling = f"disable the server's hook {HOOK}, unless another node is wired"
        changes.append(Change(disabling, _disable_if_unused))
    return Central(order=True, after=changes)


def examine_centrally(node: str, modes: Wiring) -> Iterator[Finding]:
    """Each node examines the copy that its MOM runs, which needs no rights on the server."""
    return iter(())


def wrong_settings(hooks: Hooks) -> dict[str, str]:
    """What our hook's attributes should be, where they are not.

    Any epilogue hook switches off the site's classic epilogue, so ours is one only beside another.
    """
    hooks = {name: {**_DEFAULTS, **each} for name, each in hooks.items()}
    others = [each for name, each in hooks.items() if name != HOOK and each["enabled"] == "true"]
    has_epilogue = any(EPILOGUE in each.get("event", "") for each in others)
    before = int(hooks.get(CGROUPS_HOOK, {}).get("order", _CGROUPS_ORDER))
    wanted = {
        "order": str(max(1, before - 1)),
        "alarm": str(_ALARM),
        **{name: _DEFAULTS[name] for name in ("user", "fail_action", "enabled")},
        "event": ",".join((*_EVENTS, *[EPILOGUE] * has_epilogue)),  # last, as a new hook then runs
    }
    ours = hooks.get(HOOK, _DEFAULTS)
    return {
        name: value
        for name, value in wanted.items()
        if set(ours.get(name, "").split(",")) != set(value.split(","))
    }


def _changes(hooks: Hooks) -> list[Change]:
    changes = []
    if HOOK not in hooks:
        changes.append(Change(f"create the server's hook {HOOK}", partial(_qmgr, "create")))
    if HOOK not in hooks or not hook_files.is_current(SCRIPT, _exported()):
        changes.append(Change(f"give the server's hook {HOOK} its script", _import))
    for name, value in wrong_settings(hooks).items():
        setting = partial(_qmgr, "set", f'{name} = "{value}"')
        changes.append(Change(f"set {name} of the server's hook {HOOK} to {value}", setting))
    return changes


def _listed_hooks() -> Hooks | None:
    """None on any other host than the server's."""
    try:
        # Asked for all, it lists none to those who may not see them.
        server.run("qmgr", "-c", f"list hook {HOOK}", empty_if=".*hook not found.*")
        text = server.run("qmgr", "-c", "list hook")
    except commands.NotInstalled:
        return None
    except Failure as failure:
        if "unauthorized" in str(failure).lower():
            return None
        raise
    parts = re.split(r"(?m)^Hook (\S+)", text.replace("\n\t", ""))
    attributes = (dict(re.findall(r"(?m)^ +(\w+) = (.*)", each)) for each in parts[2::2])
    return dict(zip(parts[1::2], attributes))


def _qmgr(verb: str, rest: str = "") -> str:
    return server.run("qmgr", "-c", f"{verb} hook {HOOK} {rest}")


def _exported() -> bytes:
    return os.fsencode(_qmgr("export", "application/x-python default"))


def _import() -> None:
    with tempfile.NamedTemporaryFile(dir="/tmp") as script:
        script.write(hook_files.render(SCRIPT))
        script.flush()
        _qmgr("import", f"application/x-python default {script.name}")


def _wired_nodes() -> list[str]:
    return [node for folder in two_copies.paths(_NODES) for node in files.names_in(folder)]


def _disable_if_unused() -> None:
    if not _wired_nodes():
        _qmgr("set", "enabled = false")
