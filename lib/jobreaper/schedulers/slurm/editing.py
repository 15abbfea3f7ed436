"""Wiring that edits slurm.conf.

Slurm drains a node whose Prolog is missing. So our scripts must be on every node before slurm.conf
names them, and they stay after `uninstall`. Nodes that share the file share the scripts, which lie
beside it. A controller that sends it to its nodes first asks whether they have them.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial

from jobreaper import config
from jobreaper.cluster import programs
from jobreaper.errors import Failure
from jobreaper.report import nodes
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import Change, Plan
from jobreaper.schedulers.slurm import scripts, settings, sharing
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.schedulers.slurm.conf_source import Source
from jobreaper.wiring import hook_files, plans

_AFTER_COPYING = (
    "Run `scontrol reconfigure` once all hosts have the same slurm.conf."
    " Wherever you copy it, copy the folder {folder} with it."
)
_CONFIGLESS = "Nodes that get this slurm.conf from the controller need {folder} too."
_TO_SEND = "Run `scontrol reconfigure`, which sends slurm.conf to the nodes."


def wire(source: Source, *, image: bool) -> Plan:
    changes = sharing.under_lock(source, partial(_wire, image=image))
    advice = [_AFTER_COPYING, *[_CONFIGLESS] * source.is_configless]
    advice = [_TO_SEND] if source.is_sent_to_nodes else advice
    folder = settings.folder_of(source)
    return Plan(changes, [line.format(folder=folder) for line in advice if changes])


def unwire(source: Source) -> Plan:
    changes = sharing.under_lock(source, _unwire)
    return Plan(changes, [_TO_SEND] if changes and source.is_sent_to_nodes else [])


def _wire(source: Source, *, image: bool) -> list[Change]:
    conf, folder = source.conf, settings.folder_of(source)
    settings.check_editable(conf)
    places = {key: settings.place_of(source, folder, key) for key in settings.SCRIPTS}
    for key, place in places.items():
        is_by_hand = place.replaces and hook_files.is_our_command(place.replaces.value)
        if is_by_hand and not source.is_configless:
            raise Failure(f"{key} in {conf.path} was wired by hand: take that line out first")
    if with_comments := source.is_configless or settings.has_comments(conf):
        changes = scripts.reading_comments(conf, folder)
    else:
        site_hooks = {key: place.site_hook for key, place in places.items()}
        changes = scripts.with_site_hooks(conf, folder, site_hooks)
    edits = _make(conf, settings.wiring_edits(conf, folder, places, with_comments=with_comments))
    if edits and source.is_sent_to_nodes:
        changes.append(Change(f"check that every node has {folder}", partial(_check_nodes, folder)))
    return changes + edits + sharing.join(f"{folder}/nodes", image=image)


def _unwire(source: Source) -> list[Change]:
    conf, folder = source.conf, settings.folder_of(source)
    changes = []
    if not sharing.has_others(f"{folder}/nodes"):
        if settings.has_comments(conf) and settings.wired_keys(conf, folder):
            changes += scripts.reading_comments(conf, folder, is_leaving=True)
        changes += _make(conf, settings.unwiring_edits(conf, folder))
    return changes + sharing.leave(f"{folder}/nodes")


def _make(conf: Conf, edits: Iterable[settings.Edit]) -> list[Change]:
    texts = settings.edited_texts(conf, list(edits)).items()
    return [each for path, text in texts for each in plans.rewrite_file(path, os.fsencode(text))]


def _check_nodes(folder: str) -> None:
    hosts = commands.run("sinfo", "--all", "--noheader", "--Node", "--format=%n").split()
    paths = [f"{folder}/{name}" for name in settings.SCRIPTS.values()]
    patience = config.load_for_hook()[0].ssh_timeout
    if lacking := programs.nodes_without(paths, hosts, patience) if hosts else {}:
        names, reason = nodes.fold(lacking), next(iter(lacking.values()))
        raise Failure(
            f"slurm.conf is unchanged, as Slurm would drain {names} without {folder} ({reason})."
            " Run `jobreaper install slurm` there, then here again."
            " If they have it and ssh cannot tell, add the lines of --print-config by hand"
        )
