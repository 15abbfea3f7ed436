"""Wire this node's Slurm, and unwire it.

Nodes often share one slurm.conf, and Slurm drains a node whose Prolog is missing. So the scripts
that it names lie beside it, and do nothing of ours on a node that is not wired.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from jobreaper.errors import Failure
from jobreaper.kernel import memory, proc, scan, signals
from jobreaper.light_typing import Any
from jobreaper.model import Process, file_name
from jobreaper.schedulers import commands, hook_files, notes, queue_modes, wiring
from jobreaper.schedulers.slurm import NAME, hook
from jobreaper.schedulers.slurm.conf import USUAL_PATHS, Conf
from jobreaper.schedulers.wiring import Change, Plan, Wish

HOOK = f"{hook_files.FOLDER}/slurm_hook"
SCRIPTS = {"Prolog": "slurm_prolog", "Epilog": "slurm_epilog", "TaskProlog": "slurm_task_prolog"}
_NOTES = notes.path(NAME)
_OUR_REMARK = "  # jobreaper"
_ADVICE = (
    "Run `scontrol reconfigure` once all hosts have the same slurm.conf."
    " Wherever you copy it, copy the folder {folder} with it."
)


def on_node(wish: Wish, order: Any) -> Plan:
    modes = queue_modes.read(NAME)
    if not wish.remove:
        advice = wiring.check_interpreter()
        path = conf_path()
        modes = queue_modes.after_install(modes, wish.queues, observe=wish.observe)
        changes = _note(path, modes) + wiring.write_file(
            HOOK, hook_files.render("slurm_hook"), 0o755
        )
        shared = _shared(path, _join)
        advice += [_ADVICE.format(folder=folder_of(path))] * bool(shared)
        return Plan(changes + shared, advice)
    path = conf_path()
    if left := queue_modes.after_uninstall(modes, wish.queues):
        return Plan(_note(path, left), stays_wired=True)
    # The hook goes first: with no notes it would serve every partition.
    return Plan(wiring.remove_file(HOOK) + wiring.remove_file(_NOTES) + _shared(path, _leave))


def folder_of(conf: str) -> str:
    """Beside the file itself, which nodes may share through a link."""
    return f"{os.path.dirname(os.path.realpath(conf))}/jobreaper"


def conf_path() -> str:
    """That of the running slurmd, which may have been given another than the commands'."""
    given = [commands.environment().get("SLURM_CONF")]
    if daemon := slurmd():
        words = memory.commands([daemon]).get(daemon.id, "").split()
        if any(word.startswith("--conf-server") for word in words):
            raise Failure("this slurmd gets its config from the controller: see docs/slurm.md")
        own = memory.environments([daemon], ["SLURM_CONF"]).get(daemon.id, {})
        given = [*(b for a, b in zip(words, words[1:]) if a == "-f"), own.get("SLURM_CONF"), *given]
    given.append((notes.read(NAME) or {}).get("conf"))
    for path in filter(None, (*given, *USUAL_PATHS)):
        if os.path.isfile(path):
            return os.path.abspath(path)
    raise Failure(f"there is no {USUAL_PATHS[0]}: set SLURM_CONF to where it is")


def slurmd() -> Process | None:
    daemons = [each for each in scan.processes({0}) if each.name == "slurmd" and each.uid == 0]
    return min(daemons, key=lambda each: each.start, default=None)


def _note(path: str, modes: queue_modes.Modes) -> list[Change]:
    return wiring.write_file(_NOTES, notes.as_text({"conf": path, "modes": modes}).encode())


def _shared(path: str, plan: Callable[[str], list[Change]]) -> list[Change]:
    """Other nodes may be changing the same files, so each step is planned again under a lock."""

    def make() -> None:
        folder = os.open(os.path.dirname(folder_of(path)), os.O_RDONLY)
        try:
            with suppress(OSError):  # some network file systems lock no folder
                fcntl.flock(folder, fcntl.LOCK_EX)
            for change in plan(path):
                change.make()
        finally:
            os.close(folder)

    if not (planned := plan(path)):
        return []
    changes = [Change(each.description, make) for each in planned]
    if daemon := slurmd():
        reread = partial(signals.send, daemon.id, signal.SIGHUP)
        changes.append(Change("have slurmd read its config again", reread))
    return changes


def _join(path: str) -> list[Change]:
    folder, conf = folder_of(path), Conf(path)
    sites = _sites_hooks(conf)
    changes = wiring.write_file(f"{folder}/nodes/{file_name(proc.node_name())}", b"")
    changes += wiring.write_file(f"{folder}/site.json", json.dumps(sites).encode())
    for key, name in SCRIPTS.items():
        # A little more than the hook gives itself, for an interpreter that does not even start.
        limit = "" if key == "TaskProlog" else f"{hook.patience(key.lower(), conf) * 1.25:g}"
        script = hook_files.render(name, SITE_HOOK=sites[key], PATIENCE=limit)
        changes += wiring.write_file(f"{folder}/{name}", script, 0o755)
    return changes + _edit(conf, {key: f"{folder}/{name}" for key, name in SCRIPTS.items()})


def _leave(path: str) -> list[Change]:
    """The scripts stay: other nodes call them until they have read their config again."""
    nodes, me = f"{folder_of(path)}/nodes", file_name(proc.node_name())
    changes = wiring.remove_file(f"{nodes}/{me}")
    if set(os.listdir(nodes) if os.path.isdir(nodes) else ()) - {me}:
        return changes
    conf = Conf(path)
    ours = {key: site for key, site in _sites_hooks(conf).items() if is_ours(conf, key)}
    return _edit(conf, ours) + changes


def is_ours(conf: Conf, key: str) -> bool:
    return conf.value(key) == f"{folder_of(conf.path)}/{SCRIPTS[key]}"


def _sites_hooks(conf: Conf) -> dict[str, str]:
    kept = json.loads(wiring.read_file(f"{folder_of(conf.path)}/site.json") or b"{}")
    sites = {key: kept.get(key, "") if is_ours(conf, key) else conf.value(key) for key in SCRIPTS}
    if by_hand := [key for key, site in sites.items() if hook_files.is_our_command(site)]:
        raise Failure(f"{by_hand[0]} in {conf.path} was wired by hand: take that line out first")
    return sites


def _edit(conf: Conf, values: dict[str, str]) -> list[Change]:
    """Each value takes the place of the one in force, and an empty one takes our line out."""
    texts = {conf.path: conf.text(conf.path)}
    present = [(setting, key) for key in values if (setting := conf.setting(key))]
    for setting, key in sorted(present, key=lambda pair: -pair[0].start):
        text = texts.setdefault(setting.path, conf.text(setting.path))
        start, end, value = setting.start, setting.end, values[key].replace("#", "\\#")
        if not value:
            start = text.lower().rindex(key.lower(), 0, start)
            end += len(f"{_OUR_REMARK}\n") * text.startswith(f"{_OUR_REMARK}\n", end)
        if values[key] != setting.value:
            value = f'"{value}"' if " " in value else value
            texts[setting.path] = text[:start] + value + text[end:]
    for key in (key for key in values if not conf.setting(key)):
        ended = texts[conf.path].removesuffix("\n")
        texts[conf.path] = f"{ended}\n{key}={values[key]}{_OUR_REMARK}\n"
    return [
        change
        for path, text in texts.items()
        for change in wiring.rewrite_file(path, os.fsencode(text))
    ]
