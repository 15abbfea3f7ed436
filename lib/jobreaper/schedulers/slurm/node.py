"""What Slurm keeps on this node of its jobs: a socket for each step, and perhaps a cgroup."""

from __future__ import annotations

import os
from collections.abc import Iterable

from jobreaper.kernel import cgroup, sockets
from jobreaper.model import FREEZER

USUAL_SPOOL = "/var/spool/slurmd"
_SCOPE = "slurmstepd.scope"


def steps(spool: str, job_id: str) -> list[bool]:
    """For each of the job's sockets, whether its slurmstepd lives: a killed one leaves it there."""
    own = (name for name in os.listdir(spool) if name.rpartition("_")[2].startswith(f"{job_id}."))
    return [sockets.is_served(f"{spool}/{name}") for name in own]


def cgroup_of(job_id: str, uid: int, opaque_id: str = "") -> str:
    """Debian puts the node's name into these paths; Slurm 26.05 may use an opaque id."""
    scopes = [each for each in cgroup.children_of("/system.slice") if each.endswith(_SCOPE)]
    tops = [e for e in cgroup.children_of(f"{FREEZER}/") if e.startswith(f"{FREEZER}/slurm")]
    names = filter(None, (f"job_{job_id}", opaque_id))
    paths = [f"{scope}/{name}" for name in names for scope in scopes]
    paths += [f"{top}/uid_{uid}/job_{job_id}" for top in tops]
    return next(filter(cgroup.exists, paths), "")


def cgroup_above(paths: Iterable[str]) -> str:
    """The job's, given those that one of its tasks is in."""
    for path in paths:
        job, is_in_step, _ = path.partition("/step_")
        if is_in_step and (f"{_SCOPE}/" in job or job.startswith(f"{FREEZER}/slurm")):
            return job
    return ""
