"""Wire this node's Torque, and unwire it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.light_typing import Any
from jobreaper.policy import ENFORCE
from jobreaper.schedulers import hook_files, queue_modes, wiring
from jobreaper.schedulers.torque import mom, reload, site
from jobreaper.schedulers.wiring import Change, Plan, Wish

HOOKS = ("epilogue", "epilogue.parallel", "prologue", "prologue.parallel")
STARTER = f"{hook_files.FOLDER}/job_starter"
# `qsub -T x` runs `prologue.x` as root, so the site's hooks cannot stay beside ours.
SITE_FOLDER = "jobreaper-site"

_OUR_LINE = f"$job_starter {STARTER}"
_OUR_LINES = re.compile(rf"(?m)^{re.escape(_OUR_LINE)}[ \t]*$\n?")


def on_node(wish: Wish, order: Any) -> Plan:
    return _uninstall(wish.queues) if wish.remove else _install(wish.queues, observe=wish.observe)


def _install(queues: Sequence[str], *, observe: bool) -> Plan:
    advice = wiring.check_interpreter()
    mom_priv = _mom_priv()
    notes = site.read() or site.Notes(mom_priv, {}, {})
    modes = queue_modes.after_install(notes.modes, queues, observe=observe)
    site_hooks = [name for name in HOOKS if _is_sites(f"{mom_priv}/{name}")]
    for name in site_hooks:
        if os.path.islink(path := f"{mom_priv}/{name}"):
            notes.links[name] = os.readlink(path)
    notes = site.Notes(mom_priv, modes, notes.links)

    changes = wiring.write_file(site.NOTES, notes.to_json().encode())
    changes += [_keep_site_hook(mom_priv, name) for name in site_hooks]
    changes += _keep_links(mom_priv)
    if others := _other_hooks(mom_priv):
        advice.append(f"Warning: `qsub -T` can run these in place of our hooks: {' '.join(others)}")
    for name in HOOKS:
        changes += wiring.write_file(f"{mom_priv}/{name}", hook_files.render(name), 0o755)

    config = mom.read_config(mom_priv)
    if obstacle := why_no_starter(config):
        advice.append(f"No $job_starter is set, as {obstacle}: tasks are known by their cookie.")
        return _with_config(Plan(changes, advice), mom_priv, _OUR_LINES.sub("", config))
    sites_config = _OUR_LINES.sub("", config)
    sites_starter = mom.setting(sites_config, "job_starter")
    starter = hook_files.render(
        "job_starter",
        SITE_STARTER="" if hook_files.is_our_command(sites_starter) else sites_starter,
        MOM_CONFIG=f"{mom_priv}/config",
    )
    changes += wiring.write_file(STARTER, starter, 0o755)
    if mom.setting(config, "job_starter") != STARTER:
        # The last line counts, so the site's own can stay as it is.
        ended = sites_config + "\n" * (sites_config[-1:] not in ("", "\n"))
        config = f"{ended}{_OUR_LINE}\n"
    return _with_config(Plan(changes, advice), mom_priv, config)


def _uninstall(queues: Sequence[str]) -> Plan:
    """The starter's file stays: the MOM calls it until it has read its config again."""
    mom_priv = _mom_priv()
    notes = site.read() or site.Notes(mom_priv, {queue_modes.EVERY_QUEUE: ENFORCE}, {})
    if modes := queue_modes.after_uninstall(notes.modes, queues):
        content = notes._replace(modes=modes).to_json().encode()
        return Plan(wiring.write_file(site.NOTES, content), stays_wired=True)
    changes = []
    for name in _other_hooks(mom_priv):
        if _hook_behind(f"{mom_priv}/{name}"):
            changes += wiring.remove_file(f"{mom_priv}/{SITE_FOLDER}/{name}")
    for name in HOOKS:
        path, kept = f"{mom_priv}/{name}", f"{mom_priv}/{SITE_FOLDER}/{name}"
        if _is_sites(path):
            continue
        if os.path.lexists(kept):
            restore = partial(_restore, kept, path, notes.links.get(name))
            changes.append(Change(f"move the site's {name} back to {path}", restore))
        else:
            changes += wiring.remove_file(path)
    plan = Plan(changes + wiring.remove_file(site.NOTES))
    return _with_config(plan, mom_priv, _OUR_LINES.sub("", mom.read_config(mom_priv)))


def _mom_priv() -> str:
    for home in mom.homes():
        if os.path.isdir(f"{home}/mom_priv"):
            return os.path.abspath(f"{home}/mom_priv")
    raise Failure(
        f"no mom_priv in {', '.join(mom.USUAL_HOMES)}: set PBS_HOME to the folder that has it"
    )


def _is_sites(path: str) -> bool:
    script = wiring.read_file(path)
    return os.path.lexists(path) and not (script and hook_files.is_ours(script))


def _keep_site_hook(mom_priv: str, name: str) -> Change:
    """By a second link, so that there is no moment at which a job finds no hook."""
    path, kept = f"{mom_priv}/{name}", f"{mom_priv}/{SITE_FOLDER}/{name}"
    if os.path.lexists(kept) and wiring.read_file(kept) != wiring.read_file(path):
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


def why_no_starter(config: str) -> str:
    if mom.setting(config, "job_starter_run_privileged").lower().startswith(("t", "y", "1", "on")):
        return "this MOM would run it as root"
    return "OpenPBS has none" if mom.is_openpbs() else ""


def _with_config(plan: Plan, mom_priv: str, text: str) -> Plan:
    if text == mom.read_config(mom_priv):
        return plan
    reread = reload.plan(mom_priv)
    rewrite = wiring.rewrite_file(f"{mom_priv}/config", os.fsencode(text))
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
