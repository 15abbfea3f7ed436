"""What Slurm keeps on this node of its jobs: a socket for each step, and perhaps a cgroup."""

from __future__ import annotations

import os
from collections.abc import Iterable

from jobreaper.kernel import cgroup, network
from jobreaper.model import FREEZER

USUAL_SPOOL = "/var/spool/slurmd"
_SCOPE = "slurmstepd.scope"
_NOT_OF_SRUN = ("4294967291", "4294967292")  # the batch step and the extern step


def steps(spool: str, job_id: str) -> list[bool]:
    """For each of the job's sockets, whether its slurmstepd lives: a killed one leaves it there."""
    own = _sockets(spool, job_id)
    served = {path: network.is_served(path) for path in (f"{spool}/{name}" for name in own)}
    # A step that ended well meanwhile has removed its socket.
    return [lives for path, lives in served.items() if lives or os.path.lexists(path)]


def has_srun_step(spool: str, job_id: str) -> bool:
    return any(step not in _NOT_OF_SRUN for step in _sockets(spool, job_id).values())


def _sockets(spool: str, job_id: str) -> dict[str, str]:
    """The step of each `NODE_JOB.STEP`. A step may have a `hwloc_topo_JOB.STEP.xml` there too."""
    ids = {name: name.rpartition("_")[2].split(".") for name in os.listdir(spool)}
    return {
        name: numbers[1]
        for name, numbers in ids.items()
        if numbers[0] == job_id and numbers[1:] and all(map(str.isdecimal, numbers))
    }


def cgroup_of(job_id: str, uid: int, opaque_id: str = "") -> str:
    """Debian puts the node's name into these paths; Slurm 26.05 may use an opaque id."""
    scopes = _scopes_in("/system.slice") or _scopes_below("/")  # CgroupSlice may name another
    tops = [e for e in cgroup.children_of(f"{FREEZER}/") if e.startswith(f"{FREEZER}/slurm")]
    names = filter(None, (f"job_{job_id}", opaque_id))
    paths = [f"{scope}/{name}" for name in names for scope in scopes]
    paths += [f"{top}/uid_{uid}/job_{job_id}" for top in tops]
    return next(filter(cgroup.exists, paths), "")


def _scopes_in(parent: str) -> list[str]:
    return [each for each in cgroup.children_of(parent) if each.endswith(_SCOPE)]


def _scopes_below(parent: str) -> list[str]:
    """In any slice but those of users, who could make a scope of that name."""
    slices = [e for e in cgroup.children_of(parent) if e.endswith(".slice") and e != "/user.slice"]
    return [scope for each in slices for scope in _scopes_in(each) + _scopes_below(each)]


def cgroup_above(paths: Iterable[str]) -> str:
    """The job's, given those that one of its tasks is in."""
    for path in paths:
        job, is_in_step, _ = path.partition("/step_")
        if is_in_step and (f"{_SCOPE}/" in job or job.startswith(f"{FREEZER}/slurm")):
            return job
    return ""
