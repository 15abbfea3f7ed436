"""The shell scripts that Slurm calls. On an unwired node they run only the site's hooks."""

from __future__ import annotations

from collections.abc import Mapping

from jobreaper.schedulers.base import Change
from jobreaper.schedulers.slurm import hook, settings
from jobreaper.schedulers.slurm.conf import USUAL_PATHS, Conf
from jobreaper.wiring import hook_files, plans


def with_site_hooks(conf: Conf, folder: str, site_hooks: Mapping[str, str]) -> list[Change]:
    return _write_all(conf, folder, site_hooks, site_conf="")


def reading_comments(conf: Conf | None, folder: str, *, is_leaving: bool = False) -> list[Change]:
    """These take the site's hooks from slurm.conf's comments; see settings.py.

    A script in use also holds a hook that no comment names yet. At `uninstall` it holds them all,
    as a slurmd calls it until it has read its config again, and the comments are gone by then.
    """
    site_hooks = dict.fromkeys(settings.SCRIPTS, "")
    for key in site_hooks:
        is_in_use = conf and settings.is_wired(conf, folder, key)
        if conf and is_in_use and (is_leaving or not settings.commented_hook(conf, key)):
            site_hooks[key] = settings.replaced_hook(conf, folder, key)
    return _write_all(conf, folder, site_hooks, site_conf=conf.path if conf else USUAL_PATHS[0])


def _write_all(
    conf: Conf | None, folder: str, site_hooks: Mapping[str, str], site_conf: str
) -> list[Change]:
    changes = plans.write_file(f"{folder}/site.json", settings.SITE_HOOKS.text(site_hooks).encode())
    for key, name in settings.SCRIPTS.items():
        site_hook = settings.absolute(conf, site_hooks[key]) if conf else ""
        changes += write(conf, key, f"{folder}/{name}", SITE_HOOK=site_hook, SITE_CONF=site_conf)
    return changes


def write(conf: Conf | None, key: str, path: str, **constants: str) -> list[Change]:
    if conf and key in settings.ROOT_SCRIPTS:
        # A little more than the hook gives itself, for an interpreter that does not even start.
        constants["PATIENCE"] = f"{hook.patience(key.lower(), conf) * 1.25:g}"
    return plans.write_file(path, hook_files.render(settings.SCRIPTS[key], **constants), 0o755)
