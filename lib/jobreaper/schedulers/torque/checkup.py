"""What can be wrong with a Torque node's wiring."""

from __future__ import annotations

import os
from collections.abc import Iterator

from jobreaper.errors import Failure
from jobreaper.policy import Policy
from jobreaper.schedulers import commands, findings, queue_modes
from jobreaper.schedulers.findings import TRIAL_NAME, Finding
from jobreaper.schedulers.torque import mom, site, wiring

NEEDS_ROOT_SSH = True
_ALARM_COMES_EARLY = 10  # the MOM kills a hook so many seconds before `$prologalarm`
_USUAL_ALARM = 300


def modes() -> queue_modes.Modes:
    return _notes().modes


def examine(policy: Policy) -> Iterator[Finding]:
    mom_priv, reinstall = _notes().mom_priv, findings.reinstall("torque", modes())
    config = mom.read_config(mom_priv)
    for name in wiring.HOOKS:
        yield from findings.of_hook(f"{mom_priv}/{name}", reinstall, only_root=True)
    is_set, obstacle = (
        mom.setting(config, "job_starter") == wiring.STARTER,
        wiring.why_no_starter(config),
    )
    if is_set and obstacle:
        yield Finding("setting", f"our $job_starter fails every job, as {obstacle}", reinstall)
    elif is_set:
        yield from findings.of_hook(wiring.STARTER, reinstall)
    elif not obstacle:
        yield Finding("setting", "$job_starter is not ours, so tasks get no tag", reinstall)
    alarm = mom.setting(config, "prologalarm")
    limit = (int(alarm) if alarm.isdecimal() else _USUAL_ALARM) - _ALARM_COMES_EARLY
    if limit < (needed := findings.longest_end(policy)):
        enough = max(_USUAL_ALARM, int(needed) + 2 * _ALARM_COMES_EARLY)
        problem = f"$prologalarm gives a hook {limit} s, and our stages may take {needed:g} s"
        mend = f"echo '$prologalarm {enough}' >>{mom_priv}/config  # and restart pbs_mom"
        yield Finding("time-limit", problem, mend)


def hooks_in_force() -> Iterator[str]:
    for mom_priv in filter(os.path.isdir, (f"{home}/mom_priv" for home in mom.homes())):
        yield mom.setting(mom.read_config(mom_priv), "job_starter")
        yield from (os.path.realpath(f"{mom_priv}/{name}") for name in wiring.HOOKS)


def submission(host: str, queue: str) -> list[str]:
    options = f"-N {TRIAL_NAME} -j oe -o /dev/null -d / -l nodes={host},walltime=120"
    return [commands.beside("pbsnodes", "qsub"), *options.split(), *["-q", queue] * bool(queue)]


def _notes() -> site.Notes:
    if not (notes := site.read()):
        raise Failure(f"{site.NOTES} is missing")
    return notes
