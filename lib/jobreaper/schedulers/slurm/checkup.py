"""What can be wrong with a Slurm node's wiring."""

from __future__ import annotations

import re
from collections.abc import Iterator

from jobreaper.errors import Failure
from jobreaper.policy import Policy
from jobreaper.schedulers import commands, findings, notes, queue_modes
from jobreaper.schedulers.findings import TRIAL_NAME, Finding
from jobreaper.schedulers.slurm import NAME, wiring
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.schedulers.wiring import read_file


def modes() -> queue_modes.Modes:
    if (noted := queue_modes.read(NAME)) is None:
        raise Failure(f"{notes.path(NAME)} is missing")
    return noted


def examine(policy: Policy) -> Iterator[Finding]:
    conf, reinstall = Conf(wiring.conf_path()), findings.reinstall(NAME, modes())
    yield from findings.of_hook(wiring.HOOK, reinstall, only_root=True)
    for key in wiring.SCRIPTS:
        if not wiring.is_ours(conf, key):
            yield Finding("setting", f"the {key} in {conf.path} is not ours", reinstall)
            continue
        yield from findings.of_hook(conf.value(key), reinstall, only_root=key != "TaskProlog")
        wait = re.search(rb"(?m)^PATIENCE=([\d.]+)", read_file(conf.value(key)) or b"")
        if wait and float(wait[1]) >= conf.hook_timeout(key.lower()):
            problem = f"Slurm would drain the node before a hung {key} of ours is given up"
            yield Finding("time-limit", problem, reinstall)
    if (limit := conf.hook_timeout("epilog")) < 2 * (needed := findings.longest_end(policy)):
        problem = f"an Epilog has {limit:g} s, so the next job may start while our stages run"
        mend = f"$EDITOR {conf.path}  # PrologEpilogTimeout={2 * needed:.0f} or more"
        yield Finding("time-limit", problem, mend)


def hooks_in_force() -> list[str]:
    try:
        conf = Conf(wiring.conf_path())
    except Failure:  # a configless node has the controller's
        config = commands.run("scontrol", "show", "config")
        return re.findall(r"(?m)^(?:Prolog|Epilog|TaskProlog)(?:\[\d+\])? *= (.*)", config)
    return [setting.value for key in wiring.SCRIPTS for setting in conf.settings(key)]


def submission(host: str, queue: str) -> list[str]:
    options = f"--parsable -J {TRIAL_NAME} -o /dev/null -D / -t 2 -w {host.partition('.')[0]}"
    return [commands.beside("scontrol", "sbatch"), *options.split(), *["-p", queue] * bool(queue)]
