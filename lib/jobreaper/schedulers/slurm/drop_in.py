"""Drop-ins, for a site whose Prolog and Epilog each run a folder of scripts."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers.base import Change
from jobreaper.schedulers.slurm import conf_source, scripts, settings, sharing
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.wiring import hook_files, plans


class Folder(NamedTuple):
    path: str
    pattern: str = ""  # by which Slurm runs its files; empty where a script of the site's does


def add(conf: Conf | None, *, image: bool) -> list[Change]:
    changes = []
    for key in settings.ROOT_SCRIPTS:
        lines = settings.in_force(conf, key) if conf else []
        if any(hook_files.is_our_command(each.value) for each in lines):
            raise Failure(f"slurm.conf names our {key} already: run `uninstall slurm` first")
        path = path_for(conf, key)
        _refuse_if_run_at_both_ends(conf, key, path)
        changes += scripts.write(conf, key, path, DROP_IN=path)
        changes += sharing.join(_users_of(path), image=image)
    return changes


def _refuse_if_run_at_both_ends(conf: Conf | None, key: str, path: str) -> None:
    """Our Epilog, run as a Prolog, would end a job as it starts."""
    parent, name = os.path.split(path)
    for other in settings.ROOT_SCRIPTS.keys() - {key}:
        for folder in _folders(conf, other):
            is_same = os.path.realpath(folder.path) == os.path.realpath(parent)
            if is_same and fnmatchcase(name, folder.pattern or "*"):
                raise Failure(
                    f"the {other} would run {path} too:"
                    " give --keep-config, and add the lines that it prints"
                )


def remove(conf: Conf | None) -> list[Change]:
    """One that has to stay does nothing on this node."""
    changes = []
    for key in settings.ROOT_SCRIPTS:
        for path in existing(conf, key):
            if not sharing.has_others(_users_of(path)) and not _is_only_match(conf, key, path):
                changes += plans.remove_file(path)
            changes += sharing.leave(_users_of(path))
    return changes


def existing(conf: Conf | None, key: str) -> list[str]:
    found = (
        f"{folder.path}/{name}"
        for folder in _folders(conf, key)
        for name in files.names_in(folder.path)
        if f"jobreaper-{key.lower()}" in name and fnmatchcase(name, folder.pattern or "*")
    )
    return list(dict.fromkeys(found))


def path_for(conf: Conf | None, key: str) -> str:
    """Its name makes it run first, as a script that fails stops the rest."""
    if present := existing(conf, key):
        return present[0]
    stem = f"jobreaper-{key.lower()}"
    for folder in _folders(conf, key):
        if not folder.pattern:
            return f"{folder.path}/00-{stem}"
        head, _, tail = folder.pattern.rpartition("*")
        # Slurm runs the last name first.
        for name in (f"zz-{stem}{tail}", f"99-{stem}{tail}", f"{head}zz-{stem}{tail}"):
            if fnmatchcase(name, folder.pattern) and not glob.has_magic(name):
                return f"{folder.path}/{name}"
    raise Failure(
        f"no {key}= line runs a folder that can take a drop-in, such as {key.lower()}.d/*:"
        " give --keep-config, and add the lines that it prints"
    )


def _users_of(path: str) -> str:
    """Beside the drop-in's folder, in which the site may run every file."""
    parent, name = os.path.split(os.path.dirname(os.path.realpath(path)))
    return f"{parent}/jobreaper/nodes-of-{name}"


def _is_only_match(conf: Conf | None, key: str, path: str) -> bool:
    """Slurm drains a node where a pattern matches no file."""
    patterns = (f"{each.path}/{each.pattern}" for each in _folders(conf, key) if each.pattern)
    return any(glob.glob(pattern) == [path] for pattern in patterns)


def _folders(conf: Conf | None, key: str) -> Iterator[Folder]:
    """With no slurm.conf yet, only the usual folder can be known."""
    if not conf:
        yield from _usual_folders([os.path.dirname(settings.USUAL_FOLDER)], key)
        return
    parents, patterned = [], []
    for setting in settings.in_force(conf, key):
        if not os.path.isabs(setting.value) and conf_source.Source(conf).is_copy:
            continue  # slurmd rewrites that folder
        parent, name = os.path.split(settings.absolute(conf, setting.value))
        if not glob.has_magic(name):
            parents += [parent, os.path.dirname(conf.path)]
        elif not glob.has_magic(parent):
            patterned.append(Folder(parent, name))
    yield from patterned or _usual_folders(parents, key)


def _usual_folders(parents: list[str], key: str) -> Iterator[Folder]:
    for parent in dict.fromkeys(parents):
        if os.path.isdir(path := f"{parent}/{key.lower()}.d"):
            yield Folder(path)
