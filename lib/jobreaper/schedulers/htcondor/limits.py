"""What HTCondor's settings allow a policy. It has no queues, and runs no end hook of ours."""

from __future__ import annotations

import math

from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.base import OwnKill, TimeLimit
from jobreaper.schedulers.htcondor.adapter import HTCONDOR

_SETTING = "MachineMaxVacateTime"


def queue_names(patience: float) -> list[str]:
    return []


def before_kill(queue: str, needed: float) -> TimeLimit | None:
    value = commands.run(commands.beside(HTCONDOR.program, HTCONDOR.program), _SETTING).strip()
    factors = [each.strip("() ") for each in value.split("*")]  # the default is `10 * 60`
    if not all(map(str.isdecimal, factors)):
        raise Failure(f"{_SETTING} is the expression {value}")
    if (seconds := math.prod(map(float, factors))) >= needed:
        return None
    mend = f"condor_config_val -v {_SETTING}  # set it to {math.ceil(needed)} or more"
    return TimeLimit(_SETTING, seconds, mend)


def own_kill() -> OwnKill | None:
    what = "HTCondor kills all that it tracks of a job, which with cgroups is every process"
    return OwnKill(what, "condor_config_val -v BASE_CGROUP  # or start it outside the job")
