"""Wires this node's Torque, unwires it and checks it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from jobreaper import files
from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, Policy
from jobreaper.errors import Failure
from jobreaper.kernel import memory, proc, signals
from jobreaper.light_typing import Any
from jobreaper.model import Process
from jobreaper.schedulers import commands, pbs
from jobreaper.schedulers.base import Change, Finding, InstallRequest, Plan
from jobreaper.schedulers.pbs import moms
from jobreaper.schedulers.torque import NAME, adapter, mom
from jobreaper.state import install_notes
from jobreaper.wiring import findings, hook_files, plans

HOOKS = ("epilogue", "epilogue.parallel", "prologue", "prologue.parallel")
STARTER = hook_files.path("job_starter")
# `qsub -T x` runs `prologue.x` as root, so the site's hooks cannot stay beside ours.
SITE_FOLDER = "jobreaper-site"

_OUR_LINE = f"$job_starter {STARTER}"
_OUR_STARTERS = hook_files.paths("job_starter")
_OUR_LINES = re.compile(rf"(?m)^\$job_starter (?:{'|'.join(_OUR_STARTERS)})[ \t]*$\n?")
_MOMCTL_PATIENCE = 10


def on_node(wanted: InstallRequest, order: Any) -> Plan:
    return _uninstall(wanted) if wanted.remove else _install(wanted)


def _install(wanted: InstallRequest) -> Plan:
    if pbs.is_openpbs_node():
        modes = install_notes.after_install({}, wanted.queues, observe=wanted.observe)
        raise Failure(f"this node runs OpenPBS: use `{findings.reinstall('openpbs', modes)}`")
    advice = plans.check_interpreter()
    mom_priv = _mom_priv()
    notes = adapter.read_notes() or adapter.Notes(mom_priv, {}, {})
    modes = install_notes.after_install(notes.modes, wanted.queues, observe=wanted.observe)
    site_hooks = [name for name in HOOKS if _is_sites(f"{mom_priv}/{name}")]
    for name in site_hooks:
        if os.path.islink(path := f"{mom_priv}/{name}"):
            notes.links[name] = os.readlink(path)
    notes = adapter.Notes(mom_priv, modes, notes.links)

    changes = plans.write_notes(NAME, notes._asdict())
    changes += [_keep_site_hook(mom_priv, name) for name in site_hooks]
    changes += _keep_links(mom_priv)
    if others := _other_hooks(mom_priv):
        advice.append(f"Warning: `qsub -T` can run these in place of our hooks: {' '.join(others)}")
    for name in HOOKS:
        changes += plans.write_file(f"{mom_priv}/{name}", hook_files.render(name), 0o755)

    config = moms.read_config(mom_priv)
    if obstacle := _why_no_starter(config):
        advice.append(f"No $job_starter is set, as {obstacle}: tasks are known by their cookie.")
        return _with_config(wanted, Plan(changes, advice), mom_priv, _OUR_LINES.sub("", config))
    sites_config = _OUR_LINES.sub("", config)
    sites_starter = moms.setting(sites_config, "job_starter")
    starter = hook_files.render(
        "job_starter",
        SITE_STARTER="" if hook_files.is_our_command(sites_starter) else sites_starter,
        MOM_CONFIG=f"{mom_priv}/config",
    )
    changes += plans.write_hook("job_starter", starter)
    if moms.setting(config, "job_starter") != STARTER:
        # The last line counts, so the site's own can stay as it is.
        ended = sites_config + "\n" * (sites_config[-1:] not in ("", "\n"))
        config = f"{ended}{_OUR_LINE}\n"
    return _with_config(wanted, Plan(changes, advice), mom_priv, config)


def _uninstall(wanted: InstallRequest) -> Plan:
    """The starter's file stays: the MOM calls it until it has read its config again."""
    mom_priv = _mom_priv()
    notes = adapter.read_notes() or adapter.Notes(mom_priv, {EVERY_QUEUE: ENFORCE}, {})
    if modes := install_notes.after_uninstall(notes.modes, wanted.queues):
        return Plan(plans.write_notes(NAME, {**notes._asdict(), "modes": modes}), stays_wired=True)
    changes = []
    for name in _other_hooks(mom_priv):
        if _hook_behind(f"{mom_priv}/{name}"):
            changes += plans.remove_file(f"{mom_priv}/{SITE_FOLDER}/{name}")
    for name in HOOKS:
        path, kept = f"{mom_priv}/{name}", f"{mom_priv}/{SITE_FOLDER}/{name}"
        if _is_sites(path):
            continue
        if os.path.lexists(kept):
            restore = partial(_restore, kept, path, notes.links.get(name))
            changes.append(Change(f"move the site's {name} back to {path}", restore))
        else:
            changes += plans.remove_file(path)
    plan = Plan(changes + plans.remove_notes(NAME))
    return _with_config(wanted, plan, mom_priv, _OUR_LINES.sub("", moms.read_config(mom_priv)))


def _mom_priv() -> str:
    for home in mom.homes():
        if os.path.isdir(f"{home}/mom_priv"):
            return os.path.abspath(f"{home}/mom_priv")
    raise Failure(
        f"no mom_priv in {', '.join(mom.USUAL_HOMES)}: set PBS_HOME to the folder that has it"
    )


def _is_sites(path: str) -> bool:
    script = plans.read_file(path)
    return os.path.lexists(path) and not (script and hook_files.is_ours(script))


def _keep_site_hook(mom_priv: str, name: str) -> Change:
    """By a second link, so that there is no moment at which a job finds no hook."""
    path, kept = f"{mom_priv}/{name}", f"{mom_priv}/{SITE_FOLDER}/{name}"
    if os.path.lexists(kept) and plans.read_file(kept) != plans.read_file(path):
        raise Failure(f"{path} and {kept} are both the site's, and differ: remove one of them")

    def keep() -> None:
        files.make_folders(os.path.dirname(kept))
        files.remove(kept)
        if not os.path.islink(path):
            os.link(path, kept)
            return
        target = os.path.normpath(os.path.join(mom_priv, os.readlink(path)))
        os.symlink(_hook_behind(path) or target, kept)

    return Change(f"keep the site's {name} as {kept}", keep)


def _restore(kept: str, path: str, link: str | None) -> None:
    if link is not None and os.path.islink(kept):
        os.unlink(kept)
        os.symlink(link, kept)
    os.replace(kept, path)
    with suppress(OSError):  # until it is empty
        os.rmdir(os.path.dirname(kept))


def _why_no_starter(config: str) -> str:
    if moms.setting(config, "job_starter_run_privileged").lower().startswith(("t", "y", "1", "on")):
        return "this MOM would run it as root"
    return "OpenPBS has none" if os.path.exists(pbs.OPENPBS_CONF) else ""


def _with_config(wanted: InstallRequest, plan: Plan, mom_priv: str, text: str) -> Plan:
    if text == moms.read_config(mom_priv):
        return plan
    reread = Plan([]) if wanted.image else _plan_reload(mom_priv)
    rewrite = plans.rewrite_file(f"{mom_priv}/config", os.fsencode(text))
    return Plan([*plan.changes, *rewrite, *reread.changes], [*plan.advice, *reread.advice])


def _other_hooks(mom_priv: str) -> list[str]:
    names = (name for name in os.listdir(mom_priv) if name.startswith(("prologue.", "epilogue.")))
    return sorted(name for name in names if name not in HOOKS)


def _keep_links(mom_priv: str) -> list[Change]:
    """A link such as `epilogue.user` now leads to our hook, which passes it on under that name."""
    changes = []
    for name in _other_hooks(mom_priv):
        path, kept = f"{mom_priv}/{name}", f"{mom_priv}/{SITE_FOLDER}/{name}"
        if (target := _hook_behind(path)) and not os.path.lexists(kept):

            def link(target: str = target, kept: str = kept) -> None:
                files.make_folders(os.path.dirname(kept))
                os.symlink(target, kept)

            changes.append(Change(f"keep the site's {name} as {kept}", link))
    return changes


def _hook_behind(path: str) -> str | None:
    """The one of our four that a link in `mom_priv` points at."""
    if not os.path.islink(path):
        return None
    folder = os.path.dirname(path)
    target_folder, target = os.path.split(os.path.normpath(os.path.join(folder, os.readlink(path))))
    return target if target_folder == folder and target in HOOKS else None


def examine(policy: Policy, reinstall: str) -> Iterator[Finding]:
    if pbs.is_openpbs_node():
        problem = "this node runs OpenPBS, of whose jobs Torque's hooks see only the first node"
        yield Finding("setting", problem, reinstall.replace(f"install {NAME}", "install openpbs"))
        return
    mom_priv = notes.mom_priv if (notes := adapter.read_notes()) else _mom_priv()
    config = moms.read_config(mom_priv)
    for name in HOOKS:
        yield from findings.of_hook(f"{mom_priv}/{name}", reinstall, only_root=True)
    is_set = moms.setting(config, "job_starter") in _OUR_STARTERS
    obstacle = _why_no_starter(config)
    if is_set and obstacle:
        yield Finding("setting", f"our $job_starter fails every job, as {obstacle}", reinstall)
    elif is_set:
        yield from findings.of_hook(STARTER, reinstall)
    elif not obstacle:
        yield Finding("setting", "$job_starter is not ours, so tasks get no tag", reinstall)
    limit = mom.hook_time(config)
    if limit < (needed := findings.longest_end(policy)):
        enough = max(mom.USUAL_ALARM, int(needed) + 2 * mom.ALARM_COMES_EARLY)
        problem = f"$prologalarm gives a hook {limit} s, and our stages may take {needed:g} s"
        mend = f"echo '$prologalarm {enough}' >>{mom_priv}/config  # and restart pbs_mom"
        yield Finding("time-limit", problem, mend)


def hooks_in_force() -> Iterator[str]:
    for mom_priv in filter(os.path.isdir, (f"{home}/mom_priv" for home in mom.homes())):
        yield moms.setting(moms.read_config(mom_priv), "job_starter")
        yield from (os.path.realpath(f"{mom_priv}/{name}") for name in HOOKS)


def _plan_reload(mom_priv: str) -> Plan:
    """Has a running MOM read its config again, without the harm that a bare HUP does.

    On HUP a MOM blanks its copy command, its host's name and the path of xauth, which it sets only
    at its start. It then delivers no job's output. So these are put in the config while it reads.
    """
    if not (main := moms.main_process(mom_priv)):
        return Plan([])
    try:
        settings = _settings_in_force(main)
    except Failure as failure:
        return Plan([], [f"Restart pbs_mom for its new config to hold ({failure})."])
    reload = partial(_reload, mom_priv, main, settings)
    return Plan([Change("have pbs_mom read its config again", reload)])


def _settings_in_force(main: Process) -> str:
    if re.search(r" -\w*[cmM]", memory.commands([main]).get(main.id, " -c")):
        raise Failure("it was given a config or a port of its own, which a HUP would lose")
    status = _momctl_status(main)
    host = re.search(r"(?m)^Host: \S*/(\S*)", status)
    copy = re.search(r"(?m)^Copy Command: *(.*)", status)
    if not host or not copy:
        raise Failure("momctl does not tell its settings")
    values = {
        "mom_host": host[1],
        "rcpcmd": copy[1].strip(),
        "xauthpath": shutil.which("xauth"),
        "thread_unlink_calls": "true",
    }
    return "".join(f"${name} {value}\n" for name, value in values.items() if value)


def _reload(mom_priv: str, main: Process, settings: str) -> None:
    path = os.path.realpath(f"{mom_priv}/config")
    config, mode = moms.read_config(mom_priv), os.stat(path).st_mode & 0o777
    files.replace(path, os.fsencode(settings + config), mode)  # first, so that the site's own win
    try:
        signals.ask_to_reload(main.id)
        # It acts on a HUP at the top of its loop, which it passes between any two answers.
        _momctl_status(main)
        _momctl_status(main)
    finally:
        files.replace(path, os.fsencode(config), mode)


def _momctl_status(main: Process) -> str:
    beside_mom = shutil.which("momctl", path=os.path.dirname(proc.program(main.pid)))
    return commands.run(beside_mom or "momctl", "-d", "1", patience=_MOMCTL_PATIENCE)
