"""Which job a living starter runs. HTCondor's word comes before the owner's."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from jobreaper.errors import Failure
from jobreaper.kernel import memory, proc
from jobreaper.model import Process
from jobreaper.schedulers import commands
from jobreaper.schedulers.htcondor import PROGRAMS, ad

_STARTD_PATIENCE = 1.0
_CLOCK_SLACK = 1.0


class Naming:
    def __init__(self, starters: Sequence[Process]) -> None:
        self._commands = memory.commands(starters)

    def of(self, starter: Process, folder: str, uid: int) -> ad.Names | None:
        """May block on the job's folder."""
        command = self._commands.get(starter.id, "")
        written, is_starters = _ad_in(folder, starter, uid)
        if local := re.search(r" -job-cluster (\d+) -job-proc (\d+)", command):
            label = f"{local[1]}.{local[2]}"
            return ad.Names(label, written.global_id if written and written.label == label else "")
        found = re.search(rf" -a ({ad.SLOT})(?: |$)", command)
        slot = found[1] if found else ""
        if written and is_starters and written.slot == slot:
            return written
        return self._by_slot.get(slot) if command and proc.current(starter.id) else None

    @cached_property
    def _by_slot(self) -> dict[str, ad.Names]:
        """From the startd, which needs neither schedd nor collector for it."""
        found: dict[str, list[ad.Names]] = {}
        with suppress(Failure, OSError):
            who = commands.beside(PROGRAMS[0], "condor_who")
            text = commands.run(
                who, "-af", "Name", "JobId", "GlobalJobId", patience=_STARTD_PATIENCE
            )
            row = rf"^(?:({ad.SLOT})@)?\S+ ({ad.LABEL}) ({ad.GLOBAL_ID})$"
            for slot, label, global_id in re.findall(row, text, re.ASCII | re.MULTILINE):
                # With several startds on a host, a slot's name does not tell whose it is.
                found.setdefault(slot, []).append(ad.Names(label, global_id, slot))
        return {slot: names[0] for slot, names in found.items() if len(names) == 1}


def _ad_in(folder: str, starter: Process, uid: int) -> tuple[ad.Names | None, bool]:
    """The folder is hers: she can put there an ad of her own, or that of an earlier job."""
    if not folder:
        return None, False
    path = f"{folder}/.job.ad"
    try:
        before, names, after = os.lstat(path), ad.read(path), os.lstat(path)
    except OSError:
        return None, False
    is_recent = before.st_mtime >= proc.moment_of(starter.start)["time"] - _CLOCK_SLACK
    is_same = (before.st_ino, before.st_ctime_ns) == (after.st_ino, after.st_ctime_ns)
    return names, before.st_uid != uid and is_recent and is_same
