"""What `doctor` finds wrong with this node's wiring."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from jobreaper.schedulers.base import DROP_IN, Finding
from jobreaper.schedulers.slurm import drop_in, settings
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.schedulers.slurm.conf_source import Source
from jobreaper.wiring import findings, plans

_USUAL_PATIENCE = {"Prolog": 5, "Epilog": 150}  # as the script has it
WITHOUT = {
    "TaskProlog": "tasks get no tag and no JOB_SCRATCH, and what they start over ssh is not reaped",
    "TaskEpilog": "what Slurm itself kills at a job's end gets no warning and no record",
}


def of_settings(source: Source, method: str, reinstall: str) -> Iterator[Finding]:
    conf, folder = source.conf, settings.folder_of(source)
    for key, name in settings.SCRIPTS.items():
        if settings.is_wired(conf, folder, key):
            yield from _of_script(conf, key, f"{folder}/{name}", reinstall)
        elif method == DROP_IN and key in settings.ROOT_SCRIPTS:
            yield from _of_script(conf, key, drop_in.path_for(conf, key), reinstall)
        else:
            yield _of_unwired(source, method, key, reinstall)
    if path := settings.misplaced_comment(conf):
        problem = f"the site's hook in the `#jobreaper:` comment of {path} does not run"
        yield Finding("setting", problem, f"$EDITOR {path} {conf.path}  # move it to the second")


def _of_unwired(source: Source, method: str, key: str, reinstall: str) -> Finding:
    problem = f"the {key} in {source.conf.path} is not ours"
    if key in WITHOUT:
        problem += f", so {WITHOUT[key]}"
    if method:
        mend = "jobreaper install slurm --print-config  # and add those lines to slurm.conf"
    elif source.is_copy:
        mend = f"ssh {_controller(source.conf)} {reinstall!r}  # then: scontrol reconfigure"
    else:
        mend = reinstall
    # A node that an earlier release wired has no TaskEpilog, and works as it did.
    is_optional = method == DROP_IN or key == "TaskEpilog"
    return Finding("setting", problem, mend, is_fault=not is_optional)


def _controller(conf: Conf) -> str:
    hosts = conf.settings("SlurmctldHost") or conf.settings("ControlMachine")
    return hosts[0].value.partition("(")[0] if hosts else "CONTROLLER"


def _of_script(conf: Conf, key: str, path: str, reinstall: str) -> Iterator[Finding]:
    only_root = key in settings.ROOT_SCRIPTS
    yield from findings.of_hook(path, reinstall, only_root=only_root, name=settings.SCRIPTS[key])
    script = os.fsdecode(plans.read_file(path) or b"")
    wait = re.search(r"(?m)^PATIENCE=([\d.]*)", script) if only_root else None
    if wait and float(wait[1] or _USUAL_PATIENCE[key]) >= conf.hook_timeout(key.lower()):
        problem = f"Slurm would drain the node before a hung {key} of ours is given up"
        yield Finding("time-limit", problem, reinstall)
    is_named = os.path.basename(path) == settings.SCRIPTS[key]
    if (
        is_named
        and settings.commented_hook(conf, key)
        and not re.search("(?m)^SITE_CONF=.?/", script)
    ):
        problem = f"{path} does not run the site's {key}, which a comment in slurm.conf names"
        yield Finding("setting", problem, reinstall)
