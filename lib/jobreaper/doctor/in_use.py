"""Which scheduler a host uses. Its packages alone do not tell: a site may have several."""

from __future__ import annotations

from jobreaper.kernel import scan
from jobreaper.schedulers import base, commands
from jobreaper.schedulers.base import Scheduler
from jobreaper.state import install_notes


def candidates() -> list[Scheduler]:
    """Those that are wired here; else those with most daemons running; else those installed."""
    if wired := [each for each in base.every() if install_notes.has(each.name)]:
        return wired
    running = {process.name for process in scan.processes({0})}
    possible = (each for each in base.every() if each.may_run_here())
    daemons = {each: len(running.intersection(each.daemons)) for each in possible}
    if most := max(daemons.values()):
        return [each for each in daemons if daemons[each] == most]
    return [each for each in base.every() if commands.are_installed(each.name)]
