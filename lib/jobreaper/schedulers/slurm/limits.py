"""What Slurm's settings allow a policy: its partitions, the grace, and the Epilog's time."""

from __future__ import annotations

import math
import shlex

from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import OwnKill, TimeLimit
from jobreaper.schedulers.slurm import conf_source
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.schedulers.slurm.step_notes import CGROUP, KILL_WAIT, UNKILLABLE_TIMEOUT
from jobreaper.wiring import hook_files

_USUAL_KILL_WAIT = 30
_USUAL_UNKILLABLE_TIMEOUT = 60
_LEAST_KILL_WAIT = 5  # slurmd takes any less for this


def queue_names(patience: float) -> list[str]:
    scontrol = commands.beside("scontrol", "scontrol")
    text = commands.run(scontrol, "--all", "--oneliner", "show", "partition", patience=patience)
    firsts = (word for line in text.splitlines() for word in line.split()[:1])
    names = [word.partition("=")[2] for word in firsts if word.startswith("PartitionName=")]
    if not names:
        raise Failure("scontrol lists no partition")
    return names


def before_kill(queue: str, needed: float) -> TimeLimit | None:
    """Names the nearer limit. The mend raises each that is too near."""
    conf = _conf()
    kill_wait = max(_LEAST_KILL_WAIT, _seconds(conf, KILL_WAIT, _USUAL_KILL_WAIT))
    limits = [TimeLimit(KILL_WAIT, kill_wait, f"{KILL_WAIT}={math.ceil(needed)}")]
    if _task_epilog_ends_whole_jobs(conf):
        name = f"our TaskEpilog, at half of {UNKILLABLE_TIMEOUT}, if a leftover holds up its end"
        half = _seconds(conf, UNKILLABLE_TIMEOUT, _USUAL_UNKILLABLE_TIMEOUT) / 2
        limits.append(TimeLimit(name, half, f"{UNKILLABLE_TIMEOUT}={math.ceil(2 * needed)}"))
    if not (short := [each for each in limits if each.seconds < needed]):
        return None
    nearest = min(short, key=lambda each: each.seconds)
    edit = edit_command(conf, nearest.mend.partition("=")[0])
    wanted = " and ".join(each.mend for each in short)
    return nearest._replace(mend=f"{edit} {wanted} or more; or shorten the stages")


def edit_command(conf: Conf, key: str) -> str:
    """It ends in an open remark. slurmd would overwrite a configless node's copy."""
    if conf_source.Source(conf).is_copy:
        return "$EDITOR slurm.conf  # on the controller:"
    given = conf.setting(key)
    return f"$EDITOR {shlex.quote(given.path if given else conf.path)}  #"


def _seconds(conf: Conf, key: str, usual: float) -> float:
    return float(value) if (value := conf.value(key)).isdecimal() else usual


def _task_epilog_ends_whole_jobs(conf: Conf) -> bool:
    """In a cgroup, Slurm finds every leftover itself."""
    has_cgroup = conf.value("ProctrackType", CGROUP).lower().endswith(CGROUP)
    return not has_cgroup and hook_files.is_our_command(conf.value("TaskEpilog"))


def own_kill() -> OwnKill | None:
    kind = _conf().value("ProctrackType", "cgroup").lower().rpartition("/")[2]
    if kind == "linuxproc":  # it loses what a task leaves
        return None
    if kind == "pgid":
        what = "Slurm kills what stays in a step's process group, by proctrack/pgid"
        return OwnKill(what, "setsid -f PROGRAM  # in the job's script")
    what = f"Slurm kills all that a job's steps have started, by proctrack/{kind}"
    return OwnKill(what, "scontrol show config | grep ProctrackType  # or start it outside the job")


def _conf() -> Conf:
    return conf_source.find().conf
