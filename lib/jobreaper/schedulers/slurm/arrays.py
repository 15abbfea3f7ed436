"""Users call a task of an array `123_4`, and a part of a heterogeneous job `123+1`.

Each also has a number of its own. Hooks are told only that, so the records go by it.
"""

from __future__ import annotations

import re
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.schedulers.slurm import server

_PATIENCE = 3.0
LABEL = r"([0-9]{1,10})([_+][0-9]{1,10})?"


def own_ids(label: str) -> dict[str, str]:
    """By the users' label: of one task, or of all that an array's number stands for.

    Empty for any other job, and if Slurm does not answer.
    """
    if not (named := re.fullmatch(LABEL, label)):
        return {}
    options = ("--noheader", "--all", "--local", "--states=all", "--array", "--format=%i|%A")
    listed = _ask("squeue", *options, "-j", label)
    # The controller forgets an array's first tasks while its last still run.
    if not (label in listed or (label in listed.values() and not _tasks(listed, label))):
        listed = {**_ask("sacct", "-nXP", "-o", "JobID,JobIDRaw", "-j", label), **listed}
    if named[2]:
        return {label: listed[label]} if label in listed else {}
    return _tasks(listed, label)


def _tasks(listed: dict[str, str], array: str) -> dict[str, str]:
    return {k: v for k, v in listed.items() if k.startswith((f"{array}_", f"{array}+"))}


def _ask(*command: str) -> dict[str, str]:
    with suppress(Failure):  # it does not know the job, keeps no accounts, or is down
        lines = server.ask(*command, patience=_PATIENCE).split()
        rows = (line.partition("|") for line in lines)
        return {k: v for k, _, v in rows if re.fullmatch(LABEL, k) and v.isdecimal()}
    return {}
